//! The steps of the pipeline. Calls by name, passthrough, dry runs, approved calls and the daemon's
//! own calls all take these.
//!
//! ```text
//! admit -> prepare (inspect, grant, draft) -> rule -> clear (reserve, taint, record) -> send -> conclude
//! ```

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Broker;
use super::recorder::{Failure, OpenCall};
use super::state::{RuntimeState, State, Unlocked};
use super::tracker::Tracker;
use crate::audit::{Event, Recorded};
use crate::custody::{Filtered, Inspected, Outcome};
use crate::gate::taint::Vouching;
use crate::gate::{self, Allowed, Approval, Marked, QuotaPermit, Reading, Ruling};
use crate::identity::{Bearer, Caller, Granted};
use crate::manifest::{Manifest, Operation};
use crate::model::{ApprovalId, Call, OperationName, Refusal};
use crate::request::{Draft, PassthroughRequest, Routes, unquoted};
use crate::schedule::{COPYING_SPEED, is_free, offload};

/// A caller whose token is good and who is not suspended, with the one state that its call sees.
pub(super) struct Admitted<'a> {
    pub broker: &'a Broker,
    pub state: &'a State,
    pub unlocked: &'a Unlocked,
    pub caller: Caller<'a>,
    /// `None` for the daemon itself.
    pub bearer: Option<&'a Bearer>,
}

pub(super) enum Input<'r> {
    /// An operation's name, and its arguments.
    Named(&'r str, &'r [u8]),
    /// The same from a client that may have put its values in quotes.
    Tool(&'r str, &'r [u8]),
    /// With a place to note its operation for the log, once that is known.
    Passthrough(PassthroughRequest<'r>, &'r mut Option<OperationName>),
}

pub(super) struct Prepared<'a> {
    pub draft: Box<Draft<'a>>,
    pub inspected: Inspected,
    /// To be kept for as long as the draft is.
    pub memory: Option<QuotaPermit>,
}

pub enum Answered {
    Done(Filtered),
    Held(Pending),
}

#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub approval: ApprovalId,
    pub rule: Arc<str>,
    /// Why the taint rule holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub expires: Timestamp,
}

impl Broker {
    /// The state for a request of this size. A large one first waits for a worker, so a token that
    /// ends meanwhile is refused.
    pub(super) async fn state_for(&self, bytes: usize) -> Arc<State> {
        let state = self.state.load_full();
        let cost = state.cost_of_request(bytes);
        if is_free(cost) {
            return state;
        }
        drop(state);
        offload(cost).await;
        self.state.load_full()
    }

    pub(super) fn admit<'a>(
        &'a self,
        state: &'a State,
        bearer: &'a Bearer,
    ) -> Result<Admitted<'a>, Refusal> {
        let (caller, unlocked) = state.admit(bearer)?;
        Ok(Admitted { broker: self, state, unlocked, caller, bearer: Some(bearer) })
    }

    /// All that stands between an allowed request and the API. What is left open borrows no
    /// [`State`], since a stream can outlast many.
    pub(super) async fn clear<'a, 'r>(
        &'r self,
        admitted: &'a Admitted<'a>,
        allowed: Allowed<'a>,
        runtime: &'r RuntimeState,
    ) -> Result<(Recorded<Marked<'a>>, OpenCall<'r>), Refusal> {
        let (caller, custody) = (&admitted.caller, &admitted.unlocked.custody);
        let (operation, cost) =
            (allowed.draft().operation(), allowed.draft().size() / COPYING_SPEED);
        let (secrets, digests) = (custody.fingerprints(operation)?, custody.digests());
        let limited_size = self.recorder.check_room(allowed.draft(), digests, &secrets)?;
        let (gate, listen) = (&admitted.broker.gate, &admitted.manifest().listen);
        let (permit, guard) = gate.admit(allowed, &runtime.budgets, listen).await?;
        let tainted = Event::Tainted { who: caller.who(), operation: &operation.name };
        let marked = runtime.agent_states.mark_for(permit, || self.recorder.note(&tainted)).await?;
        offload(cost).await;
        // It may have waited since it was admitted, behind many of its agent's other calls.
        admitted.bearer.map_or(Ok(()), |bearer| self.state.load().admit(bearer).map(drop))?;
        let (recorded, receipt) =
            self.recorder.audit.record_call(marked, digests, &secrets).await?;
        let open = self.recorder.open(caller, operation, limited_size, receipt, guard);
        Ok((recorded, open))
    }
}

