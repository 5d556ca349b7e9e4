//! What the daemon must remember besides the vault and the log: sealed rows, in one SQLite file or
//! in the PostgreSQL database of a [`Cluster`].
//!
//! Each commit seals the whole set of rows, so none can be removed, changed or brought back. Each
//! flushed commit is a new *generation*, which an anchor file and then the audit log note. So an
//! older database is refused, and a crash, which can only leave those two behind, is not.
//!
//! Only the daemon's user opens the file, so root never parses what that user can write.

mod anchor;
pub mod cluster;
mod database;
mod engine;
mod error;
mod files;
mod recovery;
mod row;
mod sealer;
mod sqlite;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub use cluster::Cluster;
pub use engine::Durability;
pub use error::{ClusterError, Loss, StoreError};
pub use recovery::Recovery;
pub use row::{Kind, Version, Write};
pub use sealer::Sealer;

use crate::clock::Clock;
use crate::model::{OperationName, RunId};
use crate::schedule::offload;
use crate::sys::{Dir, FileError, Key, Layout};
use anchor::Anchor;
use database::Database;
use engine::{Engine, Pending};
use files::Files;
use row::Keys;
use sqlite::Sqlite;

pub const FILE: &str = "state.db";
const LARGE_WRITE: usize = 64 << 10;
/// Rows that nobody waits for are deleted so many at a time, and other writes come in between.
const DELETIONS_AT_ONCE: usize = 64;

/// One vault's rows. Another vault's are invisible to it.
pub struct Store {
    engine: Arc<dyn Engine>,
    /// The same, if other hosts share it.
    cluster: Option<Arc<Cluster>>,
    sealer: Sealer,
    clock: Clock,
    generation: Arc<AtomicU64>,
    recovery: Mutex<Option<Recovery>>,
    large_writes: tokio::sync::Mutex<()>,
    discarded: Mutex<Vec<Write>>,
}

impl Store {
    /// Opens the store if nothing of it is lost. The caller holds the installation's lock.
    ///
    /// `root` must outlast a change of passphrase. `logged_after` gives the highest generation that
    /// the audit log names after a given record.
    pub fn open(
        layout: &Layout,
        root: &Key,
        clock: Clock,
        logged_after: impl FnOnce(u64) -> Result<u64, FileError>,
    ) -> Result<Self, StoreError> {
        let (dir, keys) = (Dir::open(&layout.state)?, Arc::new(Keys::new(root)));
        let anchor = Anchor::read(&dir, &keys)?.ok_or(Loss::NoAnchor)?;
        let floor = anchor.generation.max(logged_after(anchor.audit)?);
        let sqlite = Sqlite::open(&dir, keys.clone(), floor)?;
        let is_sealed = sqlite.generation > 0;
        let mut files =
            Files::new(dir, keys.clone(), sqlite, Anchor { generation: floor, ..anchor });
        if !is_sealed {
            files.flush(anchor.audit)?;
        }
        let generation = files.reached();
        let store = Self { generation, ..Self::new(Database::new(files), Sealer(keys), clock) };
        *store.recovery.lock() = store.all(Kind::Recovery)?.pop();
        Ok(store)
    }

    /// It asks nothing of the database yet.
    pub fn shared(cluster: Arc<Cluster>, root: &Key) -> Self {
        let store = Self::new(cluster.clone(), Sealer::new(root), cluster.clock().clone());
        Self { cluster: Some(cluster), ..store }
    }

    fn new(engine: Arc<dyn Engine>, sealer: Sealer, clock: Clock) -> Self {
        let (cluster, generation, recovery, large_writes, discarded) = Default::default();
        Self { engine, cluster, sealer, clock, generation, recovery, large_writes, discarded }
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref()
    }

    /// In a cluster, it marks the rows that only this daemon writes.
    pub fn run(&self) -> Option<RunId> {
        self.cluster().map(|cluster| cluster.run)
    }

