//! The pipeline. Every door hands its calls to [`Broker::call`] or [`Broker::relay`].

mod alarms;
mod built_in;
mod deciding;
mod holding;
mod internal;
mod maintenance;
mod messages;
mod monitor;
mod queries;
mod refusals;
mod replays;
mod state;
mod streams;
mod taint;
mod tokens;
mod tools;
mod uncounted;
mod values;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use deciding::{Decided, Decision};
pub use holding::{Answered, Pending};
pub use queries::DryRun;
pub use refusals::Refused;
pub use state::{RuntimeState, State, Unlocked};
pub use values::{Delivery, Deposited, Inbox, unstored};

use crate::audit::{Auditable, Event, Log, Receipt, Recorded, Throttle};
use crate::custody::{Filtered, Outcome};
use crate::gate::{self, Allowed, Approval, CallGuard, Gate, Permit, Ruling, Uncounted};
use crate::identity::{Bearer, Caller, Granted};
use crate::manifest::{Manifest, Operation};
use crate::metrics::Metrics;
use crate::model::{BuiltIn, Call, Refusal, Report};
use crate::request::Draft;
use refusals::Failure;
use uncounted::{SHORT_RECORD, size_of_record};

pub struct Broker {
    state: ArcSwap<State>,
    gate: Gate,
    audit: Arc<Log>,
    refusals: Throttle,
    metrics: Metrics,
    inbox: Inbox,
    notices: holding::Notices,
    /// Rings whenever a held request has moved on.
    decided: Notify,
    /// Rings whenever an agent has become tainted or flagged.
    tainted: Notify,
    /// Results of held requests are read in turn, or a crowd could have a large one read many times.
    reading: tokio::sync::Mutex<()>,
    stopping: CancellationToken,
}

/// A call that is on the record, and has yet to be concluded.
struct Open<'a> {
    caller: &'a Caller<'a>,
    operation: &'a Operation,
    /// If a limit counts the call, about how many bytes its records take.
    limited_size: Option<usize>,
    receipt: Receipt<'a>,
    call_guard: CallGuard<'a>,
}

/// Each step returns a type that only it can make and that the next step needs, so leaving one
/// out does not compile.
impl Broker {
    /// A call by name and arguments.
    pub async fn call(&self, bearer: &Bearer, call: Call<'_>) -> Result<Answered, Refused> {
        if let Some(which) = BuiltIn::named(call.operation) {
            let data = Box::pin(self.built_in(bearer, which, call.arguments)).await?;
            return Ok(Answered::Done(Filtered::of_built_in(which, &data)));
        }
        let attempt = async {
            let state = self.state.load_full();
            let (caller, unlocked) = state.admit(bearer)?;
            self.inspect(
                &caller,
                state.manifest.operation(call.operation),
                [call.arguments],
                unlocked,
            )?;
            let granted = Granted::find(&caller, &state.manifest, call.operation)?;
            let draft = Draft::new(granted, call.arguments, &state.manifest)?;
            let _memory = self.gate.let_keep(&draft, &state.manifest.listen)?;
            match call.idempotency_key {
                None => self.decide(draft, call, &state.manifest, unlocked).await,
                Some(key) => Box::pin(self.once(key, draft, call, &state.manifest, unlocked)).await,
            }
        };
        attempt.await.map_err(|failure| self.account(bearer, Some(call.operation), failure))
    }

    async fn decide(
        &self,
        draft: Box<Draft<'_>>,
        call: Call<'_>,
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Answered, Failure> {
        match self.rule(draft, None, unlocked)? {
            Ruling::Allowed(allowed) => {
                self.perform(allowed, manifest, unlocked).await.map(Answered::Done)
            }
            Ruling::Ask(draft, rules) => Ok(Answered::Held(
                Box::pin(self.hold(&draft, &rules, call, manifest, unlocked)).await?,
            )),
        }
    }

    async fn perform(
        &self,
        allowed: Allowed<'_>,
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Filtered, Failure> {
        let (caller, operation) = (allowed.draft().caller(), allowed.draft().operation());
        let is_untrusted = allowed.draft().is_untrusted() && !caller.is_daemon();
        let (recorded, open) = self.clear(allowed, manifest, unlocked).await?;
        let due = operation.guard.latency.map(|latency| Instant::now() + latency);
        let Outcome { report, result, deposits, memory: _memory } =
            unlocked.custody.send(recorded).await;
        let stored = self.store(deposits, caller).await;
        let mut result = result.and_then(|filtered| filtered.provided(stored));
        if is_untrusted {
            result = Box::pin(self.judge(caller, open.operation, result, manifest, unlocked)).await;
        }
        if let Some(due) = due {
            unlocked.custody.wait_until(due).await;
        }
        if is_untrusted {
            result = Box::pin(self.taint_if_cleared(caller, operation, result)).await;
        }
        self.conclude(open, &report, result).await
    }

    fn rule<'a>(
        &self,
        draft: Box<Draft<'a>>,
        approval: Option<Approval>,
        unlocked: &Unlocked,
    ) -> Result<Ruling<'a>, Refusal> {
        let agent_state = unlocked.runtime.agent_states.of(draft.caller());
        gate::rule(draft, agent_state, approval)
    }

    /// All that stands between an allowed request and the API.
    async fn clear<'a>(
        &'a self,
        allowed: Allowed<'a>,
        manifest: &Manifest,
        Unlocked { custody, runtime }: &'a Unlocked,
    ) -> Result<(Recorded<Permit<'a>>, Open<'a>), Refusal> {
        let (caller, operation) = (allowed.draft().caller(), allowed.draft().operation());
        let (secrets, is_untrusted) =
            (custody.fingerprints(operation)?, allowed.draft().is_untrusted());
        let limited_size = gate::is_limited(allowed.draft()).then(|| {
            size_of_record(&Event::Call(&allowed.draft().facts(custody.digests(), &secrets)))
                + SHORT_RECORD
        });
        if limited_size.is_some() {
            self.draw(caller, Uncounted::UnsentCalls, 0)?;
        }
        let (permit, mut call_guard) =
            self.gate.admit(allowed, &runtime.budgets, &manifest.listen).await?;
        if is_untrusted {
            self.taint(caller, operation, runtime).await?;
        }
        let (recorded, receipt) =
            self.audit.record_call(permit, custody.digests(), &secrets).await?;
        call_guard.set_spent(true);
        Ok((recorded, Open { caller, operation, limited_size, receipt, call_guard }))
    }

    async fn conclude<T>(
        &self,
        open: Open<'_>,
        report: &Report,
        result: Result<T, Refusal>,
    ) -> Result<T, Failure> {
        let Open { caller, operation, limited_size, receipt, mut call_guard } = open;
        // As the agent is told it, or its budget would show what the answer hides.
        let is_spent =
            operation.hides_failures() || result.as_ref().err().is_none_or(|failure| failure.sent);
        call_guard.set_spent(is_spent);
        match limited_size {
            _ if is_spent => self.gate.allowances.earn(&caller.agent().name),
            Some(bytes) => drop(self.draw(caller, Uncounted::UnsentCalls, bytes)),
            None => {}
        }
        self.metrics.count_call(&operation.name, report.status, receipt.elapsed());
        receipt.conclude(report, result.as_ref().err()).await;
        result.map_err(|failure| Failure::Recorded(self.counted(operation.told(failure))))
    }
}
