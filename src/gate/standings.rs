//! What the daemon has learnt of each agent: taint, trust, and suspension for its conduct.
//!
//! The operator clears a taint or a suspension by counting up a number in the vault, so that works
//! with no daemon. Each is stored here with the number that was current when it came about.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::saved::Saved;
use crate::identity::{Agent, Caller};
use crate::manifest::Burst;
use crate::model::{AgentName, ChildId};
use crate::store::{Durability, Kind, Store, StoreError};

const DECAY_PER_IDLE_DAY: f64 = 0.99;
/// An approval closes this share of the way to full trust.
const GAIN: f64 = 0.1;

pub struct Standings {
    store: Arc<Store>,
    all: Mutex<foldhash::HashMap<Key, Entry>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Standing {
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

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    tainted_in: Option<u32>,
    flagged_in: Option<u32>,
    suspended_in: Option<u32>,
    trust: f64,
    /// To within an hour.
    last_active: Timestamp,
}

impl Standings {
    pub fn load(store: Arc<Store>) -> Result<Self, StoreError> {
        let rows = store.all::<(Key, Record)>(Kind::Standing)?.into_iter();
        let all =
            rows.map(|(_, (key, record))| (key, Entry { record, ..Entry::default() })).collect();
        Ok(Self { store, all: Mutex::new(all) })
    }

    /// For a call, which ends the agent's idleness.
    pub fn of(&self, caller: &Caller) -> Standing {
        let agent = caller.agent();
        let (all, key) = (&mut *self.all.lock(), Key::of(agent, None));
        let task = caller.task().and_then(|task| all.get(&Key::of(agent, Some(task))));
        let [tainted, flagged] = [Mark::Tainted, Mark::Flagged]
            .map(|mark| task.is_some_and(|task| task.record.has(mark, agent)));
        let Some(entry) = all.get_mut(&key) else {
            return Standing { tainted, flagged, ..Standing::default() };
        };
        let now = Timestamp::now();
        if entry.record.trust > 0.0
            && now.duration_since(entry.record.last_active) > SignedDuration::from_hours(1)
        {
            entry.record.change_trust(now, |trust| trust);
            self.save(&key, entry, Durability::Crash);
        }
        let own = entry.record.standing(agent, now);
        Standing { tainted: tainted || own.tainted, flagged: flagged || own.flagged, ..own }
    }

    pub fn is_suspended(&self, agent: &Agent) -> bool {
        self.all
            .lock()
            .get(&Key::of(agent, None))
            .is_some_and(|entry| entry.record.is_suspended(agent))
    }

    /// For the operator. A launcher counts as tainted or flagged if any of its children is.
    pub fn report(&self, agent: &Agent) -> Standing {
        let all = self.all.lock();
        let own = all
            .get(&Key::of(agent, None))
            .map(|entry| entry.record.standing(agent, Timestamp::now()));
        let tasks = all.iter().filter(|(key, _)| **key == Key::of(agent, key.task));
        let [tainted, flagged] = [Mark::Tainted, Mark::Flagged].map(|mark| {
            agent.launcher && tasks.clone().any(|(_, entry)| entry.record.has(mark, agent))
        });
        let own = own.unwrap_or_default();
        Standing {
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
        (entry.saved.clone(), is_news)
    }

    pub fn suspend(&self, agent: &Agent) {
        self.change(agent, Durability::PowerLoss, |record| {
            record.suspended_in = Some(agent.resumptions)
        });
    }

    pub fn approved(&self, agent: &Agent) {
        self.change(agent, Durability::Crash, |record| {
            record.change_trust(Timestamp::now(), |trust| trust + (1.0 - trust) * GAIN)
        });
    }

    /// Returns whether this denial completes a burst.
    pub fn denied(&self, agent: &Agent, by: Denier, burst: Option<Burst>) -> bool {
        let (all, key, now) = (&mut *self.all.lock(), Key::of(agent, None), Instant::now());
        let entry = all.entry(key.clone()).or_default();
        if entry.record.trust > 0.0 {
            let kept = if matches!(by, Denier::Operator) { 0.5 } else { 0.9 };
            entry.record.change_trust(Timestamp::now(), |trust| {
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
        let rows: Vec<_> =
            gone.map(|(key, _)| self.store.delete(Kind::Standing, &self.id(&key))).collect();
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
        let row =
            self.store.put(Kind::Standing, &self.id(key), Timestamp::MAX, &(key, &entry.record));
        entry.saved = Saved::of(&self.store, vec![row], durability);
    }

    fn id(&self, key: &Key) -> [u8; 16] {
        self.store.name(serde_json::json!(key).to_string().as_bytes())
    }
}

impl Key {
    fn of(agent: &Agent, task: Option<ChildId>) -> Self {
        Self { agent: agent.name.clone(), added: agent.added, task }
    }
}

impl Record {
    fn standing(&self, agent: &Agent, now: Timestamp) -> Standing {
        Standing {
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
