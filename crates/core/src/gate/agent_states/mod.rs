//! What the daemon has learnt of each agent: what it has read and knows, trust, and suspension for
//! its conduct.
//!
//! The operator clears a taint or a suspension by counting up a number in the vault, so that works
//! with no daemon. Each is stored here with the number that was current when it came about.

mod known;
mod record;
mod written;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use jiff::SignedDuration;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

pub use known::{Known, MOST_KNOWN};
pub use record::{Counters, Mark};
pub(super) use record::{StoredAgentState, restored};

use super::saved::Saved;
use crate::clock::Certainty;
use crate::identity::{Agent, Caller, HOME_TASK};
use crate::manifest::Burst;
use crate::model::{AgentName, ChildId};
use crate::store::{Durability, Kind, Sealer, Store, StoreError, Write};
use known::KnownRows;
use record::{Key, Record};
use written::Written;

/// An approval closes this share of the way to full trust.
const GAIN: f64 = 0.1;
/// It stands for private data of any group, once the records of what was read are lost.
pub const ANY_GROUP: &str = "*";

pub struct AgentStates {
    store: Arc<Store>,
    all: Mutex<foldhash::HashMap<Key, Entry>>,
    written: Written,
    marks: Notify,
}

/// What the rules know of a caller, at one moment.
#[derive(Clone, Default)]
pub struct AgentState {
    pub tainted: bool,
    pub flagged: bool,
    pub trust: f64,
    pub suspended: bool,
    /// The operation that tainted it, if that is on record.
    pub tainted_by: Option<Arc<str>>,
    /// The groups of services whose private data it has read.
    pub private: Vec<Arc<str>>,
    pub known: Known,
    /// How many more of the values that it writes can be remembered, if it is tainted.
    pub room_to_write: usize,
}

/// Who denied a call, and so how much of its trust the agent keeps.
#[derive(Clone, Copy)]
pub enum Denier {
    Policy,
    Operator,
}

#[derive(Default)]
struct Entry {
    record: Record,
    saved: Saved,
    known: KnownRows,
    denials: VecDeque<Instant>,
}

