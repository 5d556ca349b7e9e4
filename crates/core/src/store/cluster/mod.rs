//! The engine for several hosts, which share their rows in one PostgreSQL database.
//!
//! Each host keeps the rows in memory, and asks ten times a second what has changed. To write, it
//! takes the cluster's one lock, catches up, and commits all that its calls have queued, with a new
//! seal over all rows. So PostgreSQL orders the commits, and it is trusted with nothing else.
//!
//! Two hosts never write one row blindly. A row is one of these:
//!
//! - written by one daemon alone, or never changed;
//! - written only if it is as its writer last saw it, with [`Cluster::commit_if`];
//! - merged by whoever finds that both have changed it.
//!
//! What depends on many rows, as a budget does, is decided in a [`Turn`].

mod address;
mod bodies;
mod confirmation;
mod engine;
mod head;
mod hosts;
mod index;
mod leases;
mod postgres;
mod queue;
mod rounds;
mod setup;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use futures_executor::block_on;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot};

pub use address::Address;
pub use hosts::HostInfo;
pub use leases::Lease;
pub use queue::Turn;
pub use setup::{invitation, invitation_row};

use super::engine::{Follower, Pending};
use super::row::{Kind, Version, Write};
use super::{ClusterError, Loss, Sealer, StoreError};
use crate::clock::Clock;
use crate::model::{HostId, Id, RunId};
use crate::sys::{self, FileError, Key};
use bodies::Bodies;
use confirmation::Confirmation;
use head::Head;
use hosts::Presence;
use index::Index;
use queue::{Job, Queue};

