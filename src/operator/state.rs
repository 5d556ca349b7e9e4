//! Opening the state, backing it up, and recovering from its loss.

use std::path::PathBuf;
use std::sync::Arc;

use super::reply::{Health, Recovered};
use super::{Open, OperatorError, Release, Reply, replaced_suffix};
use crate::audit::{self, Action, Event, History};
use crate::broker::RuntimeState;
use crate::custody::vault::{CarriedState, Content};
use crate::gate::{AgentStates, Snapshot};
use crate::model::RequestContext;
use crate::store::{Loss, Recovery, Sealer, Store, StoreError, Write};
use crate::sys::Layout;

impl Open {
    /// Reads the state, if nothing of it is lost, and moves in what a restored backup has brought.
    /// A cluster's state comes later, since its database may be away.
    pub fn load_state(&mut self, layout: &Layout) -> Result<Arc<RuntimeState>, OperatorError> {
        let (content, audit) = (self.vault.content().clone(), self.audit.clone());
        self.vault.reconnect();
        self.session.renewals.share_with(self.vault.cluster().cloned());
        if let Some(cluster) = self.vault.cluster() {
            Store::remove(layout)?;
            return Ok(RuntimeState::open(Store::shared(cluster.clone(), &content.audit_key))?);
        }
        let logged_after = |seq| audit.generation_after(layout, seq);
        let store = Store::open(layout, &content.audit_key, self.clock().clone(), logged_after)?;
        audit.follow_state(store.generation());
        if let Some(carried) = &content.state {
            carried.snapshot.merge_into(&store, &carried.counters)?;
        }
        if content.state.is_some() || !self.vault.header().vouches_for_state() {
            self.drop_carried_state()?;
        }
        let runtime = RuntimeState::open(store)?;
        runtime.agent_states.erase_cleared(&content.agents);
        Ok(runtime)
    }

    /// Flushes the state, and lets go of its file.
    pub fn close_state(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        runtime.budgets.tend();
        let is_whole = runtime.store.check().is_ok();
        if let (Err(error), true) = (runtime.store.close(self.audit.written().seq), is_whole) {
            tracing::error!("{error}");
        }
    }

    /// If the state is lost, the secrets are still saved, and a restore finds the state lost.
    pub fn backup(
        &mut self,
        layout: &Layout,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        self.record(context, &Action::Backup)?;
        let (snapshot, state_error) = match self.with_store(layout, Snapshot::of) {
            Ok(snapshot) => (snapshot, None),
            Err(error @ OperatorError::Store(_)) => (Snapshot::default(), Some(error.to_string())),
            Err(error) => return Err(error),
        };
        let state = CarriedState { snapshot, is_lost: state_error.is_some(), ..Default::default() };
        let file = String::from_utf8_lossy(&self.vault.export(state)).into_owned();
        Ok(Reply::Backup { file, state_error })
    }

    pub fn examine(&mut self, layout: &Layout) -> Reply {
        let state_error = self.check_state(layout).err().map(|error| error.to_string());
        Reply::Health(Health { state_error, clock: self.clock().disagreement() })
    }

    /// Replaces the state if it is lost. Also lifts what this or an earlier recovery has assumed.
    pub fn recover_state(
        &mut self,
        layout: &Layout,
        release: Release,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let recovered = match self.check_state(layout) {
            Ok(()) => None,
            Err(error) if error.loss().is_some() => self.reopen_or_replace(layout, context)?,
            Err(error) => return Err(error),
        };
        let Release { refill_limits, forget_keys } = release;
        if refill_limits || forget_keys {
            self.record(context, &Action::StateRelease { refill_limits, forget_keys })?;
            self.with_store(layout, |store| {
                let Some(mut recovery) = store.recovery() else { return Ok(()) };
                recovery.limits_are_spent &= !refill_limits;
                recovery.keys_are_lost &= !forget_keys;
                store.set_recovery(recovery);
                store.commit_now(&[recovery.row(store)])
            })?;
        }
        Ok(Reply::Recovered(recovered))
    }