    /// Returns once this host has all that other hosts had stored when it was called.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        OptionFuture::from(self.cluster().map(Cluster::refresh)).await.unwrap_or(Ok(()))
    }

    /// What can be known of a kind of row without a key: ids and expiries. The store is not open.
    pub fn ids(layout: &Layout, kind: Kind) -> Result<Vec<(Vec<u8>, Timestamp)>, StoreError> {
        let rows = Sqlite::ids(&Dir::open(&layout.state)?, kind)?.into_iter();
        Ok(rows.map(|(id, at)| (id, Timestamp::from_second(at).unwrap_or_default())).collect())
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// The latest generation that is on the disk, as it goes up.
    pub fn generation(&self) -> Arc<AtomicU64> {
        self.generation.clone()
    }

    /// Fails once a loss has been noticed, or while a revocation could have been missed. It costs
    /// no I/O.
    pub fn check(&self) -> Result<(), StoreError> {
        self.engine.check()
    }

    /// Shows `follower` each row of the kinds that are kept in memory, and from then on what other
    /// hosts change. This blocks.
    pub fn follow(
        &self,
        follower: impl Fn(&Write) -> Result<(), StoreError> + Send + Sync + 'static,
    ) -> Result<(), StoreError> {
        self.engine.clone().follow(self.earliest(), Arc::new(follower))
    }

    /// Each row of a kind that may not have expired. This blocks.
    pub fn for_each(
        &self,
        kind: Kind,
        mut visit: impl FnMut(Write) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.engine.clone().for_each(kind, self.earliest(), &mut visit)
    }

    /// The same rows' values.
    pub fn all<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, StoreError> {
        let mut all = Vec::new();
        self.for_each(kind, |write| self.read(&write).map(|value| all.extend(value)))?;
        Ok(all)
    }

    /// For a result, `None` is a promise that its key is unused.
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: Kind,
        id: &[u8],
    ) -> Result<Option<T>, StoreError> {
        match self.engine.clone().row(kind, id.to_owned(), self.earliest()).await? {
            Some(row) => {
                offload(row.body.len()).await;
                let value = self.read(&Write { kind, id: id.to_owned(), row: Some(row) });
                value.map_err(|error| self.engine.note_damage(error))
            }
            None if kind == Kind::Result => self.check_keys_are_known().map(|()| None),
            None => Ok(None),
        }
    }

    /// About how many bytes the rows take whose ids begin with `prefix`.
    pub async fn size(&self, kind: Kind, prefix: &[u8]) -> Result<usize, StoreError> {
        self.engine.clone().size(kind, prefix.to_owned()).await
    }

    /// What a write that depends on this row expects. One host has no need of it.
    pub fn unchanged(&self, kind: Kind, id: &[u8]) -> Vec<Version> {
        Vec::from_iter(self.cluster().map(|cluster| cluster.version(kind, id)))
    }

    /// Makes all of the changes or none. They take their turn now, whether or not this is awaited.
    pub fn commit(&self, writes: Vec<Write>, durability: Durability) -> Pending<()> {
        self.engine.clone().commit(Vec::new(), writes, durability)
    }

    /// The same unless another host has changed one of `expected`. It survives a loss of power.
    pub fn commit_if(&self, expected: Vec<Version>, writes: Vec<Write>) -> Pending<()> {
        self.engine.clone().commit(expected, writes, Durability::PowerLoss)
    }

    /// The same for what an agent can make large. Large writes take turns, so a small one shares
    /// its flush with one of them at most. In a cluster, it shares none.
    pub async fn commit_in_turn(
        &self,
        expected: Vec<Version>,
        mut writes: Vec<Write>,
    ) -> Result<(), StoreError> {
        let mut _turn = None;
        if let Some(large) = writes.iter_mut().find(|write| write.size() > LARGE_WRITE) {
            _turn = Some(self.large_writes.lock().await);
            OptionFuture::from(self.cluster().map(|cluster| cluster.upload(large))).await;
        }
        self.commit_if(expected, writes).await
    }

    /// Deletes rows within about a second. Their ids must never be used again.
    pub fn discard(&self, deletions: impl IntoIterator<Item = Write>) {
        self.discarded.lock().extend(deletions);
    }

    /// Stands for an operation with its arguments, in whatever order those were given.
    pub fn name_of_call(
        &self,
        operation: &OperationName,
        arguments: &Map<String, Value>,
    ) -> [u8; 16] {
        let mut call = json!([operation, arguments]);
        call.sort_all_objects();
        self.name(call.to_string().as_bytes())
    }

    /// As [`Self::commit`], and returns once they are on the disk. This blocks.
    pub fn commit_now(&self, writes: &[Write]) -> Result<(), StoreError> {
        self.engine.clone().commit_now(writes, Durability::PowerLoss)
    }

    /// For about once a second: looks at the files, removes expired rows, and flushes. `audit` is
    /// the audit log's latest record. This blocks.
    pub fn maintain(&self, audit: u64) -> Result<(), StoreError> {
        self.correct_recovery();
        self.delete_discarded()?;
        self.engine.clone().maintain(self.earliest(), audit)
    }

    /// Flushes, and lets go of the file. Whatever is asked of the store afterwards fails.
    pub fn close(&self, audit: u64) -> Result<(), StoreError> {
        let deleted = self.delete_discarded();
        self.engine.clone().close(audit).and(deleted)
    }

    fn delete_discarded(&self) -> Result<(), StoreError> {
        let all = std::mem::take(&mut *self.discarded.lock());
        all.chunks(DELETIONS_AT_ONCE)
            .try_for_each(|some| self.engine.clone().commit_now(some, Durability::Crash))
    }

    fn earliest(&self) -> i64 {
        self.clock.earliest().as_second()
    }
}

impl std::ops::Deref for Store {
    type Target = Sealer;

    fn deref(&self) -> &Sealer {
        &self.sealer
    }
}
