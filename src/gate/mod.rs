//! The last word on whether a well-formed call may go ahead now.

use parking_lot::Mutex;

use crate::audit::{Auditable, CallFacts, Digest, Digests};
use crate::manifest::Listen;
use crate::model::{AgentName, Code, Refusal, SecretName};
use crate::request::Draft;

pub struct Gate {
    in_flight: Mutex<InFlight>,
    /// How many calls the process has descriptors for, whatever the manifest allows.
    room: usize,
}

#[derive(Default)]
struct InFlight {
    total: usize,
    by_agent: foldhash::HashMap<AgentName, usize>,
}

/// Leave to send one request, once. It counts as a call in flight until it is dropped.
pub struct Permit<'a> {
    draft: Draft<'a>,
    gate: &'a Gate,
}

impl Gate {
    pub fn new(room: usize) -> Self {
        Self { in_flight: Mutex::default(), room }
    }

    pub fn admit<'a>(&'a self, draft: Draft<'a>, limits: &Listen) -> Result<Permit<'a>, Refusal> {
        let in_flight = &mut *self.in_flight.lock();
        let own = in_flight.by_agent.entry(draft.caller().agent().name.clone()).or_default();
        if *own >= limits.max_calls_per_agent.min(self.room.div_ceil(2)) {
            return Err(Code::BrokerBusy.because(format!(
                "you have {own} calls in flight, which is the limit; try again when one has ended"
            )));
        }
        if in_flight.total >= limits.max_calls.min(self.room) {
            return Err(Code::BrokerBusy.because("too many calls are in flight; try again shortly"));
        }
        *own += 1;
        in_flight.total += 1;
        Ok(Permit { draft, gate: self })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.lock().total
    }
}

impl<'a> Permit<'a> {
    pub fn draft(&self) -> &Draft<'a> {
        &self.draft
    }
}

impl Auditable for Permit<'_> {
    fn facts<'a>(
        &'a self,
        digests: &Digests,
        secrets: &'a [(&'a SecretName, Digest)],
    ) -> CallFacts<'a> {
        self.draft.facts(digests, secrets)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let in_flight = &mut *self.gate.in_flight.lock();
        in_flight.total -= 1;
        if let Some(own) = in_flight.by_agent.get_mut(&self.draft.caller().agent().name) {
            *own -= 1;
        }
    }
}
