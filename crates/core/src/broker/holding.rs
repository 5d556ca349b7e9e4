//! Approvals, from the agent's side: a call is held, and its end is waited for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::deciding::{ApprovalResult, KEPT_FOR};
use super::{Broker, Failure, Refused, RuntimeState, Unlocked};
use crate::audit::{Auditable, Event};
use crate::custody::Filtered;
use crate::gate::{Approval, Held, Phase};
use crate::identity::{Bearer, Caller, Granted};
use crate::manifest::{Manifest, Rule};
use crate::model::{ApprovalId, Call, Code, Refusal};
use crate::request::Draft;
use crate::store::{Durability, Kind};

/// SDKs wait longer than this.
const PASSTHROUGH_WAIT: Duration = Duration::from_secs(300);
const NOTICES_PER_MINUTE: usize = 30;

pub enum Answered {
    Done(Filtered),
    Held(Pending),
}

#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub approval: ApprovalId,
    pub rule: Arc<str>,
    pub expires: Timestamp,
}

/// The requests that the operator has yet to be told of.
#[derive(Default)]
pub struct Notices {
    waiting: Mutex<VecDeque<Arc<Held>>>,
    bell: Notify,
}

impl Broker {
    pub(super) async fn hold(
        &self,
        draft: &Draft<'_>,
        rules: &[&Rule],
        call: Call<'_>,
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Pending, Refusal> {
        let runtime = &unlocked.runtime;
        if call.joins_pending {
            let (token, arguments) = (draft.caller().token_id(), draft.arguments());
            let is_same = |held: &&Arc<Held>| {
                !held.is_passthrough
                    && held.asker.token_id() == token
                    && held.petition.operation == draft.operation().name
                    && held.petition.arguments == arguments
            };
            if let Some(held) = runtime.approvals.pending().iter().find(is_same) {
                return Ok(Pending::of(held));
            }
        }
        let held = self.enter(draft, rules, false, manifest, unlocked)?;
        let id = held.petition.id;
        let row = runtime.store.put(
            Kind::ApprovalRequest,
            &id.0,
            held.petition.expires + KEPT_FOR,
            &held,
        );
        runtime
            .store
            .commit(vec![row], Durability::PowerLoss)
            .await
            .inspect_err(|_| runtime.approvals.remove(id))?;
        Ok(Pending::of(&held))
    }

    pub(super) fn hold_in_line(
        &self,
        draft: &Draft,
        rules: &[&Rule],
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<ApprovalId, Refusal> {
        self.enter(draft, rules, true, manifest, unlocked).map(|held| held.petition.id)
    }

    /// Nobody is asked about a call that could not be made anyway.
    fn enter(
        &self,
        draft: &Draft,
        rules: &[&Rule],
        is_passthrough: bool,
        manifest: &Manifest,
        Unlocked { runtime, custody }: &Unlocked,
    ) -> Result<Arc<Held>, Refusal> {
        let (secrets, settings) =
            (custody.fingerprints(draft.operation())?, &manifest.policy.approvals);
        runtime.budgets.check(draft)?;
        let mut held = Held::new(
            draft,
            rules,
            runtime.agent_states.of(draft.caller()),
            manifest,
            is_passthrough,
            runtime.store.now(),
        )?;
        if is_passthrough {
            held.petition.expires = held
                .petition
                .expires
                .min(held.petition.created + settings.wait.unwrap_or(PASSTHROUGH_WAIT));
        }
        let (held, mut facts) = (Arc::new(held), draft.facts(custody.digests(), &secrets));
        runtime.approvals.add(held.clone(), settings.max_pending)?;
        facts.approval = Some(held.petition.id);
        let recorded = self.record_action(
            draft.caller(),
            &Event::Held { call: &facts, rule: &held.petition.rule },
        );
        recorded.inspect_err(|_| runtime.approvals.remove(held.petition.id))?;
        if settings.notify.is_some() {
            // Only calls that still wait stay in line, which bounds it.
            let mut waiting = self.notices.waiting.lock();
            waiting.retain(|earlier| runtime.approvals.is_pending(earlier.petition.id));
            waiting.push_back(held.clone());
            self.notices.bell.notify_one();
        }
        Ok(held)
    }

    /// What has become of a held call, once it has ended or after `patience`.
    pub async fn await_approval(
        &self,
        bearer: &Bearer,
        id: &str,
        patience: Duration,
    ) -> Result<Answered, Refused> {
        let waiting = async {
            let id = id.parse().map_err(|_| unknown())?;
            let (deadline, mut leave) = (Instant::now() + patience, None);
            loop {
                let news = self.decided.notified();
                // Never held while waiting, or `lock` would wait too.
                let state = self.state.load_full();
                let (caller, unlocked) = state.admit(bearer)?;
                let answered = self.look_up(&caller, id, &state.manifest, unlocked).await?;
                if matches!(answered, Answered::Done(_))
                    || Instant::now() >= deadline
                    || self.stopping.is_cancelled()
                {
                    return Ok(answered);
                }
                leave = Some(leave.map_or_else(|| self.gate.let_wait(&caller), Ok)?);
                drop(state);
                let _ = tokio::time::timeout_at(
                    deadline.min(Instant::now() + Duration::from_secs(1)),
                    news,
                )
                .await;
            }
        };
        waiting.await.map_err(|failure| self.account(bearer, None, failure))
    }

    /// Only the token that asked, or one above it, learns that there is such a call.
    pub(super) async fn look_up(
        &self,
        caller: &Caller<'_>,
        id: ApprovalId,
        manifest: &Manifest,
        Unlocked { runtime, .. }: &Unlocked,
    ) -> Result<Answered, Failure> {
        if let Some((held, _)) = runtime.approvals.get(id) {
            return Ok(Answered::Held(
                held.asker.is_within(caller).then(|| Pending::of(&held)).ok_or_else(unknown)?,
            ));
        }
        let ending = self.ending(id, runtime).await?;
        let ApprovalResult { operation, result, .. } =
            ending.filter(|ending| ending.asker.is_within(caller)).ok_or_else(unknown)?;
        let filtered = result.map_err(|refusal| Failure::Recorded(self.counted(refusal)))?;
        let operation = Granted::find(caller, manifest, operation.as_str())?.operation();
        self.taint_again(caller, operation, &filtered, runtime).await?;
        Ok(Answered::Done(filtered))
    }

    /// How a held call ended, if it has.
    pub(super) async fn ending(
        &self,
        id: ApprovalId,
        runtime: &RuntimeState,
    ) -> Result<Option<ApprovalResult>, Refusal> {
        let _turn = self.reading.lock().await;
        Ok(runtime.store.get(Kind::ApprovalResult, &id.0).await?)
    }

    /// For a passthrough request, which leaves the line if its client does.
    pub(super) async fn wait_in_line(
        &self,
        id: ApprovalId,
        unwanted: CancellationToken,
    ) -> Result<(Arc<Held>, Approval), Refusal> {
        loop {
            let news = self.decided.notified();
            {
                let state = self.state.load();
                let runtime = &state.unlocked.as_ref().ok_or_else(Refusal::locked)?.runtime;
                if unwanted.is_cancelled() || self.stopping.is_cancelled() {
                    self.lapse(
                        id,
                        Code::ApprovalDenied.because("the connection ended before anyone decided"),
                        runtime,
                    );
                }
                let ended = match runtime.approvals.get(id).ok_or_else(Refusal::locked)?.1 {
                    Phase::Approved => runtime.approvals.pick_up(id).map(Ok),
                    Phase::Refused(refusal) => Some(Err(refusal)),
                    Phase::Pending | Phase::Deciding => None,
                };
                if let Some(ended) = ended {
                    runtime.approvals.remove(id);
                    return ended;
                }
            }
            let _ = tokio::time::timeout(Duration::from_millis(250), news).await;
        }
    }

    /// Tells the operator of each held call, by the operation in `notify`. It never returns.
    pub async fn send_notices(&self) {
        let mut sent = VecDeque::<Instant>::new();
        loop {
            let Some(held) = self.notices.waiting.lock().pop_front() else {
                self.notices.bell.notified().await;
                continue;
            };
            if sent.len() >= NOTICES_PER_MINUTE
                && let Some(oldest) = sent.pop_front()
            {
                tokio::time::sleep_until(oldest + Duration::from_secs(60)).await;
            }
            sent.push_back(Instant::now());
            match self.notify(&held).await {
                Ok(true) => {}
                Ok(false) => tracing::warn!(
                    "the API turned down the notice of approval {}",
                    held.petition.id
                ),
                Err(failure) => tracing::warn!(
                    "no notice of approval {} was sent: {}",
                    held.petition.id,
                    failure.refusal().message
                ),
            }
        }
    }

    async fn notify(&self, Held { petition, .. }: &Held) -> Result<bool, Failure> {
        let state = self.state.load_full();
        let unlocked = state.unlocked.as_ref().ok_or_else(Refusal::locked)?;
        let Some(notice) = &state.manifest.policy.approvals.notify else { return Ok(true) };
        let values = [
            ("{id}", &*petition.id.to_string()),
            ("{agent}", petition.agent.as_str()),
            ("{operation}", petition.operation.as_str()),
            ("{rule}", &petition.rule),
        ];
        Ok(self.call_internally(notice, &values, &state.manifest, unlocked).await?.ok())
    }
}

impl Pending {
    fn of(Held { petition, .. }: &Held) -> Self {
        Self { approval: petition.id, rule: petition.rule.clone(), expires: petition.expires }
    }
}

fn unknown() -> Refusal {
    Code::NotFound.because("you have no held call with this id; a result is kept for 24 hours")
}
