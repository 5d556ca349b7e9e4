//! Approvals, from the operator's side.
//!
//! An approved call is stored as interrupted before it is sent, and as its result afterwards. So
//! however the daemon ends, it is never sent twice.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pipeline::Input;
use super::recorder::{Failure, Refused};
use super::refusals::Attempt;
use super::state::{Obstacle, RuntimeState, State};
use super::tracker::Tracker;
use super::{Broker, details};
use crate::audit::{Action, Decider, Event};
use crate::custody::Filtered;
use crate::gate::{Approval, ApprovalRequest, Claim, Denier, Held};
use crate::identity::StoredCaller;
use crate::model::{ApprovalId, Code, OperationName, Refusal, RequestContext};
use crate::schedule::offload;
use crate::store::StoreError;

const LONGEST_LOGGED_REASON: usize = 2000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    /// Also makes the call's targets known to its task.
    Remember,
    /// The agent is told the reason.
    Deny {
        reason: Option<String>,
    },
}

/// What the operator is told. It has nothing of the API's data.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decided {
    Denied,
    /// A passthrough request, which goes on by itself.
    Released,
    Answered {
        ok: bool,
        status: Option<u16>,
    },
    Failed(Refusal),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalResult {
    pub asker: StoredCaller,
    pub operation: OperationName,
    pub result: Result<Filtered, Refusal>,
}

impl Broker {
    /// Oldest first. A long one is abridged.
    pub fn approval_requests(
        &self,
        context: &RequestContext,
    ) -> Result<Vec<ApprovalRequest>, Refused> {
        let state = self.state.load();
        let runtime = self.runtime(&state, context)?;
        let shown = |held: &Arc<Held>| with_taint_of_now(held, &state, runtime);
        Ok(runtime.approvals.pending().iter().map(shown).collect())
    }

    /// One of them, whole.
    pub async fn approval_request(
        &self,
        id: &str,
        context: &RequestContext,
    ) -> Result<Option<ApprovalRequest>, Refused> {
        let state = self.state.load_full();
        let runtime = self.runtime(&state, context)?;
        let Some(id) = id.parse().ok().filter(|id| runtime.approvals.is_pending(*id)) else {
            return Ok(None);
        };
        let held = runtime.approvals.whole(id).await;
        let held = held.map_err(|error| self.refuse_stranger(context, error.into()))?;
        Ok(held.map(|held| with_taint_of_now(&held, &state, runtime)))
    }

    pub async fn settle(
        &self,
        id: &str,
        (decision, decider): (Decision, Decider),
        context: &RequestContext,
    ) -> Result<Decided, Refused> {
        let state = self.state.load_full();
        let runtime = self.runtime(&state, context)?;
        let attempt = async {
            let claim = id.parse().ok().and_then(|id| runtime.approvals.claim(id));
            let claim = claim.ok_or_else(not_waiting)?;
            let decided = match decision {
                Decision::Approve | Decision::Remember => {
                    let remember = matches!(decision, Decision::Remember);
                    self.approve(claim, (remember, decider), &state, runtime, context).await
                }
                Decision::Deny { reason } => {
                    self.deny(claim, (reason, decider), &state, runtime, context).await
                }
            };
            self.decided.notify_waiters();
            decided
        };
        attempt.await.map_err(|refusal| self.refuse_stranger(context, refusal))
    }

    async fn approve(
        &self,
        claim: Claim<'_>,
        (remember, decider): (bool, Decider),
        state: &State,
        runtime: &RuntimeState,
        context: &RequestContext,
    ) -> Result<Decided, Refusal> {
        let held = claim.held().clone();
        let ApprovalRequest { id, agent, operation, .. } = &held.request;
        let begin = async {
            runtime.store.check()?;
            state.review(&held).map_err(|(Obstacle::Final(why) | Obstacle::Clock(why))| why)?;
            let approval = claim.approval().await?.ok_or_else(not_waiting)?;
            let (agent, operation) = (agent.clone(), operation.clone());
            let action = Action::Approve { approval: *id, agent, operation, remember, decider };
            self.recorder.audit.write(&Event::Operator { context, action: &action })?;
            let why = "the daemon stopped as it made this approved call, which may have reached the API and is not repeated";
            end(&claim, Err(Refusal { sent: true, ..Code::OperationFailed.because(why) })).await?;
            Ok(approval)
        };
        let approval = match begin.await {
            Ok(approval) => approval,
            Err(refusal) => {
                claim.put_back();
                return Err(refusal);
            }
        };
        let bearer = held.asker.bearer();
        if let Ok(caller) = state.tokens.identify(&bearer) {
            runtime.agent_states.approved(caller.agent());
            let targets = approval.held().request.unknown_targets.iter().filter(|_| remember);
            let values = targets.map(|target| target.value.as_str());
            // Should this fail, they are unknown after a restart, which is safe.
            let _ = runtime.agent_states.learn(caller.agent(), caller.task(), values).wait().await;
        }
        if held.is_passthrough {
            claim.tell_waiter(Ok(approval));
            return Ok(Decided::Released);
        }

        let sent = self.send_approved(approval).await;
        let attempt = Attempt { approval: Some(*id), ..Attempt::of(Some(operation.as_str())) };
        let result = sent.map_err(|failure| self.account(&bearer, attempt, failure).0);
        let decided = match &result {
            Ok(filtered) => Decided::Answered { ok: filtered.ok(), status: filtered.status() },
            Err(refusal) => Decided::Failed(refusal.clone()),
        };
        offload(result.as_ref().ok().and_then(Filtered::data).map_or(0, str::len)).await;
        let _ = end(&claim, result).await;
        Ok(decided)
    }

