//! Opening `state.db`, backing it up, and recovering from its loss.

use std::sync::Arc;

use super::reply::{Health, Recovered};
use super::{Open, OperatorError, Release, Reply, replaced_suffix};
use crate::audit::{self, Action, Event, History};
use crate::broker::RuntimeState;
use crate::custody::vault::CarriedState;
use crate::gate::{AgentStates, Snapshot};
use crate::model::RequestContext;
use crate::store::{Loss, Recovery, Sealer, Store, StoreError};
use crate::sys::Layout;

impl Open {
    /// Reads the state, if nothing of it is lost, and moves in what a restored backup has brought.
    pub fn load_state(&mut self, layout: &Layout) -> Result<Arc<RuntimeState>, OperatorError> {
        let (content, audit) = (self.vault.content().clone(), self.audit.clone());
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
            Err(OperatorError::Store(StoreError::Lost(_))) => {
                self.reopen_or_replace(layout, context)?
            }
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
        if let OperatorError::Store(StoreError::Lost(cause)) = error {
            let _ = self.audit.write(&Event::StateLost { cause: *cause });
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
        let (runtime, recovered) = match self.load_state(layout) {
            Err(OperatorError::Store(StoreError::Lost(loss))) => {
                let recovered = self.replace_state(layout, loss, context)?;
                (self.load_state(layout)?, Some(recovered))
            }
            runtime => (runtime?, None),
        };
        match &mut self.runtime {
            Some(serving) => *serving = runtime,
            None => runtime.store.close(audit)?,
        }
        Ok(recovered)
    }

    /// Assumes the worst. Only a log that is whole can show that an agent was not suspended.
    fn replace_state(
        &self,
        layout: &Layout,
        loss: Loss,
        context: &RequestContext,
    ) -> Result<Recovered, OperatorError> {
        let (content, history) = (self.vault.content(), History::read(layout)?);
        let (floor, written) = (self.vault.header().audit, self.audit.written());
        let is_log_whole = history.is_complete
            && audit::verify(layout, &content.audit_key, floor, Some(written), None).is_ok();
        let names = content.agents.keys().cloned();
        let suspended: Vec<_> =
            names.filter(|name| !is_log_whole || history.suspended.contains(name)).collect();
        self.record(context, &Action::StateRecover { suspended: suspended.clone() })?;

        let recovery =
            Recovery { at: self.clock().now(), limits_are_spent: true, keys_are_lost: true };
        let rows = |sealer: &Sealer| {
            let agents = content.agents.values();
            let agent_states = agents.map(|agent| {
                AgentStates::assume_worst(sealer, agent, suspended.contains(&agent.name))
            });
            agent_states.chain([recovery.row(sealer)]).collect()
        };
        let logged = (history.generation, self.audit.written().seq);
        let kept = Store::replace(layout, &content.audit_key, logged, &replaced_suffix(), rows)?;
        Ok(Recovered { cause: loss.to_string(), suspended, kept })
    }

    /// Lends `work` the daemon's store, or one opened for it alone.
    fn with_store<T>(
        &mut self,
        layout: &Layout,
        work: impl FnOnce(&Store) -> Result<T, StoreError>,
    ) -> Result<T, OperatorError> {
        if let Some(runtime) = &self.runtime {
            return Ok(work(&runtime.store)?);
        }
        let runtime = self.load_state(layout)?;
        let result = work(&runtime.store)?;
        runtime.store.close(self.audit.written().seq)?;
        Ok(result)
    }
}
