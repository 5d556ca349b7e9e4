//! The engine for one host: the one way to the files, and a queue that lets concurrent writes share
//! a transaction.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::FILE;
use super::engine::{Durability, Engine, Follower, Pending, Visitor};
use super::files::Files;
use super::row::{Kind, Row, Version};
use super::sqlite::{self, Sqlite};
use super::{Loss, StoreError, Write};
use crate::sys;

pub struct Database {
    /// `None` once it is closed.
    files: Mutex<Option<Files>>,
    queue: Mutex<Vec<Job>>,
    /// Once this is set, nothing is read or written.
    loss: OnceLock<Loss>,
}

struct Job {
    writes: Vec<Write>,
    durability: Durability,
    done: oneshot::Sender<()>,
}

impl Engine for Database {
    fn check(&self) -> Result<(), StoreError> {
        self.loss.get().map_or(Ok(()), |loss| Err((*loss).into()))
    }

    fn note_damage(&self, error: StoreError) -> StoreError {
        if let StoreError::Lost(loss) = &error
            && self.loss.set(*loss).is_ok()
        {
            tracing::error!("calls are refused: {error}");
        }
        error
    }

    fn for_each(self: Arc<Self>, kind: Kind, after: i64, visit: Visitor) -> Result<(), StoreError> {
        self.with_files(|files| files.sqlite()?.for_each(kind, after, visit))
    }

    fn follow(self: Arc<Self>, after: i64, follower: Follower) -> Result<(), StoreError> {
        let mut kinds = Kind::STATE.into_iter().filter(|kind| kind.is_followed());
        kinds.try_for_each(|kind| self.clone().for_each(kind, after, &mut |write| follower(&write)))
    }

    fn row(self: Arc<Self>, kind: Kind, id: Vec<u8>, after: i64) -> Pending<Option<Row>> {
        Box::pin(self.read(move |sqlite| sqlite.row(kind, &id, after)))
    }

    fn size(self: Arc<Self>, kind: Kind, prefix: Vec<u8>) -> Pending<usize> {
        Box::pin(self.read(move |sqlite| sqlite.size(kind, &prefix)))
    }

    /// There is no other host.
    fn commit(
        self: Arc<Self>,
        _: Vec<Version>,
        writes: Vec<Write>,
        durability: Durability,
    ) -> Pending<()> {
        let (done, written) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.push(Job { writes, durability, done });
        // With no runtime, as while the daemon starts, the next use of the files does the write.
        if queue.len() == 1
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let database = self.clone();
            runtime.spawn_blocking(move || {
                drop(database.with_files(|_| Ok(())));
                sys::wipe_stack();
            });
        }
        Box::pin(async { written.await.map_err(|_| StoreError::Unwritten) })
    }

    fn commit_now(
        self: Arc<Self>,
        writes: &[Write],
        durability: Durability,
    ) -> Result<(), StoreError> {
        let flushes = durability == Durability::PowerLoss;
        self.with_files(|files| files.commit(writes.iter().map(sqlite::change), flushes))
    }

    fn maintain(self: Arc<Self>, earliest: i64, audit: u64) -> Result<(), StoreError> {
        self.with_files(|files| {
            let expired = files.sqlite()?.expired(earliest)?;
            if !expired.is_empty() {
                files.commit(expired.iter().map(|(kind, id)| (&kind[..], &id[..], None)), false)?;
            }
            files.flush(audit)
        })
    }

    fn close(self: Arc<Self>, audit: u64) -> Result<(), StoreError> {
        let flushed = self.with_files(|files| files.flush(audit));
        self.files
            .lock()
            .take()
            .filter(|_| self.check().is_ok())
            .into_iter()
            .for_each(Files::close);
        flushed
    }
}

impl Database {
    pub fn new(files: Files) -> Arc<Self> {
        Arc::new(Self { files: Some(files).into(), queue: Mutex::default(), loss: OnceLock::new() })
    }

    async fn read<T: Send + 'static>(
        self: Arc<Self>,
        query: impl FnOnce(&Sqlite) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let reading = sys::spawn_wiped(move || self.with_files(|files| query(files.sqlite()?)));
        reading.await.ok_or(StoreError::Unwritten)?
    }

    /// Does `work` once every write that has been asked for is done. This blocks.
    #[inline(never)]
    fn with_files<T>(
        &self,
        work: impl FnOnce(&mut Files) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut files = self.files.lock();
        let jobs = std::mem::take(&mut *self.queue.lock());
        self.check()?;
        let files = files.as_mut().ok_or(StoreError::Unwritten)?;
        if !jobs.is_empty() {
            let flushes = jobs.iter().any(|job| job.durability == Durability::PowerLoss);
            let changes = jobs.iter().flat_map(|job| &job.writes).map(sqlite::change);
            match files.commit(changes, flushes).map_err(|error| self.note_damage(error)) {
                Ok(()) => jobs.into_iter().for_each(|job| job.done.send(()).unwrap_or(())),
                Err(error @ StoreError::Lost(_)) => return Err(error),
                Err(error) => tracing::error!("cannot write to {FILE}: {error}"),
            }
        }
        work(files).map_err(|error| self.note_damage(error))
    }
}