    /// The whole pipeline again, as things stand now.
    async fn send_approved(&self, approval: Approval) -> Result<Filtered, Failure> {
        let held = approval.held().clone();
        let arguments = Value::from(held.request.arguments.clone()).to_string();
        let (state, bearer) = (self.state_for(arguments.len()).await, held.asker.bearer());
        let input = Input::Named(held.request.operation.as_str(), arguments.as_bytes());
        self.admit(&state, &bearer)?.call_now(input, Some(approval)).await
    }

    /// It takes effect even if the log cannot be written.
    async fn deny(
        &self,
        claim: Claim<'_>,
        (reason, decider): (Option<String>, Decider),
        state: &State,
        runtime: &RuntimeState,
        context: &RequestContext,
    ) -> Result<Decided, Refusal> {
        let Held { request: ApprovalRequest { id, agent, operation, .. }, asker, .. } =
            &**claim.held();
        let has_secret = |text: &str| {
            let detector = state.unlocked.as_ref().map(|it| it.custody.leak_detector());
            detector.is_none_or(|it| it.inspect([text.as_bytes()], agent, true).is_err())
        };
        let reason = reason.map(|text| match has_secret(&text) || details::has_key(&text) {
            true => "(the reason is left out, since it holds a key)".to_owned(),
            false => text,
        });
        let action = Action::Deny {
            approval: *id,
            agent: agent.clone(),
            operation: operation.clone(),
            decider,
            reason: reason.as_deref().map(|text| details::cut(text, LONGEST_LOGGED_REASON)),
        };
        self.recorder.note(&Event::Operator { context, action: &action });
        if let Ok(caller) = &state.tokens.identify(&asker.bearer()) {
            let tracker = Tracker { caller, runtime, recorder: &self.recorder };
            tracker.count_denial(Denier::Operator, state.manifest.policy.suspend);
        }
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        let why = format!("the operator denied this call{reason}");
        refuse(claim, Code::ApprovalDenied.because(why)).await?;
        Ok(Decided::Denied)
    }

    pub(super) fn tend_approvals(&self, state: &State, runtime: &RuntimeState) {
        for held in runtime.approvals.pending() {
            if let Err(Obstacle::Final(refusal)) = state.review(&held) {
                self.lapse(held.request.id, refusal, runtime);
            }
        }
    }

    /// Ends a request that nobody has decided.
    pub(super) fn lapse(&self, id: ApprovalId, refusal: Refusal, runtime: &RuntimeState) {
        let Some(claim) = runtime.approvals.claim(id) else { return };
        let (agent, message) = (&claim.held().request.agent, &*refusal.message);
        self.recorder.note(&Event::Lapsed { approval: id, agent, message });
        drop(refuse(claim, refusal));
        self.decided.notify_waiters();
    }

    /// With each request gone that can no longer be approved.
    fn runtime<'a>(
        &self,
        state: &'a State,
        context: &RequestContext,
    ) -> Result<&'a RuntimeState, Refused> {
        let locked = || self.refuse_stranger(context, Refusal::locked());
        let runtime = &state.unlocked.as_ref().ok_or_else(locked)?.runtime;
        self.tend_approvals(state, runtime);
        Ok(runtime)
    }
}

fn with_taint_of_now(held: &Held, state: &State, runtime: &RuntimeState) -> ApprovalRequest {
    let bearer = held.asker.bearer();
    let now = state.tokens.identify(&bearer).map(|caller| runtime.agent_states.of(&caller));
    let tainted = held.request.tainted || now.is_ok_and(|now| now.tainted);
    ApprovalRequest { tainted, ..held.request.clone() }
}

fn refuse(claim: Claim, refusal: Refusal) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let stored = end(&claim, Err(refusal.clone()));
    claim.tell_waiter(Err(refusal));
    stored
}

fn end(
    claim: &Claim,
    result: Result<Filtered, Refusal>,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let Held { request, asker, .. } = &**claim.held();
    claim.end(&ApprovalResult {
        asker: asker.clone(),
        operation: request.operation.clone(),
        result,
    })
}

fn not_waiting() -> Refusal {
    Code::NotFound.because(
        "no call with this id is waiting: it has been decided or has lapsed, and `enigmagent audit search --id ID` says which",
    )
}
