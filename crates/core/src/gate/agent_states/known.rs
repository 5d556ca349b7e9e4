//! The values that one task knows, as keyed digests. They end with its taint.

use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;

use super::record::Key;
use crate::gate::saved::Saved;
use crate::identity::Agent;
use crate::model::Id;
use crate::store::{Durability, Kind, Sealer, Store};
use crate::sys;

/// For each task, and for all of a launcher's together. The excess is unknown.
pub const MOST_KNOWN: usize = 10_000;
const MOST_FOR_AGENT: usize = 200_000;
const LONGEST_VALUE: usize = 2048;
const PURPOSE: &str = "known";

type Digest = Id<16>;

/// As they were at one moment.
#[derive(Clone, Default)]
pub enum Known {
    #[default]
    Nothing,
    These(Arc<Set>),
    /// For `selftest`.
    Everything,
}

#[derive(Clone)]
pub struct Set {
    sealer: Sealer,
    digests: HashSet<Digest>,
}

/// The same, with what keeps them in the store.
#[derive(Default)]
pub struct KnownRows {
    set: Option<Arc<Set>>,
    /// The agent's `clearances` when they were learnt.
    learnt_in: u32,
    ids: HashSet<Vec<u8>>,
}

impl Known {
    pub fn has(&self, value: &str) -> bool {
        match self {
            Self::These(set) if value.len() <= LONGEST_VALUE => {
                set.digests.contains(&set.sealer.digest(PURPOSE, value))
            }
            other => matches!(other, Self::Everything),
        }
    }

    pub(super) fn digests<'v>(
        sealer: &Sealer,
        all: impl IntoIterator<Item = &'v str>,
    ) -> Vec<Digest> {
        let kept = all.into_iter().filter(|value| (1..=LONGEST_VALUE).contains(&value.len()));
        kept.map(|value| sealer.digest(PURPOSE, value)).collect()
    }
}

impl KnownRows {
    /// Takes in a stored row.
    pub fn absorb(&mut self, id: &[u8], learnt_in: u32, digests: Vec<Digest>, store: &Store) {
        if learnt_in < self.learnt_in {
            return store.discard([store.delete(Kind::Known, id)]);
        }
        self.move_to(learnt_in, store);
        self.extend(store, digests);
        self.ids.insert(id.to_owned());
    }

    pub fn of(&self, agent: &Agent) -> Known {
        self.current(agent).cloned().map_or(Known::Nothing, Known::These)
    }

    pub fn len(&self) -> usize {
        self.set.as_ref().map_or(0, |set| set.digests.len())
    }

    /// Those that it does not have, each once. A call that began before an `untaint` adds none.
    pub fn lacking(&self, agent: &Agent, mut digests: Vec<Digest>) -> Vec<Digest> {
        let (own, mut seen) = (self.current(agent), HashSet::default());
        let is_stale = self.len() > 0 && agent.clearances < self.learnt_in;
        let has = |digest: &Digest| own.is_some_and(|set| set.digests.contains(digest));
        digests.retain(|digest| !is_stale && !has(digest) && seen.insert(*digest));
        digests
    }

    /// `used` is how many the agent has in all its tasks.
    pub fn add(
        &mut self,
        (key, agent): (&Key, &Agent),
        mut digests: Vec<Digest>,
        used: usize,
        store: &Store,
    ) -> Saved {
        self.move_to(agent.clearances, store);
        digests.truncate(
            MOST_KNOWN.saturating_sub(self.len()).min(MOST_FOR_AGENT.saturating_sub(used)),
        );
        if digests.is_empty() {
            return Saved::default();
        }
        let id = sys::random::<16>().to_vec();
        let row = store.put(Kind::Known, &id, Timestamp::MAX, &(key, self.learnt_in, &digests));
        self.extend(store, digests);
        self.ids.insert(id);
        Saved::of(store, vec![row], Durability::Crash)
    }

    /// After an `untaint`, or a restore that has brought another number back.
    pub fn end_unless_of(&mut self, agent: &Agent, store: &Store) {
        self.move_to(agent.clearances, store);
    }

    pub fn end(&mut self, store: &Store) {
        self.set = None;
        store.discard(self.ids.drain().map(|id| store.delete(Kind::Known, &id)));
    }

    fn current(&self, agent: &Agent) -> Option<&Arc<Set>> {
        self.set.as_ref().filter(|_| self.learnt_in == agent.clearances)
    }

    fn extend(&mut self, sealer: &Sealer, digests: Vec<Digest>) {
        let empty = || Arc::new(Set { sealer: sealer.clone(), digests: HashSet::default() });
        Arc::make_mut(self.set.get_or_insert_with(empty)).digests.extend(digests);
    }

    fn move_to(&mut self, clearances: u32, store: &Store) {
        if std::mem::replace(&mut self.learnt_in, clearances) != clearances {
            self.end(store);
        }
    }
}
