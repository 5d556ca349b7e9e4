//! What the audit log and the metrics are told, within each agent's allowance. No agent can fill
//! the disk, or push history out of the log, with acts that no limit counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use crate::audit::{Auditable, Digest, Digests, Event, Log, Receipt, Source, Throttle};
use crate::gate::{self, Allowances, CallGuard, Uncounted};
use crate::identity::Caller;
use crate::manifest::Operation;
use crate::metrics::Metrics;
use crate::model::{AgentName, Code, Peer, Refusal, Report, RequestContext, SecretName};
use crate::request::Draft;

/// About what the chain adds to a record, and about how long a short record is with that.
const CHAIN_BYTES: usize = 130;
const SHORT_RECORD: usize = 350;

pub(super) struct Recorder {
    pub audit: Arc<Log>,
    pub metrics: Metrics,
    throttle: Throttle,
    allowances: Allowances,
    /// The size of each, from the manifest.
    allowance: AtomicUsize,
}

/// A refusal that has been through the audit log. A door can answer with no other kind.
pub struct Refused(pub(super) Refusal);

pub(super) enum Failure {
    /// Nothing was sent, and the log has yet to hear of it.
    Unrecorded(Refusal),
    /// The log has it as a call's outcome.
    Recorded(Refused),
}

/// A call that is on the record, and has yet to be concluded.
pub(super) struct OpenCall<'r> {
    recorder: &'r Recorder,
    agent: AgentName,
    operation: Arc<Operation>,
    /// If a limit counts the call, about how many bytes its records take.
    limited_size: Option<usize>,
    receipt: Receipt<'r>,
    guard: CallGuard<'r>,
}

impl Recorder {
    pub fn new(audit: Arc<Log>) -> Self {
        let (metrics, throttle, allowances, allowance) = Default::default();
        Self { audit, metrics, throttle, allowances, allowance }
    }

    pub fn set_allowance(&self, bytes: usize) {
        self.allowance.store(bytes, Ordering::Relaxed);
    }

    /// For what takes effect even if the log cannot be written.
    pub fn note(&self, event: &Event) {
        let _ = self.audit.write(event);
    }

    /// For an act that changes nothing. In a flood, the log gets only a count of them.
    pub fn record_query(&self, caller: &Caller, event: &Event) -> Result<(), Refusal> {
        let agent = &caller.agent().name;
        let has_room = || self.draw(agent, Uncounted::Queries, size_of_record(event)).is_ok();
        if self.throttle.admit_if(Source::Agent(agent.clone()), Instant::now(), has_room) {
            self.audit.write(event)?;
        }
        Ok(())
    }

    /// For an act that must not happen without its record.
    pub fn record_action(&self, caller: &Caller, event: &Event) -> Result<(), Refusal> {
        self.draw(&caller.agent().name, Uncounted::Actions, size_of_record(event))?;
        Ok(self.audit.write(event)?)
    }

    /// For an act whose short record another module writes.
    pub fn allow_action(&self, caller: &Caller) -> Result<(), Refusal> {
        self.draw(&caller.agent().name, Uncounted::Actions, SHORT_RECORD)
    }

    /// Each secret has an allowance of its own, so that no flood can hide an alarm.
    pub fn raise(&self, alarm: &Event) {
        let Event::Alarm { agent, cause, secret, .. } = alarm else { return };
        if self.throttle.admit(Source::Alarm(agent.cloned(), secret.cloned()), Instant::now()) {
            let (agent, secret) =
                (agent.map(|name| name.as_str()), secret.map(|name| name.as_str()));
            tracing::warn!(agent, secret, "alarm: {}", cause.describe());
            self.note(alarm);
        }
    }

    /// For a request from no known agent.
    pub fn refuse_stranger(&self, context: &RequestContext, refusal: Refusal) -> Refused {
        let is_operator = matches!(context.peer, Peer::Admin { .. });
        let source = if is_operator { Source::OperatorSocket } else { Source::Stranger };
        if self.throttle.admit(source, Instant::now()) {
            let (agent, child, operation, approval, rule, parameter) = Default::default();
            self.note(&Event::Refused {
                context,
                agent,
                child,
                operation,
                approval,
                dry_run: false,
                error: refusal.code,
                rule,
                parameter,
                details: &Default::default(),
            });
        }
        self.counted(refusal)
    }

