//! What waits for a host's next round with the database. No I/O.

use std::collections::BTreeMap;

use tokio::sync::{mpsc, oneshot};

use super::index::Index;
use crate::store::row::{Kind, Version, Write};
use crate::store::{ClusterError, StoreError};

/// To drop a sender tells its caller of the failure.
#[derive(Default)]
pub struct Queue {
    pub readers: Vec<oneshot::Sender<()>>,
    pub turns: Vec<oneshot::Sender<Turn>>,
    /// Each stays here until it is stored.
    pub jobs: Vec<Job>,
    /// While there is one, nobody waits.
    pub failure: Option<ClusterError>,
    pub is_closed: bool,
}

pub struct Job {
    pub expected: Vec<Version>,
    pub writes: Vec<Write>,
    pub done: Option<oneshot::Sender<Result<(), StoreError>>>,
}

/// What the queued jobs come to.
#[derive(Default)]
pub struct Batch {
    /// The last to each row.
    pub writes: BTreeMap<(Kind, Vec<u8>), Write>,
    /// For each job, whether it found what it expected.
    pub accepted: Vec<bool>,
    /// The rows of each conditional job that only adds some.
    pub claims: Vec<Vec<Version>>,
}

/// While this lasts, memory is up to date and no other host writes. What is committed meanwhile is
/// stored before any does. Every host waits for it, so it must be dropped before the next `await`.
#[derive(Clone)]
pub struct Turn(
    #[expect(dead_code, reason = "its drop is the signal")] pub(super) mpsc::Sender<()>,
);

impl Queue {
    pub fn is_open(&self) -> bool {
        self.failure.is_none() && !self.is_closed
    }

    pub fn add(&mut self, job: Job) {
        if self.is_open() {
            self.jobs.push(job);
        } else if !self.is_closed {
            self.jobs.extend(job.abandoned());
        }
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.jobs.iter().flat_map(|job| &job.writes)
    }

    pub fn batch(&self, index: &Index) -> Batch {
        let mut batch = Batch::default();
        for job in &self.jobs {
            let now = |kind, id: &Vec<u8>| match batch.writes.get(&(kind, id.clone())) {
                Some(earlier) => earlier.version(),
                None => index.version(kind, id),
            };
            let is_accepted = job.expected.iter().all(|it| now(it.kind, &it.id) == *it);
            let only_adds = || job.writes.iter().all(|it| !now(it.kind, &it.id).exists());
            if is_accepted && job.is_conditional() && only_adds() {
                batch.claims.push(job.writes.iter().map(Write::version).collect());
            }
            let writes = job.writes.iter().filter(|_| is_accepted);
            batch.writes.extend(writes.map(|it| ((it.kind, it.id.clone()), it.clone())));
            batch.accepted.push(is_accepted);
        }
        batch.writes.retain(|(kind, id), it| it.row.is_some() || index.get(*kind, id).is_some());
        batch
    }

    /// Whether this host has removed the row from its memory, and has yet to store that.
    pub fn deletes(&self, kind: Kind, id: &[u8]) -> bool {
        let mut writes =
            self.jobs.iter().filter(|job| !job.is_conditional()).flat_map(|job| &job.writes);
        writes.any(|write| write.row.is_none() && write.kind == kind && write.id == id)
    }

    /// Fails everyone who waits.
    pub fn abandon(&mut self) {
        (self.readers, self.turns) = Default::default();
        self.jobs = self.jobs.drain(..).filter_map(Job::abandoned).collect();
    }
}

impl Job {
    pub fn is_conditional(&self) -> bool {
        !self.expected.is_empty()
    }

    /// What must still be stored once its caller has been told of a failure.
    pub fn abandoned(self) -> Option<Self> {
        (!self.is_conditional() && !self.writes.is_empty()).then_some(Self { done: None, ..self })
    }
}
