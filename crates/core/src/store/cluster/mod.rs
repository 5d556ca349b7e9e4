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

use super::engine::{Durability, Engine, Follower, Pending, Visitor};
use super::row::{Kind, Row, Version, Write};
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
const MOST_EXPIRED_AT_ONCE: usize = 2000;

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
            row.is_uploaded = bodies.put(name, row.body.clone()).await.is_ok();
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

    /// As far as this host has caught up.
    async fn fetch(
        self: &Arc<Self>,
        kind: Kind,
        id: &[u8],
        after: i64,
    ) -> Result<Option<Row>, StoreError> {
        for _ in 0..3 {
            let entry = self.index.lock().get(kind, id).filter(|it| it.expires > after).cloned();
            let Some(entry) = entry else { return Ok(None) };
            let body = match &entry.body {
                Some(body) => Some(body.clone()),
                None => {
                    let bodies = self.bodies.lock().clone().ok_or_else(|| self.error())?;
                    bodies.get(index::name(&self.sealer, kind, id), entry.size).await?
                }
            };
            if let Some(body) = body.filter(|body| body.starts_with(&entry.nonce.0)) {
                return Ok(Some(Row::new(entry.expires, body)));
            }
            // Another host may have written it since.
            self.refresh().await?;
        }
        Err(ClusterError::Lost(Loss::ClusterDamaged).into())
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

    fn delete_expired(self: &Arc<Self>, earliest: i64) {
        let swept = &mut self.maintained.lock().1;
        if swept.is_some_and(|at| at.elapsed() < SWEEP_EVERY) {
            return;
        }
        let expired = self.index.lock().expired(earliest, MOST_EXPIRED_AT_ONCE);
        *swept = (expired.len() < MOST_EXPIRED_AT_ONCE).then(Instant::now);
        if !expired.is_empty() {
            let writes = expired.iter().map(|it| self.sealer.delete(it.kind, &it.id)).collect();
            drop(self.commit_if(expired, writes));
        }
    }
}

impl Engine for Cluster {
    fn check(&self) -> Result<(), StoreError> {
        if self.is_confirmed() {
            return Ok(());
        }
        Err(self.failure().unwrap_or(ClusterError::Unconfirmed).into())
    }

    /// Only that row is of no use, since every other is checked when it is read.
    fn note_damage(&self, error: StoreError) -> StoreError {
        in_cluster(error).into()
    }

    fn for_each(self: Arc<Self>, kind: Kind, after: i64, visit: Visitor) -> Result<(), StoreError> {
        block_on(self.refresh())?;
        for id in self.ids(kind) {
            if let Some(row) = block_on(self.fetch(kind, &id, after))? {
                visit(Write { kind, id, row: Some(row) })?;
            }
        }
        Ok(())
    }

    fn follow(self: Arc<Self>, _: i64, follower: Follower) -> Result<(), StoreError> {
        *self.follower.lock() = Some((follower, false));
        Ok(())
    }

    fn row(self: Arc<Self>, kind: Kind, id: Vec<u8>, after: i64) -> Pending<Option<Row>> {
        let caught_up = match self.is_writing(kind, &id) {
            true => self.commit_if(Vec::new(), Vec::new()),
            false => self.refresh(),
        };
        Box::pin(async move {
            caught_up.await?;
            self.fetch(kind, &id, after).await
        })
    }

    fn size(self: Arc<Self>, kind: Kind, prefix: Vec<u8>) -> Pending<usize> {
        let size = self.index.lock().range(kind, &prefix).map(|(_, entry)| entry.size).sum();
        Box::pin(std::future::ready(Ok(size)))
    }

    /// Every commit is flushed, or a crash of the database would look like a rollback.
    fn commit(
        self: Arc<Self>,
        expected: Vec<Version>,
        writes: Vec<Write>,
        _: Durability,
    ) -> Pending<()> {
        self.commit_if(expected, writes)
    }

    fn commit_now(self: Arc<Self>, writes: &[Write], _: Durability) -> Result<(), StoreError> {
        block_on(self.commit_if(Vec::new(), writes.to_vec()))
    }

    fn maintain(self: Arc<Self>, earliest: i64, _: u64) -> Result<(), StoreError> {
        block_on(self.refresh())?;
        self.delete_expired(earliest);
        Ok(self.note_head()?)
    }

    fn close(self: Arc<Self>, _: u64) -> Result<(), StoreError> {
        Ok(self.stop()?)
    }
}

/// Why a row from the database did not open.
fn in_cluster(error: StoreError) -> ClusterError {
    match error {
        StoreError::Newer => ClusterError::Newer,
        _ => ClusterError::Lost(Loss::ClusterDamaged),
    }
}
