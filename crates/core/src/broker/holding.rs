//! Approvals, from the agent's side: a call is held, and its end is waited for.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::deciding::{ApprovalResult, disconnected};
use super::pipeline::{Admitted, Answered, Pending};
use super::recorder::{Failure, Refused};
use super::refusals::Attempt;
use super::{Broker, Incident};
use crate::audit::{Auditable, Event};
use crate::gate::{Approval, Held, Waiter};
use crate::identity::{Bearer, Granted};
use crate::manifest::Rule;
use crate::model::{ApprovalId, Call, Code, Refusal};
use crate::request::Draft;
use crate::schedule::offload;

/// SDKs wait longer than this.
const PASSTHROUGH_WAIT: Duration = Duration::from_secs(300);

impl Admitted<'_> {
    /// For a call by name.
    pub async fn hold(
        &self,
        draft: &Draft<'_>,
        rules: &[&Rule],
        call: Call<'_>,
    ) -> Result<Pending, Refusal> {
        let approvals = &self.runtime().approvals;
        approvals.catch_up().await?;
        let mut _turn = None;
        if call.is_tool_call {
            // Until it is stored, so that a retry meanwhile finds it.
            _turn = Some(approvals.turn(&self.caller.agent().name).await);
            offload(draft.size()).await;
            if let Some(held) = approvals.same_as(draft) {
                return Ok(pending(&held));
            }
        }
        self.ask(draft, rules, false).await.map(|(pending, _)| pending)
    }

    /// Nobody is asked about a call that could not be made anyway.
    pub async fn ask(
        &self,
        draft: &Draft<'_>,
        rules: &[&Rule],
        is_passthrough: bool,
    ) -> Result<(Pending, Waiter), Refusal> {
        let (manifest, runtime, custody) =
            (self.manifest(), self.runtime(), &self.unlocked.custody);
        let (secrets, settings) =
            (custody.fingerprints(draft.operation())?, &manifest.policy.approvals);
        runtime.budgets.check(draft)?;
        let (agent_state, now) = (runtime.agent_states.of(&self.caller), runtime.store.now());
        let keys = custody.credentials_digest(draft.operation());
        let mut held = Held::new(draft, rules, &agent_state, keys, is_passthrough, now)?;
        held.holder = runtime.store.cluster().map(|cluster| (cluster.host, cluster.run));
        if is_passthrough {
            let latest = now + settings.wait.unwrap_or(PASSTHROUGH_WAIT);
            held.request.expires = held.request.expires.min(latest);
        }
        let (claim, waiter) = runtime.approvals.add(&held, settings.max_pending)?;
        let mut facts = draft.facts(custody.digests(), &secrets);
        facts.approval = Some(held.request.id);
        let reason = held.request.reason();
        let event = Event::Held {
            call: &facts,
            rule: &held.request.rule,
            reason: reason.as_deref(),
            passthrough: is_passthrough,
        };
        self.broker.recorder.record_action(&self.caller, &event)?;
        claim.save(held).await?;
        let held = claim.put_back();
        let (approval, operation) = (held.request.id, &held.request.operation);
        let incident =
            || Incident::Held { approval, operation: operation.clone(), reason: reason.clone() };
        self.broker.watchers.tell(&self.caller, incident);
        if settings.notify.is_some() {
            self.broker.notices.add(held.clone(), &runtime.approvals);
        }
        Ok((pending(&held), waiter))
    }

    /// Only the token that asked, or one above it, learns that there is such a call.
    pub async fn look_up(&self, id: ApprovalId) -> Result<Answered, Failure> {
        let caller = &self.caller;
        self.runtime().approvals.catch_up().await?;
        if let Some(held) = self.runtime().approvals.get(id) {
            let own = held.asker.is_within(caller).then(|| Answered::Held(pending(&held)));
            return Ok(own.ok_or_else(unknown)?);
        }
        let ended = self.result_of(id).await?;
        let ApprovalResult { operation, result, .. } =
            ended.filter(|ended| ended.asker.is_within(caller)).ok_or_else(unknown)?;
        let recorder = &self.broker.recorder;
        let filtered = result.map_err(|refusal| Failure::Recorded(recorder.counted(refusal)))?;
        let operation = Granted::find(caller, self.manifest(), operation.as_str())?.operation();
        self.tracker().mark_again(operation, &filtered).await?;
        Ok(Answered::Done(filtered))
    }

    /// How a held call ended, if it has.
    pub async fn result_of(&self, id: ApprovalId) -> Result<Option<ApprovalResult>, Refusal> {
        Ok(self.runtime().approvals.result(id, &self.caller.agent().name).await?)
    }
}

impl Broker {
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
                let admitted = self.admit(&state, bearer)?;
                let answered = admitted.look_up(id).await?;
                if matches!(answered, Answered::Done(_))
                    || Instant::now() >= deadline
                    || self.stopping.is_cancelled()
                {
                    return Ok(answered);
                }
                leave = Some(leave.map_or_else(|| self.gate.let_wait(&admitted.caller), Ok)?);
                drop(admitted);
                drop(state);
                let next_look = deadline.min(Instant::now() + Duration::from_secs(1));
                let _ = tokio::time::timeout_at(next_look, news).await;
            }
        };
        waiting.await.map_err(|failure| self.account(bearer, Attempt::default(), failure))
    }

    /// For a passthrough request, which lapses if its client leaves.
    pub(super) async fn wait_for_decision(
        &self,
        id: ApprovalId,
        mut waiter: Waiter,
        unwanted: CancellationToken,
    ) -> Result<Approval, Refusal> {
        loop {
            if let Ok(decided) = tokio::time::timeout(Duration::from_millis(250), &mut waiter).await
            {
                return decided.map_err(|_| Refusal::locked())?;
            }
            let state = self.state.load();
            let runtime = &state.unlocked.as_ref().ok_or_else(Refusal::locked)?.runtime;
            if unwanted.is_cancelled() || self.stopping.is_cancelled() {
                self.lapse(id, disconnected(), runtime);
            }
        }
    }
}

fn pending(Held { request, .. }: &Held) -> Pending {
    Pending {
        approval: request.id,
        rule: request.rule.clone(),
        reason: request.reason(),
        expires: request.expires,
    }
}

fn unknown() -> Refusal {
    Code::NotFound.because("you have no held call with this id; a result is kept for 24 hours")
}
