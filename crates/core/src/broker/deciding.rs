//! Approvals, from the operator's side.
//!
//! An approved call is stored as interrupted before it is sent, and as its result afterwards. So
//! however the daemon ends, it is never sent twice.

use std::sync::Arc;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::Obstacle;
use super::{Broker, Failure, Refused, RuntimeState, State};
use crate::audit::{Action, Event};
use crate::custody::Filtered;
use crate::gate::{Approval, ApprovalRequest, Denier, Held, Phase, Ruling};
use crate::identity::{Granted, StoredCaller};

use crate::model::{ApprovalId, Code, OperationName, Refusal, RequestContext};
use crate::request::Draft;
use crate::store::{Durability, Kind, StoreError};

pub(super) const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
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
    pub fn approval_requests(
        &self,
        context: &RequestContext,
    ) -> Result<Vec<ApprovalRequest>, Refused> {
        let state = self.state.load();
        let runtime = self.runtime(&state, context)?;
        self.tend_approvals(&state, runtime);
        let with_taint_of_now = |held: &Arc<Held>| {
            let bearer = held.asker.bearer();
            let now = state.tokens.identify(&bearer).map(|caller| runtime.agent_states.of(&caller));
            let tainted = held.petition.tainted || now.is_ok_and(|now| now.tainted);
            ApprovalRequest { tainted, ..held.petition.clone() }
        };
        Ok(runtime.approvals.pending().iter().map(with_taint_of_now).collect())
    }

    pub async fn settle(
        &self,
        id: &str,
        decision: Decision,
        context: &RequestContext,
    ) -> Result<Decided, Refused> {
        let state = self.state.load_full();
        let runtime = self.runtime(&state, context)?;
        self.tend_approvals(&state, runtime);
        let attempt = async {
            let (held, approval) = id.parse().ok().and_then(|id| runtime.approvals.claim(id)).ok_or_else(|| {
                Code::NotFound.because("no call with this id is waiting: it has been decided or has lapsed, and `enigmagent audit tail` says which")
            })?;
            let decided = match decision {
                Decision::Approve => self.approve(&held, approval, &state, runtime, context).await,
                Decision::Deny { reason } => {
                    self.deny(&held, reason, &state, runtime, context).await
                }
            };
            self.decided.notify_waiters();
            decided
        };
        attempt.await.map_err(|refusal| self.refuse_stranger(context, refusal))
    }

    async fn approve(
        &self,
        held: &Held,
        approval: Approval,
        state: &State,
        runtime: &RuntimeState,
        context: &RequestContext,
    ) -> Result<Decided, Refusal> {
        let ApprovalRequest { id, agent, operation, .. } = &held.petition;
        let begin = async {
            runtime.store.check()?;
            state.review(held).map_err(|(Obstacle::Final(why) | Obstacle::Clock(why))| why)?;
            let action = Action::Approve {
                approval: *id,
                agent: agent.clone(),
                operation: operation.clone(),
            };
            self.audit.write(&Event::Operator { context, action: &action })?;
            let why = "the daemon stopped as it made this approved call, which may have reached the API and is not repeated";
            Ok(end(
                held,
                Err(Refusal { sent: true, ..Code::OperationFailed.because(why) }),
                runtime,
            )
            .await?)
        };
        begin.await.inspect_err(|_: &Refusal| runtime.approvals.set(*id, Phase::Pending))?;
        let bearer = held.asker.bearer();
        state
            .tokens
            .identify(&bearer)
            .iter()
            .for_each(|caller| runtime.agent_states.approved(caller.agent()));
        if held.is_passthrough {
            runtime.approvals.set(*id, Phase::Approved);
            return Ok(Decided::Released);
        }

        let sent = self.send_approved(held, approval).await;
        let result =
            sent.map_err(|failure| self.account(&bearer, Some(operation.as_str()), failure).0);
        let decided = match &result {
            Ok(filtered) => Decided::Answered { ok: filtered.ok(), status: filtered.status() },
            Err(refusal) => Decided::Failed(refusal.clone()),
        };
        let _ = end(held, result, runtime).await;
        runtime.approvals.remove(*id);
        Ok(decided)
    }

    /// The whole pipeline again, as things stand now.
    async fn send_approved(&self, held: &Held, approval: Approval) -> Result<Filtered, Failure> {
        let (state, bearer) = (self.state.load_full(), held.asker.bearer());
        let (manifest, (caller, unlocked)) = (&state.manifest, state.admit(&bearer)?);
        held.check_definition(manifest)?;
        let granted = Granted::find(&caller, manifest, held.petition.operation.as_str())?;
        let arguments = Value::from(held.petition.arguments.clone()).to_string();
        self.inspect(&caller, Some(granted.operation()), [arguments.as_bytes()], unlocked)?;
        let draft = Draft::new(granted, arguments.as_bytes(), manifest)?;
        let Ruling::Allowed(allowed) = self.rule(draft, Some(approval), unlocked)? else {
            unreachable!("a call with an approval is sent or refused")
        };
        self.perform(allowed, manifest, unlocked).await
    }

    /// It takes effect even if the log cannot be written.
    async fn deny(
        &self,
        held: &Held,
        reason: Option<String>,
        state: &State,
        runtime: &RuntimeState,
        context: &RequestContext,
    ) -> Result<Decided, Refusal> {
        let ApprovalRequest { id, agent, operation, .. } = &held.petition;
        let action =
            Action::Deny { approval: *id, agent: agent.clone(), operation: operation.clone() };
        let _ = self.audit.write(&Event::Operator { context, action: &action });
        if let Ok(caller) = state.tokens.identify(&held.asker.bearer()) {
            self.count_denial(caller.agent(), Denier::Operator, &state.manifest, runtime);
        }
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        let refusal =
            Code::ApprovalDenied.because(format!("the operator denied this call{reason}"));
        refuse(held, refusal, runtime).await?;
        Ok(Decided::Denied)
    }

    pub(super) fn tend_approvals(&self, state: &State, runtime: &RuntimeState) {
        for held in runtime.approvals.pending() {
            if let Err(Obstacle::Final(refusal)) = state.review(&held) {
                self.lapse(held.petition.id, refusal, runtime);
            }
        }
    }

    /// Ends a request that nobody has decided.
    pub(super) fn lapse(&self, id: ApprovalId, refusal: Refusal, runtime: &RuntimeState) {
        let Some((held, _)) = runtime.approvals.claim(id) else { return };
        let _ = self.audit.write(&Event::Lapsed {
            approval: id,
            agent: &held.petition.agent,
            message: &refusal.message,
        });
        drop(refuse(&held, refusal, runtime));
        self.decided.notify_waiters();
    }

    fn runtime<'a>(
        &self,
        state: &'a State,
        context: &RequestContext,
    ) -> Result<&'a RuntimeState, Refused> {
        let unlocked = state
            .unlocked
            .as_ref()
            .ok_or_else(|| self.refuse_stranger(context, Refusal::locked()))?;
        Ok(&unlocked.runtime)
    }
}

fn refuse(
    held: &Held,
    refusal: Refusal,
    runtime: &RuntimeState,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let stored = end(held, Err(refusal.clone()), runtime);
    if held.is_passthrough {
        runtime.approvals.set(held.petition.id, Phase::Refused(refusal));
    } else {
        runtime.approvals.remove(held.petition.id);
    }
    stored
}

/// Stores how a call ended, in place of its request. A passthrough request has neither row.
fn end(
    held: &Held,
    result: Result<Filtered, Refusal>,
    RuntimeState { store, .. }: &RuntimeState,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let id = &held.petition.id.0;
    let ending = ApprovalResult {
        asker: held.asker.clone(),
        operation: held.petition.operation.clone(),
        result,
    };
    let rows = [
        store.delete(Kind::ApprovalRequest, id),
        store.put(Kind::ApprovalResult, id, store.now() + KEPT_FOR, &ending),
    ];
    store.commit(rows.into_iter().filter(|_| !held.is_passthrough).collect(), Durability::PowerLoss)
}
