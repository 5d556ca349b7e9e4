//! The values that tainted agents have written, as keyed digests. No answer can vouch for one.
//!
//! They outlast the writer's taint, as its record in the API does, and count for every reader.

use std::collections::btree_map::{BTreeMap, Entry};

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::gate::saved::Saved;
use crate::model::{AgentName, Id};
use crate::store::{Durability, Kind, Store, StoreError, Write};
use crate::sys;

/// A value counts for at least so long after it was last written.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);
/// And for up to so much longer, so that one which is written often is seldom stored again.
const LEEWAY: SignedDuration = SignedDuration::from_hours(10 * 24);
/// For each agent. To drop the oldest would let a flood hide one, so its writes are held instead.
const MOST_WRITTEN: usize = 200_000;
const PURPOSE: &str = "written";

#[derive(Default)]
pub struct Written(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// Each with when it expires.
    digests: HashMap<Id<16>, Timestamp>,
    counts: HashMap<AgentName, usize>,
    /// By when they expire, and their rows' ids.
    batches: BTreeMap<(Timestamp, Vec<u8>), Batch>,
    latest: Saved,
}

/// What was new in one call.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    agent: AgentName,
    expires: Timestamp,
    digests: Vec<Id<16>>,
}

impl Written {
    pub fn absorb(&self, write: &Write, store: &Store) -> Result<(), StoreError> {
        store
            .read(write)
            .map(|batch| batch.into_iter().for_each(|it| self.0.lock().push(&write.id, it)))
    }

    pub fn room(&self, agent: &AgentName) -> usize {
        MOST_WRITTEN.saturating_sub(self.0.lock().counts.get(agent).copied().unwrap_or(0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().digests.is_empty()
    }

    pub fn has(&self, value: &str, store: &Store) -> bool {
        let digest = store.digest(PURPOSE, value);
        self.0.lock().digests.contains_key(&digest)
    }

    pub fn add(&self, agent: &AgentName, values: &[String], store: &Store) -> Saved {
        let all = values.iter().take(self.room(agent)).map(|value| store.digest(PURPOSE, value));
        let (all, mut inner) = (HashSet::from_iter(all), self.0.lock());
        // After a failed write, what is in memory may not be on the disk.
        let due = store.now() + KEPT_FOR;
        let is_new = |digest: &Id<16>| {
            inner.latest.has_failed() || inner.digests.get(digest).is_none_or(|end| *end < due)
        };
        let digests = Vec::from_iter(all.into_iter().filter(is_new));
        if !digests.is_empty() {
            let batch = Batch { agent: agent.clone(), expires: due + LEEWAY, digests };
            let row = store.put(Kind::Written, &sys::random::<16>(), batch.expires, &batch);
            inner.push(&row.id, batch);
            inner.latest = Saved::of(store, vec![row], Durability::Crash);
        }
        inner.latest.clone()
    }

    pub fn tend(&self, earliest: Timestamp) {
        let Inner { digests, counts, batches, .. } = &mut *self.0.lock();
        for (_, batch) in batches.extract_if(..(earliest, Vec::new()), |_, _| true) {
            counts.entry(batch.agent).and_modify(|count| *count -= batch.digests.len());
            for digest in &batch.digests {
                if digests.get(digest).is_some_and(|end| *end <= batch.expires) {
                    digests.remove(digest);
                }
            }
        }
    }
}

impl Inner {
    fn push(&mut self, id: &[u8], batch: Batch) {
        if let Entry::Vacant(place) = self.batches.entry((batch.expires, id.to_owned())) {
            for digest in &batch.digests {
                let end = self.digests.entry(*digest).or_insert(batch.expires);
                *end = batch.expires.max(*end);
            }
            *self.counts.entry(batch.agent.clone()).or_default() += batch.digests.len();
            place.insert(batch);
        }
    }
}
