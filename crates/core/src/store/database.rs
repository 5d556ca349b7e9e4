//! The one way to the files, and a queue that lets concurrent writes share a transaction.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::FILE;
use super::files::Files;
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

/// What a write must survive before it counts as done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The end of this process, however it comes. It is flushed within about a second.
    Crash,
    /// A loss of power too, at the price of a flush.
    PowerLoss,
}

struct Job {
    writes: Vec<Write>,
    durability: Durability,
    done: oneshot::Sender<()>,
}

impl Database {
    pub fn new(files: Files) -> Arc<Self> {
        Arc::new(Self { files: Some(files).into(), queue: Mutex::default(), loss: OnceLock::new() })
    }

    pub fn check(&self) -> Result<(), StoreError> {
        self.loss.get().map_or(Ok(()), |loss| Err((*loss).into()))
    }

    pub fn commit(
        self: &Arc<Self>,
        writes: Vec<Write>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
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
        async { written.await.map_err(|_| StoreError::Unwritten) }
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Sqlite) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.clone();
        let reading = sys::spawn_wiped(move || database.with_files(|files| query(files.sqlite()?)));
        reading.await.ok_or(StoreError::Unwritten)?
    }

    /// Does `work` once every write that has been asked for is done. This blocks.
    #[inline(never)]
    pub fn with_files<T>(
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
            match self.noting_loss(files.commit(changes, flushes)) {
                Ok(()) => jobs.into_iter().for_each(|job| job.done.send(()).unwrap_or(())),
                Err(error @ StoreError::Lost(_)) => return Err(error),
                Err(error) => tracing::error!("cannot write to {FILE}: {error}"),
            }
        }
        self.noting_loss(work(files))
    }

    pub fn close(&self) {
        self.files
            .lock()
            .take()
            .filter(|_| self.check().is_ok())
            .into_iter()
            .for_each(Files::close);
    }

    pub fn noting_loss<T>(&self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        if let Err(error @ StoreError::Lost(loss)) = &result
            && self.loss.set(*loss).is_ok()
        {
            tracing::error!("calls are refused: {error}");
        }
        result
    }
}