    /// For a refusal that the log has already.
    pub fn counted(&self, refusal: Refusal) -> Refused {
        self.metrics.count_refusal(refusal.code);
        Refused(refusal)
    }

    /// A call that is never sent uses no limit, so it draws on an allowance. Returns how much it
    /// would draw, if a limit counts it.
    pub fn check_room(
        &self,
        draft: &Draft,
        digests: &Digests,
        secrets: &[(&SecretName, Digest)],
    ) -> Result<Option<usize>, Refusal> {
        if !gate::is_limited(draft) {
            return Ok(None);
        }
        self.draw(&draft.caller().agent().name, Uncounted::UnsentCalls, 0)?;
        Ok(Some(size_of_record(&Event::Call(&draft.facts(digests, secrets))) + SHORT_RECORD))
    }

    pub fn open<'r>(
        &'r self,
        caller: &Caller,
        operation: &Arc<Operation>,
        limited_size: Option<usize>,
        receipt: Receipt<'r>,
        mut guard: CallGuard<'r>,
    ) -> OpenCall<'r> {
        guard.set_spent(true);
        let (agent, operation) = (caller.agent().name.clone(), operation.clone());
        OpenCall { recorder: self, agent, operation, limited_size, receipt, guard }
    }

    /// Records how much was left out, once a minute and at the end.
    pub fn tend(&self, is_last: bool) {
        for (source, count) in self.throttle.turn((!is_last).then(Instant::now)) {
            let what =
                if let Source::Alarm(..) = source { "alarms" } else { "refusals and dry runs" };
            tracing::warn!("{count} {what} in one minute were too many to record one by one");
            let agent = match &source {
                Source::Agent(agent) | Source::Alarm(Some(agent), _) => Some(agent),
                _ => None,
            };
            self.note(&Event::Suppressed { agent, count });
        }
    }

    /// Takes `bytes` from an allowance, unless it is used up.
    fn draw(&self, agent: &AgentName, kind: Uncounted, bytes: usize) -> Result<(), Refusal> {
        let size = self.allowance.load(Ordering::Relaxed);
        self.allowances.take(agent, kind, bytes, size, Instant::now()).map_err(|wait| Refusal {
            retry_after: u32::try_from(wait.as_secs() + 1).ok(),
            ..Code::LimitExceeded.because(
                "you have used up your share of the audit log for now; the operator can raise `allowance` under [audit]",
            )
        })
    }
}

impl OpenCall<'_> {
    pub async fn conclude<T>(
        self,
        report: &Report,
        result: Result<T, Refusal>,
    ) -> Result<T, Failure> {
        let Self { recorder, agent, operation, limited_size, receipt, mut guard } = self;
        // As the agent is told it, or its budget would show what the answer hides.
        let is_spent =
            operation.hides_failures() || result.as_ref().err().is_none_or(|failure| failure.sent);
        guard.set_spent(is_spent);
        match limited_size {
            _ if is_spent => recorder.allowances.earn(&agent),
            Some(bytes) => drop(recorder.draw(&agent, Uncounted::UnsentCalls, bytes)),
            None => {}
        }
        let usage = guard.settle(report.usage.as_deref().filter(|_| !operation.hides_failures()));
        usage.iter().for_each(|usage| recorder.metrics.count_usage(&operation.name, usage));
        let elapsed = receipt.conclude(report, usage.as_ref(), result.as_ref().err()).await;
        recorder.metrics.count_call(&operation.name, report.status, elapsed);
        result.map_err(|failure| Failure::Recorded(recorder.counted(operation.told(failure))))
    }
}

impl Refused {
    pub fn refusal(&self) -> &Refusal {
        &self.0
    }
}

impl Failure {
    pub fn refusal(&self) -> &Refusal {
        match self {
            Self::Unrecorded(refusal) | Self::Recorded(Refused(refusal)) => refusal,
        }
    }
}

impl<T: Into<Refusal>> From<T> for Failure {
    fn from(refusal: T) -> Self {
        Self::Unrecorded(refusal.into())
    }
}

fn size_of_record(event: &Event) -> usize {
    serde_json::to_vec(event).map_or(0, |record| record.len()) + CHAIN_BYTES
}
