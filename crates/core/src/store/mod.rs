//! What the daemon must remember besides the vault and the log: sealed rows in one SQLite file.
//!
//! Each commit seals the whole set of rows, so none can be removed, changed or brought back. Each
//! flushed commit is a new *generation*, which an anchor file and then the audit log note. So an
//! older database is refused, and a crash, which can only leave those two behind, is not.
//!
//! Only the daemon's user opens the file, so root never parses what that user can write.

mod anchor;
mod database;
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

pub use database::Durability;
pub use error::{Loss, StoreError};
pub use recovery::Recovery;
pub use row::{Kind, Write};
pub use sealer::Sealer;

use crate::clock::Clock;
use crate::model::OperationName;
use crate::schedule::offload;
use crate::sys::{Dir, FileError, Key, Layout};
use anchor::Anchor;
use database::Database;
use files::Files;
use row::{Keys, Row, associated};
use sqlite::Sqlite;

pub const FILE: &str = "state.db";
const LARGE_WRITE: usize = 64 << 10;
/// Rows that nobody waits for are deleted so many at a time, and other writes come in between.
const DELETIONS_AT_ONCE: usize = 64;

/// One vault's view of the file. Another vault's rows are invisible to it.
pub struct Store {
    database: Arc<Database>,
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
        let (generation, database) = (files.reached(), Database::new(files));
        let (sealer, (recovery, large_writes, discarded)) = (Sealer(keys), Default::default());
        let store = Self { database, sealer, clock, generation, recovery, large_writes, discarded };
        *store.recovery.lock() = store.all(Kind::Recovery)?.pop().map(|(_, recovery)| recovery);
        Ok(store)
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

    /// Fails once a loss has been noticed. It costs no I/O.
    pub fn check(&self) -> Result<(), StoreError> {
        self.database.check()
    }

    /// Every row of a kind that may not have expired. This blocks.
    pub fn all<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<(Vec<u8>, T)>, StoreError> {
        let after = self.clock.earliest().as_second();
        let rows = self.database.with_files(|files| files.sqlite()?.rows(kind, after))?;
        rows.into_iter()
            .map(|(id, row)| self.open_row(kind, &id, &row).map(|it| (id, it)))
            .collect()
    }

    /// The same for rows that can be large, of which only one is in memory at a time.
    pub fn map_all<T: DeserializeOwned, U>(
        &self,
        kind: Kind,
        map: impl Fn(T) -> U,
    ) -> Result<Vec<U>, StoreError> {
        let after = self.clock.earliest().as_second();
        self.database.with_files(|files| {
            let (sqlite, mut all) = (files.sqlite()?, Vec::new());
            for id in sqlite.ids_of(kind)? {
                let row = sqlite.row(kind, &id, after)?;
                all.extend(row.map(|row| self.open_row(kind, &id, &row)).transpose()?.map(&map));
            }
            Ok(all)
        })
    }

    /// For a result, `None` is a promise that its key is unused.
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: Kind,
        id: &[u8],
    ) -> Result<Option<T>, StoreError> {
        let (wanted, after) = (id.to_owned(), self.clock.earliest().as_second());
        match self.database.read(move |sqlite| sqlite.row(kind, &wanted, after)).await? {
            Some(row) => {
                offload(row.body.len()).await;
                self.open_row(kind, id, &row).map(Some)
            }
            None if kind == Kind::Result => self.check_keys_are_known().map(|()| None),
            None => Ok(None),
        }
    }

    /// About how many bytes the rows take whose ids begin with `prefix`.
    pub async fn size(&self, kind: Kind, prefix: &[u8]) -> Result<usize, StoreError> {
        let prefix = prefix.to_owned();
        self.database.read(move |sqlite| sqlite.size(kind, &prefix)).await
    }

    /// Makes all of the changes or none. They take their turn now, whether or not this is awaited.
    pub fn commit(
        &self,
        writes: Vec<Write>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        self.database.commit(writes, durability)
    }

    /// The same for what an agent can make large, and it survives a loss of power. Large writes
    /// take turns, so a small one shares its flush with one of them at most.
    pub async fn commit_in_turn(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let is_large = writes.iter().map(Write::size).sum::<usize>() > LARGE_WRITE;
        let _turn = OptionFuture::from(is_large.then(|| self.large_writes.lock())).await;
        self.commit(writes, Durability::PowerLoss).await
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
        self.database.with_files(|files| files.commit(writes.iter().map(sqlite::change), true))
    }

    /// For about once a second: looks at the files, removes expired rows, and flushes. `audit` is
    /// the audit log's latest record. This blocks.
    pub fn maintain(&self, audit: u64) -> Result<(), StoreError> {
        self.correct_recovery();
        self.delete_discarded()?;
        let earliest = self.clock.earliest().as_second();
        self.database.with_files(|files| {
            let expired = files.sqlite()?.expired(earliest)?;
            if !expired.is_empty() {
                files.commit(expired.iter().map(|(kind, id)| (&kind[..], &id[..], None)), false)?;
            }
            files.flush(audit)
        })
    }

    /// Flushes, and lets go of the file. Whatever is asked of the store afterwards fails.
    pub fn close(&self, audit: u64) -> Result<(), StoreError> {
        let deleted = self.delete_discarded();
        let flushed = self.database.with_files(|files| files.flush(audit)).and(deleted);
        self.database.close();
        flushed
    }

    fn delete_discarded(&self) -> Result<(), StoreError> {
        let all = std::mem::take(&mut *self.discarded.lock());
        all.chunks(DELETIONS_AT_ONCE).try_for_each(|some| {
            self.database.with_files(|files| files.commit(some.iter().map(sqlite::change), false))
        })
    }

    fn open_row<T: DeserializeOwned>(
        &self,
        kind: Kind,
        id: &[u8],
        row: &Row,
    ) -> Result<T, StoreError> {
        let value = self.unseal(&associated(kind.as_str(), id, row.expires), &row.body);
        self.database.noting_loss(value.ok_or(Loss::Damaged.into()))
    }
}

impl std::ops::Deref for Store {
    type Target = Sealer;

    fn deref(&self) -> &Sealer {
        &self.sealer
    }
}
