//! No record, no call: the proof that custody asks for before it sends anything.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{AuditError, CallFacts, Digest, Digests, Event, Log};
use crate::model::{Code, Refusal, Report, RequestId, SecretName, Usage};

/// A call that can describe itself for the log.
pub trait Auditable {
    fn facts<'a>(
        &'a self,
        digests: &Digests,
        secrets: &'a [(&'a SecretName, Digest)],
    ) -> CallFacts<'a>;
}

/// A call whose record has reached the operating system.
pub struct Recorded<T>(T);

/// The duty to record how a call ended. If it is dropped, the log says so.
pub struct Receipt<'a> {
    /// `None` once the outcome is in.
    log: Option<&'a Log>,
    id: RequestId,
    started: Instant,
}

impl<T> Recorded<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl Log {
    pub async fn record_call<T: Auditable>(
        &self,
        call: T,
        digests: &Digests,
        secrets: &[(&SecretName, Digest)],
    ) -> Result<(Recorded<T>, Receipt<'_>), Refusal> {
        let (id, written) = {
            let facts = call.facts(digests, secrets);
            (facts.who.context.id, self.record(&Event::Call(&facts)))
        };
        written.await?;
        self.open_calls.fetch_add(1, Ordering::Relaxed);
        Ok((Recorded(call), Receipt { log: Some(self), id, started: Instant::now() }))
    }
}

impl<'l> Receipt<'l> {
    /// Records what came from the API, and the failure, if there was one.
    ///
    /// The call has happened by now, so its result stands even if this cannot be written. Returns
    /// how long it took.
    pub async fn conclude(
        mut self,
        report: &Report,
        usage: Option<&Usage>,
        failure: Option<&Refusal>,
    ) -> Duration {
        let elapsed = self.started.elapsed();
        if let Some(log) = self.close() {
            let written = log.record(&self.outcome(elapsed, report, usage, failure));
            let _ = written.await;
        }
        elapsed
    }

    /// The log, if the outcome has yet to be written to it.
    fn close(&mut self) -> Option<&'l Log> {
        self.log.take().inspect(|log| _ = log.open_calls.fetch_sub(1, Ordering::Relaxed))
    }

    fn outcome<'a>(
        &self,
        elapsed: Duration,
        report: &'a Report,
        usage: Option<&'a Usage>,
        failure: Option<&'a Refusal>,
    ) -> Event<'a> {
        Event::Outcome {
            id: self.id,
            ms: elapsed.as_millis() as u64,
            status: report.status,
            error: failure.map(|refusal| refusal.code),
            message: failure.map(|refusal| &*refusal.message).or(report.failure.as_deref()),
            sent: failure.is_none_or(|refusal| refusal.sent),
            changes: report.changes,
            usage,
        }
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        if let Some(log) = self.close() {
            let abandoned = Code::OperationFailed.because("the call was abandoned before it ended");
            let _ = log.write(&self.outcome(
                self.started.elapsed(),
                &Report::default(),
                None,
                Some(&Refusal { sent: true, ..abandoned }),
            ));
        }
    }
}

impl From<AuditError> for Refusal {
    fn from(_: AuditError) -> Self {
        Code::AuditUnavailable.because(
            "the call was not made, because the audit log cannot be written; tell the operator",
        )
    }
}