const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// One host's view of the cluster. Its thread starts when it is first asked for something.
pub struct Cluster {
    pub host: HostId,
    pub run: RunId,
    /// With the cluster's own key. It seals what the database sees, and the rows about hosts.
    pub sealer: Sealer,
    address: Address,
    folder: PathBuf,
    clock: Clock,
    index: Mutex<Index>,
    queue: Mutex<Queue>,
    /// Wakes the thread.
    bell: Notify,
    confirmation: Confirmation,
    presence: Mutex<Presence>,
    /// The names of the leases that this daemon has or waits for.
    leases: Mutex<Vec<Vec<u8>>>,
    /// With whether it has been shown the rows that were there before it.
    follower: Mutex<Option<(Follower, bool)>>,
    /// Each rings when the vault, a host or a held call has changed.
    listeners: Mutex<Vec<Arc<Notify>>>,
    bodies: Mutex<Option<Bodies>>,
    /// The generation that is noted on the disk, and when expired rows were last all found.
    maintained: Mutex<(i64, Option<Instant>)>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Cluster {
    pub fn new(
        address: Address,
        key: &Key,
        host: HostId,
        folder: &Path,
        clock: Clock,
    ) -> Arc<Self> {
        let sealer = Sealer::new(key);
        let index = Index::new(Head::noted(folder, &sealer).unwrap_or_default());
        Arc::new(Self {
            host,
            run: Id(sys::random()),
            sealer,
            address,
            folder: folder.to_owned(),
            clock,
            index: index.into(),
            queue: Mutex::default(),
            bell: Notify::new(),
            confirmation: Confirmation::default(),
            presence: Mutex::default(),
            leases: Mutex::default(),
            follower: Mutex::default(),
            listeners: Mutex::default(),
            bodies: Mutex::default(),
            maintained: Mutex::default(),
            thread: Mutex::default(),
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn ring_with(&self, bells: &[&Arc<Notify>]) {
        *self.listeners.lock() = bells.iter().copied().cloned().collect();
    }

    /// Why its last round failed, if it did.
    pub fn failure(&self) -> Option<ClusterError> {
        self.queue.lock().failure.clone()
    }

    /// Returns once this host has all that was stored when it was called.
    pub fn refresh(self: &Arc<Self>) -> Pending<()> {
        self.ask(|queue, done| queue.readers.push(done))
    }

    /// Returns once this host is up to date and no other can write.
    pub fn turn(self: &Arc<Self>) -> Pending<Turn> {
        self.ask(|queue, done| queue.turns.push(done))
    }

    /// Writes unless one of `expected` has changed.
    ///
    /// Such a write is tried once, and its rows are then followed as another host's are. One that
    /// expects nothing is in memory already, so it is tried until it is stored, even after its
    /// caller has been told of a failure.
    pub fn commit_if(self: &Arc<Self>, expected: Vec<Version>, writes: Vec<Write>) -> Pending<()> {
        let (done, written) = oneshot::channel();
        self.queue.lock().add(Job { expected, writes, done: Some(done) });
        let outcome = self.wake_for(written);
        Box::pin(async { outcome.await? })
    }

    /// Sends a large body ahead, without the lock. Should that fail, it goes with its commit.
    pub(super) async fn upload(&self, write: &mut Write) {
        let bodies = self.bodies.lock().clone().filter(|_| self.failure().is_none());
        if let (Some(bodies), Some(row)) = (bodies, &mut write.row) {
            let name = index::name(&self.sealer, write.kind, &write.id);
            row.is_uploaded = bodies.put(name, index::wrap(&row.body, &self.sealer)).await.is_ok();
        }
    }

    pub fn version(&self, kind: Kind, id: &[u8]) -> Version {
        self.index.lock().version(kind, id)
    }

    pub fn ids(&self, kind: Kind) -> Vec<Vec<u8>> {
        self.index.lock().range(kind, &[]).map(|(id, _)| id.to_owned()).collect()
    }

    /// Whether a write of ours to this row is on its way.
    pub fn is_writing(&self, kind: Kind, id: &[u8]) -> bool {
        self.queue.lock().writes().any(|write| write.kind == kind && write.id == id)
    }

    /// A row that is kept in memory and has the cluster's own seal, with its version.
    pub fn read<T: DeserializeOwned>(
        &self,
        kind: Kind,
        id: &[u8],
    ) -> Result<(Option<T>, Version), StoreError> {
        let write = self.index.lock().followed(kind, id);
        Ok((self.sealer.read(&write).map_err(in_cluster)?, write.version()))
    }

    /// Stores what is queued, if the database is there, and ends the thread. This blocks.
    pub fn stop(self: &Arc<Self>) -> Result<(), FileError> {
        self.withdraw();
        self.queue.lock().is_closed = true;
        self.confirmation.end();
        self.bell.notify_one();
        let Some(thread) = self.thread.lock().take() else { return Ok(()) };
        let _ = thread.join();
        self.note_head()
    }

    fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        enqueue: impl FnOnce(&mut Queue, oneshot::Sender<T>),
    ) -> Pending<T> {
        let (done, answer) = oneshot::channel();
        if let Some(queue) = Some(&mut *self.queue.lock()).filter(|queue| queue.is_open()) {
            enqueue(queue, done);
        }
        self.wake_for(answer)
    }

    /// The thread drops `answer`'s sender if it fails.
    fn wake_for<T: Send + 'static>(self: &Arc<Self>, answer: oneshot::Receiver<T>) -> Pending<T> {
        let (mut thread, cluster) = (self.thread.lock(), self.clone());
        if thread.is_none() && !self.queue.lock().is_closed {
            *thread = Some(rounds::start(self.clone()));
        }
        self.bell.notify_one();
        Box::pin(async move { answer.await.map_err(|_| cluster.error()) })
    }

    fn error(&self) -> StoreError {
        self.failure().unwrap_or(ClusterError::Away("the connection was lost".into())).into()
    }

    fn note_head(&self) -> Result<(), FileError> {
        let head = self.index.lock().head.clone();
        let noted = &mut self.maintained.lock().0;
        if *noted != head.generation {
            head.note(&self.folder, &self.sealer)?;
            *noted = head.generation;
        }
        self.clock.save_if_due()
    }
}

/// Why a row from the database did not open.
fn in_cluster(error: StoreError) -> ClusterError {
    match error {
        StoreError::Newer => ClusterError::Newer,
        _ => ClusterError::Lost(Loss::ClusterDamaged),
    }
}
