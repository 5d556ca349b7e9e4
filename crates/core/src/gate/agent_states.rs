//! What the daemon has learnt of each agent: taint, trust, and suspension for its conduct.
//!
//! The operator clears a taint or a suspension by counting up a number in the vault, so that works
//! with no daemon. Each is stored here with the number that was current when it came about.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::saved::Saved;
use crate::clock::Certainty;
use crate::identity::{Agent, Caller};
use crate::manifest::Burst;
use crate::model::{AgentName, ChildId};
use crate::store::{Durability, Kind, Sealer, Store, StoreError, Write};

const DECAY_PER_IDLE_DAY: f64 = 0.99;
/// An approval closes this share of the way to full trust.
const GAIN: f64 = 0.1;

pub struct AgentStates {
    store: Arc<Store>,
    all: Mutex<foldhash::HashMap<Key, Entry>>,
    marks: Notify,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct AgentState {
    pub tainted: bool,
    pub flagged: bool,
    pub trust: f64,
    pub suspended: bool,
}

/// What an agent has read. It stays until the operator clears it.
#[derive(Clone, Copy)]
pub enum Mark {
    /// Data from an `untrusted` operation.
    Tainted,
    /// Such data, with signs of injection.
    Flagged,
}

/// Who denied a call, and so how much of its trust the agent keeps.
#[derive(Clone, Copy)]
pub enum Denier {
    Policy,
    Operator,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    agent: AgentName,
    /// A new agent of an old name begins afresh.
    added: Option<Timestamp>,
    /// For the taint of one child of a launcher, with all below it.
    task: Option<ChildId>,
}

#[derive(Default)]
struct Entry {
    record: Record,
    saved: Saved,
    denials: VecDeque<Instant>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    tainted_in: Option<u32>,
    flagged_in: Option<u32>,
    suspended_in: Option<u32>,
    trust: f64,
    /// To within an hour.
    last_active: Timestamp,
}

/// One row.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredAgentState(Key, Record);

/// An agent's `clearances` and `resumptions`.
pub type Counters = (u32, u32);

impl AgentStates {
    pub fn load(store: Arc<Store>) -> Result<Self, StoreError> {
        let rows = store.all::<(Key, Record)>(Kind::AgentState)?.into_iter();
        let all =
            rows.map(|(_, (key, record))| (key, Entry { record, ..Entry::default() })).collect();
        Ok(Self { store, all: Mutex::new(all), marks: Notify::new() })
    }

    /// The row for an agent of which nothing is known any more. It may have read anything.
    pub fn assume_worst(sealer: &Sealer, agent: &Agent, is_suspended: bool) -> Write {
        let (marked_in, suspended_in) =
            (Some(agent.clearances), is_suspended.then_some(agent.resumptions));
        let record = Record {
            tainted_in: marked_in,
            flagged_in: marked_in,
            suspended_in,
            ..Record::default()
        };
        Key::of(agent, None).row(sealer, &record)
    }

    /// Erases what the operator has cleared, so that it stays so if an older vault is restored.
    pub fn erase_cleared(&self, agents: &BTreeMap<AgentName, Arc<Agent>>) {
        for (key, entry) in self.all.lock().iter_mut() {
            let agent = agents.get(&key.agent).filter(|agent| agent.added == key.added);
            let (Some(agent), record) = (agent, &mut entry.record) else { continue };
            let erased = [
                record.tainted_in.take_if(|number| *number < agent.clearances),
                record.flagged_in.take_if(|number| *number < agent.clearances),
                record.suspended_in.take_if(|number| *number < agent.resumptions),
            ];
            if erased.iter().any(Option::is_some) {
                self.save(key, entry, Durability::Crash);
            }
        }
    }

