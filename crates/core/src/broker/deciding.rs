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
use crate::gate::{Approval, ApprovalRequest, Claim, Denier, Handover, Held};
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
    /// This host of a cluster cannot send it now. The first that can does so.
    HandedOver,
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
    pub async fn approval_requests(
        &self,
        context: &RequestContext,
    ) -> Result<Vec<ApprovalRequest>, Refused> {
        let state = self.state.load_full();
        let runtime = self.runtime(&state, context).await?;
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
        let runtime = self.runtime(&state, context).await?;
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
        let runtime = self.runtime(&state, context).await?;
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
        mut claim: Claim<'_>,
        (remember, decider): (bool, Decider),
        state: &State,
        runtime: &RuntimeState,
        context: &RequestContext,
    ) -> Result<Decided, Refusal> {
        let held = claim.held().clone();
        let ApprovalRequest { id, agent, operation, .. } = &held.request;
        let is_ours = can_send(&held, state, runtime);
        let begin = async {
            runtime.store.check()?;
            state.review(&held).map_err(|(Obstacle::Final(why) | Obstacle::Clock(why))| why)?;
            let approval = claim.approval().await?.ok_or_else(not_waiting)?;
            let (agent, operation) = (agent.clone(), operation.clone());
            let action = Action::Approve { approval: *id, agent, operation, remember, decider };
            self.recorder.audit.write(&Event::Operator { context, action: &action })?;
            if is_ours {
                begin(&mut claim).await.map_err(|error| self.undecided(error, context))?;
            }
            Ok(approval)
        };
        let approval = match begin.await {
            Ok(approval) => approval,
            Err(refusal) => {
                claim.put_back();
                return Err(refusal);
            }
        };
        let claim = match is_ours {
            true => Some(claim),
            false => {
                let stored = claim.hand_over(Handover::Approved).await;
                stored.map(|()| None).map_err(|error| self.undecided(error, context))?
            }
        };
        if let Ok(caller) = state.tokens.identify(&held.asker.bearer()) {
            runtime.agent_states.approved(caller.agent());
            let targets = approval.held().request.unknown_targets.iter().filter(|_| remember);
            let values = targets.map(|target| target.value.as_str());
            // Should this fail, they are unknown after a restart, which is safe.
            let _ = runtime.agent_states.learn(caller.agent(), caller.task(), values).wait().await;
        }
        let Some(claim) = claim else { return Ok(Decided::HandedOver) };
        Ok(self.carry_out(claim, approval).await)
    }

    /// Comes after [`begin`].
    pub(super) async fn carry_out(&self, claim: Claim<'_>, approval: Approval) -> Decided {
        let held = claim.held().clone();
        if held.is_passthrough {
            claim.tell_waiter(Ok(approval));
            return Decided::Released;
        }
        let sent = self.send_approved(approval).await;
        let ApprovalRequest { id, operation, .. } = &held.request;
        let attempt = Attempt { approval: Some(*id), ..Attempt::of(Some(operation.as_str())) };
        let result = sent.map_err(|failure| self.account(&held.asker.bearer(), attempt, failure).0);
        let decided = match &result {
            Err(Refusal { code: Code::StateUnavailable, sent: false, .. })
                if self.state.load().cluster().is_some() =>
            {
                claim.put_back_unsent();
                return Decided::HandedOver;
            }
            Ok(filtered) => Decided::Answered { ok: filtered.ok(), status: filtered.status() },
            Err(refusal) => Decided::Failed(refusal.clone()),
        };
        offload(result.as_ref().ok().and_then(Filtered::data).map_or(0, str::len)).await;
        let _ = claim.finish(&ended(&held, result)).await;
        decided
    }

    /// For a decision that has its record, and could not be stored.
    fn undecided(&self, error: StoreError, context: &RequestContext) -> Refusal {
        self.recorder.note(&Event::OperatorFailed { id: context.id });
        if matches!(error, StoreError::Conflict) { not_waiting() } else { error.into() }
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
        let held = claim.held().clone();
        let Held { request: ApprovalRequest { id, agent, operation, .. }, asker, .. } = &*held;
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
        let refusal =
            Code::ApprovalDenied.because(format!("the operator denied this call{reason}"));
        let stored = match held.is_passthrough && !runtime.approvals.has_connection(*id) {
            true => claim.hand_over(Handover::Refused(refusal)).await,
            false => refuse(claim, refusal).await,
        };
        match stored {
            // One host has denied it even so.
            Err(error) if state.cluster().is_none() => Err(error.into()),
            stored => stored.map(|()| Decided::Denied).map_err(|it| self.undecided(it, context)),
        }
    }

    pub(super) fn tend_approvals(&self, state: &State, runtime: &RuntimeState) {
        for held in runtime.approvals.pending() {
            if let Some(refusal) = reason_to_lapse(&held, state, runtime) {
                self.lapse(held.request.id, refusal, runtime);
            }
        }
    }

    /// Ends a request that nobody has decided.
    pub(super) fn lapse(&self, id: ApprovalId, refusal: Refusal, runtime: &RuntimeState) {
        runtime.approvals.claim(id).into_iter().for_each(|it| self.lapse_claimed(it, &refusal));
    }

    pub(super) fn lapse_claimed(&self, claim: Claim, refusal: &Refusal) {
        let ApprovalRequest { id, agent, .. } = &claim.held().request;
        self.recorder.note(&Event::Lapsed { approval: *id, agent, message: &refusal.message });
        drop(refuse(claim, refusal.clone()));
        self.decided.notify_waiters();
    }

    /// With each request gone that can no longer be approved.
    async fn runtime<'a>(
        &self,
        state: &'a State,
        context: &RequestContext,
    ) -> Result<&'a RuntimeState, Refused> {
        let locked = || self.refuse_stranger(context, Refusal::locked());
        let runtime = &state.unlocked.as_ref().ok_or_else(locked)?.runtime;
        let caught_up = runtime.approvals.catch_up().await;
        caught_up.map_err(|error| self.refuse_stranger(context, error.into()))?;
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