    pub fn record_loss(&self, error: &OperatorError) {
        if let Some(cause) = error.loss() {
            let _ = self.audit.write(&Event::StateLost { cause });
        }
    }

    fn check_state(&mut self, layout: &Layout) -> Result<(), OperatorError> {
        let audit = self.audit.written().seq;
        self.with_store(layout, |store| store.maintain(audit))
    }

    /// The right files may have been put back since the daemon noticed the loss.
    fn reopen_or_replace(
        &mut self,
        layout: &Layout,
        context: &RequestContext,
    ) -> Result<Option<Recovered>, OperatorError> {
        let audit = self.audit.written().seq;
        self.runtime.iter().for_each(|runtime| drop(runtime.store.close(audit)));
        let (runtime, recovered) = match self.load_newest_state(layout) {
            Err(error) if let Some(loss) = error.loss() => {
                let recovered = self.replace_state(layout, loss, context)?;
                (self.load_newest_state(layout)?, Some(recovered))
            }
            runtime => (runtime?, None),
        };
        match &mut self.runtime {
            Some(serving) => *serving = runtime,
            None => runtime.store.close(audit)?,
        }
        Ok(recovered)
    }

    /// Assumes the worst. Only a log that is whole can show that an agent was not suspended, and a
    /// cluster has more logs than this one.
    fn replace_state(
        &mut self,
        layout: &Layout,
        loss: Loss,
        context: &RequestContext,
    ) -> Result<Recovered, OperatorError> {
        let (content, history) = (self.vault.content().clone(), History::read(layout)?);
        let (floor, written) = (self.vault.header().audit, self.audit.written());
        let is_log_whole = history.is_complete
            && content.membership.is_none()
            && audit::verify(layout, &content.audit_key, floor, Some(written), None).is_ok();
        let names = content.agents.keys().cloned();
        let suspended: Vec<_> =
            names.filter(|name| !is_log_whole || history.suspended.contains(name)).collect();
        self.record(context, &Action::StateRecover { suspended: suspended.clone() })?;

        let (sealer, clock) = (Sealer::new(&content.audit_key), self.clock().clone());
        let rows = |content: &Content| -> Vec<Write> {
            let recovery =
                Recovery { at: clock.now(), limits_are_spent: true, keys_are_lost: true };
            let agent_states = content.agents.values().map(|agent| {
                let is_suspended = !is_log_whole || suspended.contains(&agent.name);
                AgentStates::assume_worst(&sealer, agent, is_suspended)
            });
            agent_states.chain([recovery.row(&sealer)]).collect()
        };
        let (kept, has_undone_changes) = match content.membership {
            Some(_) => (Vec::new(), self.vault.replace_cluster(rows)?),
            None => (self.replace_file(layout, &history, &rows(&content))?, false),
        };
        Ok(Recovered { cause: loss.to_string(), suspended, kept, has_undone_changes })
    }

    /// Begins a `state.db` with these rows. Returns where the earlier files are now.
    pub fn replace_file(
        &self,
        layout: &Layout,
        history: &History,
        rows: &[Write],
    ) -> Result<Vec<PathBuf>, OperatorError> {
        let logged = (history.generation, self.audit.written().seq);
        Ok(Store::replace(
            layout,
            &self.vault.content().audit_key,
            logged,
            &replaced_suffix(),
            rows,
        )?)
    }

    pub fn load_newest_state(
        &mut self,
        layout: &Layout,
    ) -> Result<Arc<RuntimeState>, OperatorError> {
        let runtime = self.load_state(layout)?;
        self.catch_up().map(|()| runtime)
    }

    /// Lends `work` the daemon's store, or one opened for it alone.
    pub fn with_store<T>(
        &mut self,
        layout: &Layout,
        work: impl FnOnce(&Store) -> Result<T, StoreError>,
    ) -> Result<T, OperatorError> {
        if let Some(runtime) = self.runtime.clone() {
            self.catch_up()?;
            return Ok(work(&runtime.store)?);
        }
        let runtime = self.load_newest_state(layout)?;
        let result = work(&runtime.store)?;
        runtime.store.close(self.audit.written().seq)?;
        Ok(result)
    }
}
