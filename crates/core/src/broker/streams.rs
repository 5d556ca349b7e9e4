//! The pipeline for a call that an SDK has composed, which waits for an approval and streams.

use std::sync::Arc;

use hyper::body::Incoming;

use super::monitor::StreamMonitor;
use super::{Broker, Failure, Refused};
use crate::custody::ResponseSender;
use crate::gate::{Approval, Held, Ruling};
use crate::identity::Bearer;
use crate::model::{ApprovalId, Code, OperationName};
use crate::request::{Draft, PassthroughRequest, Routes};

/// One composed request, on its first way through the pipeline or after its approval.
struct Passage<'a> {
    request: PassthroughRequest<'a>,
    upload: Option<Incoming>,
    responder: &'a mut ResponseSender,
    /// For the log, once it is known.
    operation: Option<OperationName>,
}

impl Broker {
    /// The API's answer goes to `responder` as it arrives.
    pub async fn relay(
        &self,
        bearer: &Bearer,
        request: PassthroughRequest<'_>,
        upload: Option<Incoming>,
        responder: &mut ResponseSender,
    ) -> Result<(), Refused> {
        let mut passage = Passage { request, upload, responder, operation: None };
        let attempt = async {
            let Some(id) = self.pass(bearer, &mut passage, None).await? else { return Ok(()) };
            let approved = self.wait_in_line(id, passage.responder.unwanted()).await?;
            Box::pin(self.pass(bearer, &mut passage, Some(approved))).await.map(drop)
        };
        let result = attempt.await;
        result.map_err(|failure| {
            self.account(bearer, passage.operation.as_ref().map(OperationName::as_str), failure)
        })
    }

    /// Returns an id if the request is held.
    async fn pass(
        &self,
        bearer: &Bearer,
        passage: &mut Passage<'_>,
        approved: Option<(Arc<Held>, Approval)>,
    ) -> Result<Option<ApprovalId>, Failure> {
        let state = self.state.load_full();
        let (manifest, (caller, unlocked)) = (&state.manifest, state.admit(bearer)?);
        let routes = Routes::find(&caller, manifest, &passage.request);
        let first = routes.as_ref().ok().map(Routes::first);
        let draft = routes.and_then(|routes| routes.draft(&passage.request, manifest));
        // Operations can share a route, and only the one that takes the request may allow a decoy.
        let asked_for = draft.as_deref().ok().map(Draft::operation).or(first);
        passage.operation = asked_for.map(|operation| operation.name.clone());
        let memory = draft.as_ref().map_or(Ok(None), |it| self.gate.let_keep(it, &manifest.listen));
        self.inspect_passthrough(&caller, asked_for, &passage.request, unlocked).await?;
        let (draft, _memory) = (draft?, memory?);
        let operation = draft.operation();

        let held = approved.as_ref().map(|(held, _)| held.clone());
        let approval = approved.map(|(held, approval)| {
            let why = "another operation has taken over this route, so nothing was sent; ask again";
            (held.petition.operation == operation.name)
                .then_some(())
                .ok_or(Code::ApprovalDenied.because(why))?;
            held.check_definition(manifest).map(|()| approval)
        });
        let approval = approval.transpose()?;
        let allowed = match self.rule(draft, approval, unlocked)? {
            Ruling::Allowed(allowed) => allowed,
            // Nobody could be shown a body that has yet to arrive.
            Ruling::Ask(..) if passage.upload.is_some() => {
                return Err(Code::BrokerBusy
                    .because("a rule has just begun to apply; try again")
                    .into());
            }
            Ruling::Ask(draft, rules) => {
                return Ok(Some(self.hold_in_line(&draft, &rules, manifest, unlocked)?));
            }
        };
        let monitor = StreamMonitor::new(
            self,
            bearer,
            passage.request,
            allowed.draft(),
            held,
            manifest,
            unlocked,
        );
        let (recorded, open) = self.clear(allowed, manifest, unlocked).await?;
        let (report, result) = unlocked
            .custody
            .relay(recorded, passage.upload.take(), passage.responder, &monitor)
            .await;
        self.conclude(open, &report, result).await.map(|()| None)
    }
}
