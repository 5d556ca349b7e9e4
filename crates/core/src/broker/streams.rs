//! The pipeline for a passthrough call, which waits for an approval and streams.

use http::Method;

use super::Broker;
use super::monitor::StreamMonitor;
use super::pipeline::{Input, Prepared};
use super::recorder::{Failure, Refused};
use super::refusals::Attempt;
use crate::custody::{RequestBody, ResponseSender};
use crate::gate::{Approval, Ruling, Waiter};
use crate::identity::Bearer;
use crate::model::{ApprovalId, Code, OperationName, Report};
use crate::request::{Cost, PassthroughRequest};

/// One request, on its first way through the pipeline or after its approval.
struct PassthroughCall<'a> {
    request: PassthroughRequest<'a>,
    upload: &'a mut Option<RequestBody>,
    responder: &'a mut ResponseSender,
    /// For the log, once it is known.
    operation: Option<OperationName>,
}

impl Broker {
    /// The API's answer goes to `responder` as it arrives. `upload` is taken only to be sent.
    pub async fn relay(
        &self,
        bearer: &Bearer,
        request: PassthroughRequest<'_>,
        upload: &mut Option<RequestBody>,
        responder: &mut ResponseSender,
    ) -> Result<(), Refused> {
        let mut call = PassthroughCall { request, upload, responder, operation: None };
        let mut approval = None;
        let attempt = async {
            let Some((id, waiter)) = self.pass(bearer, &mut call, None).await? else {
                return Ok(());
            };
            approval = Some(id);
            let approval = self.wait_for_decision(id, waiter, call.responder.unwanted()).await?;
            Box::pin(self.pass(bearer, &mut call, Some(approval))).await.map(drop)
        };
        let result = attempt.await;
        let operation = call.operation.as_ref().map(OperationName::as_str);
        let attempt = Attempt { operation, request: Some(&request), approval, is_dry_run: false };
        result.map_err(|failure| self.account(bearer, attempt, failure))
    }

    /// The operation whose answer has handed this URL out to the bearer, if one has.
    pub fn handed_out(
        &self,
        bearer: &Bearer,
        method: &Method,
        url: impl FnOnce() -> String,
    ) -> Option<OperationName> {
        let state = self.state.load();
        let unlocked = state.unlocked.as_ref().filter(|_| !state.manifest.storage.is_empty())?;
        let caller = state.tokens.identify(bearer).ok()?;
        Some(unlocked.custody.session().tickets.find(&caller, method, url)?.operation.clone())
    }

    /// Returns what to wait for, if the request is held.
    async fn pass(
        &self,
        bearer: &Bearer,
        call: &mut PassthroughCall<'_>,
        approval: Option<Approval>,
    ) -> Result<Option<(ApprovalId, Waiter)>, Failure> {
        let state = self.state_for(size_at_most(&call.request)).await;
        let admitted = self.admit(&state, bearer)?;
        // In this order, since `lock` returns once the session has been dropped.
        let session = admitted.unlocked.custody.session().clone();
        let runtime = admitted.unlocked.runtime.clone();
        let Prepared { draft, inspected, memory: _memory } =
            admitted.prepare(Input::Passthrough(call.request, &mut call.operation))?;
        let held = approval.as_ref().map(|approval| approval.held().clone());
        let allowed = match admitted.rule(draft, approval).await? {
            Ruling::Allowed(allowed) => allowed,
            // Nobody could be shown a body that has yet to arrive.
            Ruling::Ask(draft, _) if call.upload.is_some() && draft.push().is_none() => {
                let why = "a rule has just begun to apply; try again";
                return Err(Code::BrokerBusy.because(why).into());
            }
            Ruling::Ask(draft, rules) => {
                let (pending, waiter) = Box::pin(admitted.ask(&draft, &rules, true)).await?;
                return Ok(Some((pending.approval, waiter)));
            }
        };
        let started = (&allowed, admitted.manifest());
        let mut monitor =
            StreamMonitor::new(self, bearer, call.request, started, held, &session, &runtime);
        monitor.unheard =
            matches!(allowed.draft().cost(), Cost::Model(_)).then(|| call.responder.unwanted());
        let (recorded, open) = self.clear(&admitted, allowed, &runtime).await?;
        let custody = &admitted.unlocked.custody;
        let relay = custody.relay(recorded, inspected, call.responder, &monitor).await;
        // A stream can last for hours, and must not keep a whole manifest and vault in memory.
        drop(admitted);
        drop(state);
        let (report, result) = match relay {
            Ok(relay) => relay.run(call.upload.take(), call.responder, &monitor).await,
            Err(refusal) => (Report::default(), Err(refusal)),
        };
        monitor.settle(report.status.filter(|_| result.is_ok())).await;
        open.conclude(&report, result).await.map(|()| None)
    }
}

fn size_at_most(request: &PassthroughRequest) -> usize {
    /// No gzip stream inflates to more than about this many times its length.
    const INFLATION: usize = 1024;
    let size: usize = request.texts().map(<[u8]>::len).sum();
    if request.can_be_inflated() { size.saturating_mul(INFLATION) } else { size }
}