/// Whether the call is for this host to send. One host has no other to leave it to.
pub(super) fn can_send(held: &Held, state: &State, runtime: &RuntimeState) -> bool {
    let (Some(cluster), Some(unlocked)) = (state.cluster(), &state.unlocked) else { return true };
    if held.is_passthrough {
        return runtime.approvals.has_connection(held.request.id);
    }
    // A key may be in another host's memory alone.
    let has_keys = |operation| unlocked.custody.fingerprints(operation).is_ok();
    cluster.is_confirmed()
        && state.check_unchanged(held).is_ok()
        && state.manifest.operation(held.request.operation.as_str()).is_some_and(has_keys)
        && !runtime.budgets.disputed().contains(&held.request.operation)
}

/// In a cluster that is for its own host to find, for as long as that runs.
pub(super) fn reason_to_lapse(
    held: &Held,
    state: &State,
    runtime: &RuntimeState,
) -> Option<Refusal> {
    if let Some(cluster) = state.cluster() {
        let is_anothers = held.holder.is_some_and(|(host, run)| match held.is_passthrough {
            true => run != cluster.run && cluster.is_running(run),
            false => host != cluster.host && cluster.is_host_running(host),
        });
        if is_anothers || !(cluster.is_confirmed() && cluster.has_newest_vault()) {
            return None;
        }
        if held.is_passthrough && !runtime.approvals.has_connection(held.request.id) {
            return Some(disconnected());
        }
    }
    let Err(Obstacle::Final(refusal)) = state.review(held) else { return None };
    Some(refusal)
}

pub(super) async fn begin(claim: &mut Claim<'_>) -> Result<(), StoreError> {
    let why = "the daemon stopped as it made this approved call, which may have reached the API and is not repeated";
    let interrupted = Refusal { sent: true, ..Code::OperationFailed.because(why) };
    claim.begin(&ended(claim.held(), Err(interrupted))).await
}

pub(super) fn refuse(
    claim: Claim,
    refusal: Refusal,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let stored = claim.end(Some(&ended(claim.held(), Err(refusal.clone()))));
    claim.tell_waiter(Err(refusal));
    stored
}

pub(super) fn disconnected() -> Refusal {
    Code::ApprovalDenied.because("the connection ended before anyone decided")
}

fn ended(Held { request, asker, .. }: &Held, result: Result<Filtered, Refusal>) -> ApprovalResult {
    ApprovalResult { asker: asker.clone(), operation: request.operation.clone(), result }
}

fn not_waiting() -> Refusal {
    Code::NotFound.because(
        "no call with this id is waiting: it has been decided or has lapsed, and `enigmagent audit search --id ID` says which",
    )
}
