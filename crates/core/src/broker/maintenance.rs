//! What the daemon and the operator use. No door needs these but to report status.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::recorder::Recorder;
use super::state::{State, Unlocked};
use super::{Broker, Deposits, child_tokens};
use crate::audit::Log;
use crate::gate::Gate;
use crate::identity::Bearer;
use crate::manifest::{Listen, Manifest};
use crate::model::Refusal;

impl Broker {
    pub fn new(state: State, gate: Gate, audit: Arc<Log>) -> Self {
        let broker = Self {
            state: ArcSwap::from_pointee(state),
            retired: Default::default(),
            scheduler: Default::default(),
            gate,
            recorder: Recorder::new(audit),
            deposits: Default::default(),
            notices: Default::default(),
            watchers: Default::default(),
            decided: Default::default(),
            stopping: Default::default(),
            stopping_since: Default::default(),
            streams: Default::default(),
            cluster_news: Default::default(),
            handovers: Default::default(),
        };
        broker.wire(&broker.state.load());
        broker
    }

    fn wire(&self, state: &State) {
        self.recorder.set_allowance(state.manifest.retention.allowance);
        state.unlocked.iter().for_each(|unlocked| unlocked.custody.ring_with(&self.deposits.bell));
        state.cluster().inspect(|it| it.ring_with(&[&self.deposits.bell, &self.cluster_news]));
    }

    /// Takes effect from the next call.
    pub fn publish(&self, mut state: State) {
        if let (Some(new), Some(old)) = (&mut state.unlocked, &self.state.load().unlocked) {
            new.custody.take_over_connections(&old.custody);
        }
        self.wire(&state);
        let replaced = Some(self.manifest()).filter(|old| !Arc::ptr_eq(old, &state.manifest));
        self.state.store(Arc::new(state));
        self.retired.lock().extend(replaced);
        self.free_retired();
    }

    /// Frees the manifests that no call uses any more. This blocks.
    pub fn free_retired(&self) {
        self.retired.lock().retain(|manifest| Arc::strong_count(manifest) > 1);
    }

    pub fn deposits(&self) -> &Deposits {
        &self.deposits
    }

    /// Looks at the settings under `[listen]`, which is quicker than to take the manifest.
    pub fn listen<T>(&self, look: impl FnOnce(&Listen) -> T) -> T {
        look(&self.state.load().manifest.listen)
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.state.load().manifest.clone()
    }

    /// It differs whenever the bearer's operations may have changed.
    pub fn edition(&self, bearer: &Bearer) -> u64 {
        let state = self.state.load();
        let temporary = state
            .tokens
            .identify(bearer)
            .map_or(0, |caller| caller.agent().running_grants(state.tokens.clock()).count());
        state.edition.wrapping_add(temporary as u64)
    }

    pub fn agent_name(&self, bearer: &Bearer) -> Option<String> {
        Some(self.state.load().tokens.identify(bearer).ok()?.agent().name.to_string())
    }

    pub fn is_unlocked(&self) -> bool {
        self.state.load().unlocked.is_some()
    }

    pub fn in_flight(&self) -> usize {
        self.gate.in_flight()
    }

    /// Winds up whatever would keep a connection open without end.
    pub fn begin_to_stop(&self) {
        self.stopping_since.get_or_init(Instant::now);
        self.stopping.cancel();
        self.streams.close();
    }

    /// Returns once the passthrough calls from before [`Self::begin_to_stop`] have ended.
    pub async fn finish_streams(&self) {
        self.streams.wait().await;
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
            runtime.approvals.tend();
            runtime.receipts.tend(runtime.store.clock().earliest());
            runtime.branches.tend();
            runtime.budgets.tend();
            runtime.agent_states.tend(|task| runtime.children.get(task).is_some());
            self.tend_approvals(&state, runtime);
            state.cluster().inspect(|_| self.cluster_news.notify_one());
            if !self.stopping.is_cancelled() {
                child_tokens::tend(runtime, &self.recorder);
            }
        }
        self.scheduler.tend();
        self.watchers.tend();
        self.recorder.tend(is_last);
    }
}