impl AgentStates {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, all: Mutex::default(), written: Written::default(), marks: Notify::new() }
    }

    /// Takes in a stored row. Each host finds out for itself when one is to be forgotten.
    pub fn absorb(&self, write: &Write) -> Result<(), StoreError> {
        let store = &self.store;
        match write.kind {
            Kind::AgentState => {
                let Some((key, record)) = store.read::<(Key, Record)>(write)? else {
                    return Ok(());
                };
                let all = &mut *self.all.lock();
                let entry = all.entry(key.clone()).or_default();
                let own = std::mem::replace(&mut entry.record, record);
                // Our write is about to take this one's place, and neither's marks may be lost.
                if entry.saved.is_outstanding() {
                    entry.record.trust = entry.record.trust.min(own.trust);
                    entry.record.merge(own);
                    self.save(&key, entry, Durability::PowerLoss);
                }
                self.marks.notify_waiters();
            }
            Kind::Known => {
                let Some((key, learnt_in, digests)) = store.read(write)? else { return Ok(()) };
                let all = &mut *self.all.lock();
                all.entry(key).or_default().known.absorb(&write.id, learnt_in, digests, store);
            }
            _ => self.written.absorb(write, store)?,
        }
        Ok(())
    }

    /// The row for an agent of which nothing is known any more. It may have read anything.
    pub fn assume_worst(sealer: &Sealer, agent: &Agent, is_suspended: bool) -> Write {
        let record = Record {
            tainted_in: Some(agent.clearances),
            flagged_in: Some(agent.clearances),
            private_in: [(ANY_GROUP.into(), agent.clearances)].into(),
            suspended_in: is_suspended.then_some(agent.resumptions),
            ..Record::default()
        };
        Key::of(agent, None).row(sealer, &record)
    }

    /// Erases what the operator has cleared, so that it stays so if an older vault is restored.
    pub fn erase_cleared(&self, agents: &BTreeMap<AgentName, Arc<Agent>>) {
        for (key, entry) in self.all.lock().iter_mut() {
            let agent = agents.get(&key.agent).filter(|agent| agent.added == key.added);
            let Some(agent) = agent else { continue };
            if entry.record.erase_cleared(agent) {
                self.save(key, entry, Durability::Crash);
            }
            entry.known.end_unless_of(agent, &self.store);
        }
    }

    /// For a call, which ends the agent's idleness.
    pub fn of(&self, caller: &Caller) -> AgentState {
        let (agent, mut state) = (caller.agent(), AgentState::default());
        let (mut all, key) = (self.all.lock(), Key::of(agent, None));
        if let Some(entry) = all.get_mut(&key) {
            let (now, last_active) = (self.store.now(), entry.record.last_active);
            if entry.record.trust > 0.0
                && now.duration_since(last_active).abs() > SignedDuration::from_hours(1)
                && self.store.clock().doubt(last_active, Certainty::Likely).is_zero()
            {
                entry.record.change_trust(now, |trust| trust);
                self.save(&key, entry, Durability::Crash);
            }
            state.trust = entry.record.trust_at(now);
            state.add(entry, agent);
        }
        let task = caller.task().and_then(|task| all.get(&Key::of(agent, Some(task))));
        task.inspect(|entry| state.add(entry, agent));
        drop(all);
        if state.tainted {
            state.room_to_write = self.written.room(&agent.name);
        }
        state
    }

    pub fn is_suspended(&self, agent: &Agent) -> bool {
        self.all
            .lock()
            .get(&Key::of(agent, None))
            .is_some_and(|entry| entry.record.is_suspended(agent))
    }

    /// For the operator. A launcher counts as tainted or flagged if any of its children is.
    pub fn report(&self, agent: &Agent) -> AgentState {
        let mut state = AgentState { suspended: agent.suspended, ..AgentState::default() };
        for (key, entry) in self.all.lock().iter().filter(|it| it.0.is_of(agent)) {
            match key.task {
                None => state.trust = entry.record.trust_at(self.store.now()),
                Some(_) if agent.launcher => {}
                Some(_) => continue,
            }
            state.add(entry, agent);
        }
        state
    }

    /// Holds at once. Also says whether it is news.
    pub fn mark(&self, caller: &Caller, mark: Mark) -> (Saved, bool) {
        let (all, agent) = (&mut *self.all.lock(), caller.agent());
        let key = Key::of(agent, caller.task());
        let entry = all.entry(key.clone()).or_default();
        let is_news = !entry.record.has(mark, agent);
        if is_news || entry.saved.has_failed() {
            entry.record.add(mark, agent);
            self.save(&key, entry, Durability::PowerLoss);
        }
        if is_news {
            self.marks.notify_waiters();
        }
        (entry.saved.clone(), is_news)
    }

    /// Makes values known to an agent, or to one of a launcher's tasks, as far as there is room.
    pub fn learn<'v>(
        &self,
        agent: &Agent,
        task: Option<ChildId>,
        values: impl IntoIterator<Item = &'v str>,
    ) -> Saved {
        let digests = Known::digests(&self.store, values);
        let (all, key) = (&mut *self.all.lock(), Key::of(agent, task));
        let new = all.entry(key.clone()).or_default().known.lacking(agent, digests);
        if new.is_empty() {
            return Saved::default();
        }
        let own = all.iter().filter(|(key, _)| key.is_of(agent));
        let used = own.map(|(_, entry)| entry.known.len()).sum();
        all.entry(key.clone()).or_default().known.add((&key, agent), new, used, &self.store)
    }

    /// For what a tainted agent writes, before that leaves. The values come folded.
    pub fn note_written(&self, agent: &Agent, values: &[String]) -> Saved {
        self.written.add(&agent.name, values, &self.store)
    }

    /// Returns once this has all that other hosts had stored when it was called.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        self.store.refresh().await
    }

    /// By any tainted agent.
    pub fn was_written(&self, value: &str) -> bool {
        self.written.has(value, &self.store)
    }

    pub fn has_written(&self) -> bool {
        !self.written.is_empty()
    }

    /// Returns when any agent has got a mark that it lacked.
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

    /// Forgets each launcher's task that is no more, and what was written long ago.
    pub fn tend(&self, is_alive: impl Fn(ChildId) -> bool) {
        self.written.tend(self.store.clock().earliest());
        let (all, mut rows) = (&mut *self.all.lock(), Vec::new());
        let is_gone = |task| task != HOME_TASK && !is_alive(task);
        for (key, mut entry) in all.extract_if(|key, _| key.task.is_some_and(is_gone)) {
            rows.push(self.store.delete(Kind::AgentState, &key.id(&self.store)));
            entry.known.end(&self.store);
        }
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

impl AgentState {
    /// Whether it has a mark that `earlier` lacks.
    pub fn has_read_since(&self, earlier: &Self) -> bool {
        self.tainted && !earlier.tainted
            || self.flagged && !earlier.flagged
            || self.private.iter().any(|group| !earlier.private.contains(group))
    }

    /// A task's entry comes after its agent's.
    fn add(&mut self, Entry { record, known, .. }: &Entry, agent: &Agent) {
        if record.has(Mark::Tainted(""), agent) {
            (self.tainted, self.tainted_by) = (true, record.tainted_by.clone());
        }
        self.flagged |= record.has(Mark::Flagged, agent);
        self.suspended |= record.is_suspended(agent);
        let private = record.private_in.keys().filter(|it| record.has(Mark::Private(it), agent));
        self.private.extend(private.cloned());
        self.known = known.of(agent);
    }
}
