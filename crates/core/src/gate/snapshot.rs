//! The part of the state that a backup carries: taint, suspensions and spending.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::agent_states::{self, Counters, StoredAgentState};
use super::ledger::{Ledger, Slice};
use super::lineage::Lineage;
use crate::model::AgentName;
use crate::store::{Kind, Recovery, Store, StoreError};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    agent_states: Vec<StoredAgentState>,
    limits: Lineage,
    spending: Vec<Slice>,
    recovery: Option<Recovery>,
}

impl Snapshot {
    /// This blocks.
    pub fn of(store: &Store) -> Result<Self, StoreError> {
        let ledger = Ledger::load(store)?;
        Ok(Self {
            agent_states: store.all(Kind::AgentState)?,
            spending: ledger.slices().collect(),
            limits: ledger.lineage,
            recovery: store.recovery(),
        })
    }

    /// For a host that has none of the idempotency keys, which no backup carries.
    pub fn lose_keys(&mut self, at: Timestamp) {
        let limits_are_spent = self.recovery.is_some_and(|earlier| earlier.limits_are_spent);
        self.recovery = Some(Recovery { at, limits_are_spent, keys_are_lost: true });
    }

    /// Adds it to what the store has, and lowers nothing. `counters` are the agents' as they were
    /// restored. Doing it twice changes nothing more. This blocks.
    pub fn merge_into(
        &self,
        store: &Store,
        counters: &BTreeMap<AgentName, Counters>,
    ) -> Result<(), StoreError> {
        let mut ledger = Ledger::load(store)?;
        ledger.lineage.merge(&self.limits);
        ledger.raise_to(self.spending.iter().cloned());
        let mut writes = ledger.rows(store, |_| true);
        writes.push(ledger.lineage_row(store));
        writes.extend(agent_states::restored(store, &self.agent_states, counters)?);
        let is_later = |theirs: &Recovery| store.recovery().is_none_or(|own| own.at < theirs.at);
        if let Some(recovery) = self.recovery.filter(is_later) {
            store.set_recovery(recovery);
            writes.push(recovery.row(store));
        }
        store.commit_now(&writes)
    }
}
