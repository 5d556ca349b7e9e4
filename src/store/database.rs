//! The SQLite file: its schema, and a queue that lets concurrent writes share a transaction.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use tokio::sync::oneshot;

use super::{Kind, StoreError, Write};
use crate::sys::{Dir, Layout};

pub const FILE: &str = "state.db";

/// The step at each position takes the file from that format version to the next.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE rows (
        kind TEXT NOT NULL, vault BLOB NOT NULL, id BLOB NOT NULL,
        expires INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (kind, vault, id)
    ) STRICT;
    CREATE INDEX rows_by_expiry ON rows (expires);
"];

/// An exclusive lock lets the write-ahead log do without shared memory.
const SETTINGS: &str = "
    PRAGMA trusted_schema = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304; PRAGMA temp_store = MEMORY;
";

/// What a row is counted for besides its body.
const OVERHEAD: usize = 256;

pub struct Database {
    connection: Mutex<Connection>,
    queue: Mutex<Vec<Job>>,
}

#[derive(Clone)]
pub(super) struct Address {
    pub kind: Kind,
    pub vault: [u8; 16],
    pub id: Vec<u8>,
}

pub(super) struct Row {
    /// In Unix seconds.
    pub expires: i64,
    pub body: Vec<u8>,
}

/// What a write must survive before it counts as done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The end of this process, however it comes.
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
    /// The caller holds the installation's lock.
    pub fn open(layout: &Layout) -> Result<Arc<Self>, StoreError> {
        let folder = Dir::open(&layout.state)?;
        // Made here, for its owner alone. SQLite gives its log the same mode.
        drop(folder.appender(FILE)?);
        let mut connection = Connection::open(folder.path(FILE))?;
        migrate(&mut connection).map_err(|error| match &error {
            StoreError::Sqlite(cause)
                if matches!(
                    cause.sqlite_error_code(),
                    Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
                ) =>
            {
                StoreError::Damaged
            }
            _ => error,
        })?;
        Ok(Arc::new(Self { connection: connection.into(), queue: Mutex::default() }))
    }

    /// What can be known of a kind of row without a key: ids and expiries. This blocks.
    pub fn ids(&self, kind: Kind) -> Result<Vec<(Vec<u8>, Timestamp)>, StoreError> {
        let expiry = |row: Row| Timestamp::from_second(row.expires).unwrap_or_default();
        Ok(self.rows(kind)?.into_iter().map(|(address, row)| (address.id, expiry(row))).collect())
    }

    /// Removes some of the rows that have expired. This blocks.
    pub fn sweep(&self) -> Result<(), StoreError> {
        let sql = "DELETE FROM rows WHERE rowid IN
            (SELECT rowid FROM rows WHERE expires <= ? LIMIT 10000)";
        Ok(self.caught_up().prepare_cached(sql)?.execute([now()]).map(drop)?)
    }

    pub(super) fn rows(&self, kind: Kind) -> Result<Vec<(Address, Row)>, StoreError> {
        let connection = self.caught_up();
        let sql = "SELECT vault, id, expires, body FROM rows WHERE kind = ? AND expires > ?";
        let mut select = connection.prepare(sql)?;
        let rows = select.query_map(params![kind.as_str(), now()], |row| {
            let address = Address { kind, vault: row.get(0)?, id: row.get(1)? };
            Ok((address, Row { expires: row.get(2)?, body: row.get(3)? }))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub(super) async fn row(self: &Arc<Self>, at: Address) -> Result<Option<Row>, StoreError> {
        let sql = "SELECT expires, body FROM rows
            WHERE kind = ? AND vault = ? AND id = ? AND expires > ?";
        self.read(move |connection| {
            let values = params![at.kind.as_str(), at.vault, at.id, now()];
            let read = |row: &rusqlite::Row| Ok(Row { expires: row.get(0)?, body: row.get(1)? });
            connection.prepare_cached(sql)?.query_row(values, read).optional()
        })
        .await
    }

    pub(super) async fn size(self: &Arc<Self>, prefix: Address) -> Result<usize, StoreError> {
        let sql = "SELECT total(length(body) + ?) FROM rows
            WHERE kind = ? AND vault = ? AND id BETWEEN ? AND ?";
        self.read(move |connection| {
            let Address { kind, vault, id } = prefix;
            let last = [&id[..], &[0xff; 64]].concat();
            let values = params![OVERHEAD as i64, kind.as_str(), vault, id, last];
            connection.prepare_cached(sql)?.query_row(values, |row| row.get::<_, f64>(0))
        })
        .await
        .map(|bytes| bytes as usize)
    }

    pub(super) fn commit(
        self: &Arc<Self>,
        writes: Vec<Write>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let (done, written) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.push(Job { writes, durability, done });
        if queue.len() == 1 {
            let database = self.clone();
            tokio::task::spawn_blocking(move || drop(database.caught_up()));
        }
        async { written.await.map_err(|_| StoreError::Unwritten) }
    }

    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let database = self.clone();
        let reading = tokio::task::spawn_blocking(move || query(&database.caught_up()));
        Ok(reading.await.map_err(|_| StoreError::Unwritten)??)
    }

    /// The connection, once every write that has been asked for is done.
    fn caught_up(&self) -> parking_lot::MutexGuard<'_, Connection> {
        let mut connection = self.connection.lock();
        let jobs = std::mem::take(&mut *self.queue.lock());
        if !jobs.is_empty() {
            match write(&mut connection, &jobs) {
                Ok(()) => jobs.into_iter().for_each(|job| job.done.send(()).unwrap_or(())),
                Err(error) => tracing::error!("cannot write to {FILE}: {error}"),
            }
        }
        connection
    }
}

impl Write {
    /// As [`super::Store::size`] counts it.
    pub fn size(&self) -> usize {
        self.1.as_ref().map_or(0, |row| row.body.len() + OVERHEAD)
    }
}

fn migrate(connection: &mut Connection) -> Result<(), StoreError> {
    connection.execute_batch(SETTINGS)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let steps = MIGRATIONS.get(version as usize..).ok_or(StoreError::Newer)?;
    for (step, version) in steps.iter().zip(version + 1..) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

fn write(connection: &mut Connection, jobs: &[Job]) -> rusqlite::Result<()> {
    let flushes = jobs.iter().any(|job| job.durability == Durability::PowerLoss);
    connection.pragma_update(None, "synchronous", if flushes { "FULL" } else { "NORMAL" })?;
    let transaction = connection.transaction()?;
    for Write(Address { kind, vault, id }, row) in jobs.iter().flat_map(|job| &job.writes) {
        match row {
            Some(Row { expires, body }) => transaction
                .prepare_cached("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)")?
                .execute(params![kind.as_str(), vault, id, expires, body]),
            None => transaction
                .prepare_cached("DELETE FROM rows WHERE kind = ? AND vault = ? AND id = ?")?
                .execute(params![kind.as_str(), vault, id]),
        }?;
    }
    transaction.commit()
}

fn now() -> i64 {
    Timestamp::now().as_second()
}
