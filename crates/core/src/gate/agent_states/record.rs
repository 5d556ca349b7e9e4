//! What is stored of one agent, or of one of a launcher's tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::identity::Agent;
use crate::model::{AgentName, ChildId};
use crate::store::{Kind, Sealer, Store, StoreError, Write};

const DECAY_PER_IDLE_DAY: f64 = 0.99;

/// What an agent has read. It stays until the operator clears it.
#[derive(Clone, Copy)]
pub enum Mark<'a> {
    /// Data from this `untrusted` operation.
    Tainted(&'a str),
    /// Such data, with signs of injection.
    Flagged,
    /// `private` data of this group of services.
    Private(&'a str),
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub agent: AgentName,
    /// A new agent of an old name begins afresh.
    pub added: Option<Timestamp>,
    /// For the taint of one child of a launcher, with all below it.
    pub task: Option<ChildId>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub tainted_in: Option<u32>,
    /// The operation that did it.
    #[serde(default)]
    pub tainted_by: Option<Arc<str>>,
    pub flagged_in: Option<u32>,
    /// By the group.
    #[serde(default)]
    pub private_in: BTreeMap<Arc<str>, u32>,
    pub suspended_in: Option<u32>,
    pub trust: f64,
    /// To within an hour.
    pub last_active: Timestamp,
}

/// One row.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredAgentState(Key, Record);

/// An agent's `clearances` and `resumptions`.
pub type Counters = (u32, u32);

/// The rows after a restore: all that the store or the backup has marked, under the numbers of the
/// restored vault. So the restore clears nothing, and the next `untaint` or `resume` does.
pub fn restored(
    store: &Store,
    backup: &[StoredAgentState],
    counters: &BTreeMap<AgentName, Counters>,
) -> Result<Vec<Write>, StoreError> {
    let mut all = foldhash::HashMap::<Key, Record>::from_iter(store.all(Kind::AgentState)?);
    for StoredAgentState(key, theirs) in backup {
        all.entry(key.clone()).or_insert_with(|| theirs.clone()).merge(theirs.clone());
    }
    let renumber = |(key, mut record): (Key, Record)| {
        let (clearances, resumptions) = *counters.get(&key.agent)?;
        record.tainted_in = record.tainted_in.and(Some(clearances));
        record.flagged_in = record.flagged_in.and(Some(clearances));
        record.private_in.values_mut().for_each(|number| *number = clearances);
        record.suspended_in = record.suspended_in.and(Some(resumptions));
        Some(key.row(store, &record))
    };
    Ok(all.into_iter().filter_map(renumber).collect())
}

impl Key {
    pub fn id(&self, sealer: &Sealer) -> [u8; 16] {
        sealer.name(serde_json::json!(self).to_string().as_bytes())
    }

    pub fn row(&self, sealer: &Sealer, record: &Record) -> Write {
        sealer.put(Kind::AgentState, &self.id(sealer), Timestamp::MAX, &(self, record))
    }

    pub fn is_of(&self, agent: &Agent) -> bool {
        self.agent == agent.name && self.added == agent.added
    }

    pub fn of(agent: &Agent, task: Option<ChildId>) -> Self {
        Self { agent: agent.name.clone(), added: agent.added, task }
    }
}

impl Record {
    pub fn is_suspended(&self, agent: &Agent) -> bool {
        self.suspended_in.is_some_and(|number| number >= agent.resumptions)
    }

    pub fn has(&self, mark: Mark, agent: &Agent) -> bool {
        let marked_in = match mark {
            Mark::Tainted(_) => self.tainted_in,
            Mark::Flagged => self.flagged_in,
            Mark::Private(group) => self.private_in.get(group).copied(),
        };
        marked_in.is_some_and(|number| number >= agent.clearances)
    }

    /// A call that began before an `untaint` lowers no number.
    pub fn add(&mut self, mark: Mark, agent: &Agent) {
        let number = agent.clearances;
        match mark {
            _ if self.has(mark, agent) => {}
            Mark::Tainted(by) => {
                (self.tainted_in, self.tainted_by) = (Some(number), Some(by.into()))
            }
            Mark::Flagged => self.flagged_in = Some(number),
            Mark::Private(group) => _ = self.private_in.insert(group.into(), number),
        }
    }

    /// Keeps the marks of both.
    pub fn merge(&mut self, other: Self) {
        if other.tainted_in > self.tainted_in || self.tainted_by.is_none() {
            self.tainted_by = other.tainted_by;
        }
        self.tainted_in = self.tainted_in.max(other.tainted_in);
        self.flagged_in = self.flagged_in.max(other.flagged_in);
        self.suspended_in = self.suspended_in.max(other.suspended_in);
        for (group, number) in other.private_in {
            let own = self.private_in.entry(group).or_default();
            *own = number.max(*own);
        }
    }

    /// Returns whether there was anything that the operator has cleared.
    pub fn erase_cleared(&mut self, agent: &Agent) -> bool {
        let erased = [
            self.tainted_in.take_if(|number| *number < agent.clearances),
            self.flagged_in.take_if(|number| *number < agent.clearances),
            self.suspended_in.take_if(|number| *number < agent.resumptions),
        ];
        let private = self.private_in.extract_if(.., |_, number| *number < agent.clearances);
        private.count() > 0 || erased.iter().any(Option::is_some)
    }

    pub fn trust_at(&self, now: Timestamp) -> f64 {
        let idle_days = now.duration_since(self.last_active).as_hours().max(0) / 24;
        self.trust * DECAY_PER_IDLE_DAY.powi(idle_days as i32)
    }

    pub fn change_trust(&mut self, now: Timestamp, change: impl FnOnce(f64) -> f64) {
        (self.trust, self.last_active) = (change(self.trust_at(now)), now);
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn trust_decays_for_each_whole_idle_day_and_not_for_busy_ones() {
        let hour = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
        let mut record = Record { trust: 1.0, last_active: hour(0), ..Record::default() };
        assert_eq!(
            [-48, 23, 24, 49].map(|hours| record.trust_at(hour(hours))),
            [1.0, 1.0, 0.99, 0.99 * 0.99]
        );
        (1..10).for_each(|shift| record.change_trust(hour(shift * 20), |trust| trust));
        assert_eq!(record.trust_at(hour(200)), 1.0);
    }
}