    /// For a call, which ends the agent's idleness.
    pub fn of(&self, caller: &Caller) -> AgentState {
        let agent = caller.agent();
        let (all, key) = (&mut *self.all.lock(), Key::of(agent, None));
        let task = caller.task().and_then(|task| all.get(&Key::of(agent, Some(task))));
        let [tainted, flagged] = [Mark::Tainted, Mark::Flagged]
            .map(|mark| task.is_some_and(|task| task.record.has(mark, agent)));
        let Some(entry) = all.get_mut(&key) else {
            return AgentState { tainted, flagged, ..AgentState::default() };
        };
        let now = self.store.now();
        let last_active = entry.record.last_active;
        if entry.record.trust > 0.0
            && now.duration_since(last_active).abs() > SignedDuration::from_hours(1)
            && self.store.clock().doubt(last_active, Certainty::Likely).is_zero()
        {
            entry.record.change_trust(now, |trust| trust);
            self.save(&key, entry, Durability::Crash);
        }
        let own = entry.record.agent_state(agent, now);
        AgentState { tainted: tainted || own.tainted, flagged: flagged || own.flagged, ..own }
    }

    pub fn is_suspended(&self, agent: &Agent) -> bool {
        self.all
            .lock()
            .get(&Key::of(agent, None))
            .is_some_and(|entry| entry.record.is_suspended(agent))
    }

    /// For the operator. A launcher counts as tainted or flagged if any of its children is.
    pub fn report(&self, agent: &Agent) -> AgentState {
        let all = self.all.lock();
        let own = all
            .get(&Key::of(agent, None))
            .map(|entry| entry.record.agent_state(agent, self.store.now()));
        let tasks = all.iter().filter(|(key, _)| **key == Key::of(agent, key.task));
        let [tainted, flagged] = [Mark::Tainted, Mark::Flagged].map(|mark| {
            agent.launcher && tasks.clone().any(|(_, entry)| entry.record.has(mark, agent))
        });
        let own = own.unwrap_or_default();
        AgentState {
            tainted: tainted || own.tainted,
            flagged: flagged || own.flagged,
            suspended: own.suspended || agent.suspended,
            ..own
        }
    }

    /// Holds at once. Also says whether it is news.
    pub fn mark(&self, caller: &Caller, mark: Mark) -> (Saved, bool) {
        let (all, agent) = (&mut *self.all.lock(), caller.agent());
        let key = Key::of(agent, caller.task());
        let entry = all.entry(key.clone()).or_default();
        let is_news = !entry.record.has(mark, agent);
        if is_news || entry.saved.has_failed() {
            match mark {
                Mark::Tainted => entry.record.tainted_in = Some(agent.clearances),
                Mark::Flagged => entry.record.flagged_in = Some(agent.clearances),
            }
            self.save(&key, entry, Durability::PowerLoss);
        }
        if is_news {
            self.marks.notify_waiters();
        }
        (entry.saved.clone(), is_news)
    }

    /// Returns when any agent has become tainted or flagged.
    pub fn next_mark(&self) -> Notified<'_> {
        self.marks.notified()
    }

    pub fn suspend(&self, agent: &Agent) {
        self.change(agent, Durability::PowerLoss, |record| {
            record.suspended_in = Some(agent.resumptions)
        });
    }

    pub fn approved(&self, agent: &Agent) {
        self.change(agent, Durability::Crash, |record| {
            record.change_trust(self.store.now(), |trust| trust + (1.0 - trust) * GAIN)
        });
    }

    /// Returns whether this denial completes a burst.
    pub fn denied(&self, agent: &Agent, by: Denier, burst: Option<Burst>) -> bool {
        let (all, key, now) = (&mut *self.all.lock(), Key::of(agent, None), Instant::now());
        let entry = all.entry(key.clone()).or_default();
        if entry.record.trust > 0.0 {
            let kept = if matches!(by, Denier::Operator) { 0.5 } else { 0.9 };
            entry.record.change_trust(self.store.now(), |trust| {
                Some(trust * kept).filter(|trust| *trust > 0.001).unwrap_or(0.0)
            });
            self.save(&key, entry, Durability::Crash);
        }
        let Some(Burst { denials, within }) = burst else { return false };
        while entry.denials.pop_front_if(|earlier| now - *earlier > within).is_some() {}
        entry.denials.push_back(now);
        entry.denials.len() >= denials && !std::mem::take(&mut entry.denials).is_empty()
    }

