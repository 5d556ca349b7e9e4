//! What waits for a host's next round with the database. No I/O.

use tokio::sync::{mpsc, oneshot};

use crate::store::row::{Version, Write};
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