impl<'r> Input<'r> {
    pub fn of(Call { operation, arguments, is_tool_call, .. }: Call<'r>) -> Self {
        if is_tool_call {
            Self::Tool(operation, arguments)
        } else {
            Self::Named(operation, arguments)
        }
    }
}

impl<'a> Admitted<'a> {
    pub fn manifest(&self) -> &'a Arc<Manifest> {
        &self.state.manifest
    }

    pub fn runtime(&self) -> &'a RuntimeState {
        &self.unlocked.runtime
    }

    pub fn tracker(&self) -> Tracker<'_> {
        Tracker { caller: &self.caller, runtime: self.runtime(), recorder: &self.broker.recorder }
    }

    /// The search comes before the grant is checked, since a call that is refused for that still
    /// shows what its agent was up to.
    pub fn prepare(&'a self, input: Input<'_>) -> Result<Prepared<'a>, Refusal> {
        let (caller, manifest) = (&self.caller, self.manifest());
        let (inspected, draft) = match input {
            Input::Tool(name, arguments) => {
                let unquote = |operation| unquoted(operation, arguments, &manifest.listen);
                let meant = manifest.operation(name).and_then(unquote);
                return self.prepare(Input::Named(name, meant.as_deref().unwrap_or(arguments)));
            }
            Input::Named(name, arguments) => {
                let inspected = self.inspect(manifest.operation(name), [arguments])?;
                let draft =
                    Draft::new(Granted::find(caller, manifest, name)?, arguments, manifest)?;
                if let Some(body) = draft.body_with_files() {
                    self.inspect(Some(draft.operation()), [&*body]).map(drop)?;
                }
                (inspected, draft)
            }
            Input::Passthrough(request, known) => {
                let routes = Routes::find(caller, manifest, &request);
                let first = routes.as_ref().ok().map(Routes::first);
                let draft = routes.and_then(|routes| routes.draft(&request, manifest));
                // Operations can share a route, and only the one that takes the request may allow a decoy.
                let asked_for = draft.as_ref().ok().map(|draft| &**draft.operation()).or(first);
                *known = asked_for.map(|operation| operation.name.clone());
                let inspected = self.inspect(asked_for, request.texts())?;
                let search = |piece: &[u8]| self.inspect(asked_for, [piece]).map(drop);
                request.search_inflated(&manifest.listen, search)?;
                (inspected, draft?)
            }
        };
        let memory = self.broker.gate.let_keep(&draft, &manifest.listen)?;
        Ok(Prepared { draft, inspected, memory })
    }

    /// `operation` is the one that the request asks for, if there is such a one.
    pub fn inspect<'t>(
        &self,
        operation: Option<&Operation>,
        texts: impl IntoIterator<Item = &'t [u8]>,
    ) -> Result<Inspected, Refusal> {
        self.tracker().inspect(&self.unlocked.custody.leak_detector(), operation, texts)
    }

    /// In a cluster, what the agent has read through another host counts for this very call, at the
    /// price of a round trip where it could matter.
    ///
    /// An approval counts only while the operation and its keys are as they were when it was held.
    pub async fn rule(
        &self,
        mut draft: Box<Draft<'a>>,
        approval: Option<Approval>,
    ) -> Result<Ruling<'a>, Refusal> {
        if let Some(cluster) = self.state.cluster().filter(|_| gate::depends_on_agent(&draft)) {
            cluster.refresh().await?;
            offload(self.state.cost_of_request(draft.size())).await;
        }
        self.runtime().branches.mark(&mut draft);
        if let Some(approval) = &approval {
            approval.held().check_operation(&draft.operation().name)?;
            self.state.check_unchanged(approval.held())?;
        }
        gate::rule(draft, &self.runtime().agent_states, approval)
    }

    /// Makes a call by name, or holds it.
    pub async fn decide(
        &'a self,
        Prepared { draft, inspected, memory: _memory }: Prepared<'a>,
        call: Call<'_>,
    ) -> Result<Answered, Failure> {
        match self.rule(draft, None).await? {
            Ruling::Allowed(allowed) => self.perform(allowed, inspected).await.map(Answered::Done),
            Ruling::Ask(draft, rules) => {
                Ok(Answered::Held(Box::pin(self.hold(&draft, &rules, call)).await?))
            }
        }
    }

    /// Makes a call that nothing can hold: one that has its approval, or the daemon's own.
    pub async fn call_now(
        &'a self,
        input: Input<'_>,
        approval: Option<Approval>,
    ) -> Result<Filtered, Failure> {
        let Prepared { draft, inspected, memory: _memory } = self.prepare(input)?;
        let Ruling::Allowed(allowed) = self.rule(draft, approval).await? else {
            unreachable!("an approved call is sent or refused, and no rule applies to the daemon")
        };
        self.perform(allowed, inspected).await
    }

    async fn perform(
        &'a self,
        allowed: Allowed<'a>,
        inspected: Inspected,
    ) -> Result<Filtered, Failure> {
        let (operation, custody) = (allowed.draft().operation(), &self.unlocked.custody);
        let reading = Some(Reading::of(allowed.draft())).filter(|_| !self.caller.is_daemon());
        let (reading, vouching) = (reading.unwrap_or_default(), Vouching::of(allowed.draft()));
        let (recorded, open) = self.broker.clear(self, allowed, self.runtime()).await?;
        let due = operation.guard.latency.map(|latency| Instant::now() + latency);
        let Outcome { report, result, deposits, memory: _memory } =
            custody.send(recorded, inspected).await;
        let stored = self.broker.deposits.store(deposits, &self.caller).await;
        let mut result = result.and_then(|filtered| filtered.provided(stored));
        if reading.is_untrusted {
            result = Box::pin(self.judge(operation, result)).await;
        }
        if let Some(vouching) = vouching
            && let Some(data) = result.as_ref().ok().filter(|it| it.ok()).and_then(Filtered::data)
        {
            let states = &self.runtime().agent_states;
            Box::pin(vouching.learn(report.status, data.as_bytes(), &self.caller, states)).await;
        }
        if let Some(due) = due {
            custody.wait_until(due).await;
        }
        if reading != Reading::default() {
            result = Box::pin(self.mark_if_cleared(operation, result)).await;
        }
        open.conclude(&report, result).await
    }

    /// Comes before the caller gets the result of an `untrusted` operation.
    async fn judge(
        &self,
        operation: &Operation,
        result: Result<Filtered, Refusal>,
    ) -> Result<Filtered, Refusal> {
        let mut result = result?;
        if self.manifest().policy.classifier.is_some() {
            let sign = self.broker.classify_data(self.state, result.data().unwrap_or_default());
            let sign = sign.await;
            result = result.with_signs(sign);
        }
        let saved = self.tracker().flag(operation, result.signs()).wait().await;
        result.provided(saved)
    }

    /// The operator may have cleared the taint while the result was on its way.
    async fn mark_if_cleared(
        &self,
        operation: &Operation,
        result: Result<Filtered, Refusal>,
    ) -> Result<Filtered, Refusal> {
        let mut result = result?;
        // Another host's operator waits for this one only as long as a confirmation lasts.
        if let Some(cluster) = self.state.cluster().filter(|it| !it.is_confirmed()) {
            result = result.provided(cluster.confirm().await.map_err(Refusal::from))?;
        }
        let state = self.broker.state.load_full();
        let now = self.bearer.and_then(|bearer| state.tokens.identify(bearer).ok());
        let saved = match (now, &state.unlocked) {
            (Some(now), Some(Unlocked { runtime, .. }))
                if now.agent().clearances != self.caller.agent().clearances =>
            {
                let tracker = Tracker { caller: &now, runtime, recorder: &self.broker.recorder };
                tracker.mark_again(operation, &result).await
            }
            _ => Ok(()),
        };
        result.provided(saved)
    }
}