    /// Forgets the taint of each launcher's child that is no more.
    pub fn tend(&self, is_alive: impl Fn(ChildId) -> bool) {
        let all = &mut *self.all.lock();
        let gone = all.extract_if(|key, _| key.task.is_some_and(|task| !is_alive(task)));
        let rows: Vec<_> = gone
            .map(|(key, _)| self.store.delete(Kind::AgentState, &key.id(&self.store)))
            .collect();
        if !rows.is_empty() {
            drop(self.store.commit(rows, Durability::Crash));
        }
    }

    fn change(&self, agent: &Agent, durability: Durability, change: impl FnOnce(&mut Record)) {
        let (all, key) = (&mut *self.all.lock(), Key::of(agent, None));
        let entry = all.entry(key.clone()).or_default();
        change(&mut entry.record);
        self.save(&key, entry, durability);
    }

    fn save(&self, key: &Key, entry: &mut Entry, durability: Durability) {
        entry.saved = Saved::of(&self.store, vec![key.row(&self.store, &entry.record)], durability);
    }
}

/// The rows after a restore: all that the store or the backup has marked, under the numbers of the
/// restored vault. So the restore clears nothing, and the next `untaint` or `resume` does.
pub(super) fn restored(
    store: &Store,
    backup: &[StoredAgentState],
    counters: &BTreeMap<AgentName, Counters>,
) -> Result<Vec<Write>, StoreError> {
    let rows = store.all::<(Key, Record)>(Kind::AgentState)?.into_iter();
    let mut all: foldhash::HashMap<_, _> = rows.map(|(_, row)| row).collect();
    for StoredAgentState(key, theirs) in backup {
        let own = all.entry(key.clone()).or_insert_with(|| theirs.clone());
        own.tainted_in = own.tainted_in.or(theirs.tainted_in);
        own.flagged_in = own.flagged_in.or(theirs.flagged_in);
        own.suspended_in = own.suspended_in.or(theirs.suspended_in);
    }
    let renumber = |(key, mut record): (Key, Record)| {
        let (clearances, resumptions) = *counters.get(&key.agent)?;
        record.tainted_in = record.tainted_in.and(Some(clearances));
        record.flagged_in = record.flagged_in.and(Some(clearances));
        record.suspended_in = record.suspended_in.and(Some(resumptions));
        Some(key.row(store, &record))
    };
    Ok(all.into_iter().filter_map(renumber).collect())
}

impl Key {
    fn id(&self, sealer: &Sealer) -> [u8; 16] {
        sealer.name(serde_json::json!(self).to_string().as_bytes())
    }

    fn row(&self, sealer: &Sealer, record: &Record) -> Write {
        sealer.put(Kind::AgentState, &self.id(sealer), Timestamp::MAX, &(self, record))
    }

    fn of(agent: &Agent, task: Option<ChildId>) -> Self {
        Self { agent: agent.name.clone(), added: agent.added, task }
    }
}

impl Record {
    fn agent_state(&self, agent: &Agent, now: Timestamp) -> AgentState {
        AgentState {
            tainted: self.has(Mark::Tainted, agent),
            flagged: self.has(Mark::Flagged, agent),
            trust: self.trust_at(now),
            suspended: self.is_suspended(agent),
        }
    }

    fn is_suspended(&self, agent: &Agent) -> bool {
        self.suspended_in.is_some_and(|number| number >= agent.resumptions)
    }

    fn has(&self, mark: Mark, agent: &Agent) -> bool {
        let marked_in = match mark {
            Mark::Tainted => self.tainted_in,
            Mark::Flagged => self.flagged_in,
        };
        marked_in.is_some_and(|number| number >= agent.clearances)
    }

    fn trust_at(&self, now: Timestamp) -> f64 {
        let idle_days = now.duration_since(self.last_active).as_hours().max(0) / 24;
        self.trust * DECAY_PER_IDLE_DAY.powi(idle_days as i32)
    }

    fn change_trust(&mut self, now: Timestamp, change: impl FnOnce(f64) -> f64) {
        (self.trust, self.last_active) = (change(self.trust_at(now)), now);
    }
}

#[cfg(test)]
mod tests {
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
