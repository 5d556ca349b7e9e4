//! What the daemon and the operator use. No door needs these but to report status.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;

use super::{Broker, State, Unlocked};
use crate::audit::{Event, Log, Source};
use crate::gate::Gate;
use crate::identity::Bearer;
use crate::manifest::Manifest;
use crate::model::Refusal;

impl Broker {
    pub fn new(state: State, gate: Gate, audit: Arc<Log>) -> Self {
        let broker = Self {
            state: ArcSwap::from_pointee(state),
            gate,
            audit,
            refusals: Default::default(),
            metrics: Default::default(),
            inbox: Default::default(),
            notices: Default::default(),
            decided: Default::default(),
            reading: Default::default(),
            tainted: Default::default(),
            stopping: Default::default(),
        };
        broker.wire(&broker.state.load());
        broker
    }

    fn wire(&self, state: &State) {
        state.unlocked.iter().for_each(|unlocked| unlocked.custody.ring_with(&self.inbox.bell));
    }

    /// Takes effect from the next call.
    pub fn publish(&self, state: State) {
        self.wire(&state);
        self.state.store(Arc::new(state));
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.state.load().manifest.clone()
    }

    /// It differs whenever the bearer's operations may have changed.
    pub fn edition(&self, bearer: &Bearer) -> u64 {
        let state = self.state.load();
        let loans = state
            .tokens
            .identify(bearer)
            .map_or(0, |caller| caller.agent().running_grants(state.tokens.clock()).count());
        state.edition.wrapping_add(loans as u64)
    }

    pub fn is_unlocked(&self) -> bool {
        self.state.load().unlocked.is_some()
    }

    pub fn in_flight(&self) -> usize {
        self.gate.in_flight()
    }

    /// Winds up whatever would keep a connection open without end.
    pub fn begin_to_stop(&self) {
        self.stopping.cancel();
    }

    /// A refresh can outlive its call, and to stop in the midst of one would lose the login.
    pub async fn finish_renewals(&self) {
        if let Some(Unlocked { custody, .. }) = &self.state.load_full().unlocked {
            custody.finish_renewals().await;
        }
    }

    /// Sends audit records to the collector.
    pub async fn mirror(&self, records: bytes::Bytes) -> Result<http::StatusCode, Refusal> {
        let state = self.state.load_full();
        state.unlocked.as_ref().ok_or_else(Refusal::locked)?.custody.mirror(records).await
    }

    /// Housekeeping, for about once a second and once more at the end.
    pub fn tend(&self, is_last: bool) {
        let state = self.state.load();
        if let Some(Unlocked { runtime, custody }) = &state.unlocked {
            if is_last {
                // The audit mirror still sends after this.
                custody.close_renewals();
            }
            custody.sweep();
            runtime.replays.tend();
            runtime.receipts.tend(runtime.store.clock().earliest());
            runtime.budgets.tend();
            runtime.agent_states.tend(|task| runtime.children.get(task).is_some());
            self.tend_approvals(&state, runtime);
            if !self.stopping.is_cancelled() {
                self.tend_children(runtime);
            }
        }
        for (source, count) in self.refusals.turn((!is_last).then(Instant::now)) {
            tracing::warn!(
                "{count} refusals and dry runs in one minute were too many to record one by one"
            );
            let agent = if let Source::Agent(agent) | Source::Alarm(Some(agent), _) = &source {
                Some(agent)
            } else {
                None
            };
            let _ = self.audit.write(&Event::Suppressed { agent, count });
        }
    }
}
