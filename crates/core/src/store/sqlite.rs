//! The SQLite file: its schema, and the seal over all of one vault's rows.

use std::sync::Arc;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, params};
use subtle::ConstantTimeEq;

use super::FILE;
use super::engine::Visitor;
use super::row::{Digest, Keys, Kind, OVERHEAD, Row, Write, associated};
use super::{Loss, StoreError};
use crate::sys::Dir;

pub const WAL: &str = "state.db-wal";

/// The step at each position takes the file from that format version to the next.
const MIGRATIONS: &[&str] = &[
    "CREATE TABLE rows (
        kind TEXT NOT NULL, vault BLOB NOT NULL, id BLOB NOT NULL,
        expires INTEGER NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (kind, vault, id)
    ) STRICT;
    CREATE INDEX rows_by_expiry ON rows (expires);",
    "CREATE TABLE seals (
        vault BLOB PRIMARY KEY, generation INTEGER NOT NULL, mac BLOB NOT NULL
    ) STRICT, WITHOUT ROWID;",
];

/// An exclusive lock lets the write-ahead log do without shared memory.
const READING: &str = "
    PRAGMA trusted_schema = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY;
";
const WRITING: &str = "
    PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304;
";

type Result<T> = std::result::Result<T, StoreError>;

/// An open file that has been verified.
pub struct Sqlite {
    connection: Connection,
    keys: Arc<Keys>,
    digest: Digest,
    /// Counts the flushed commits. Zero if no commit has sealed the rows yet.
    pub generation: u64,
}

impl Sqlite {
    /// Opens the file if it is whole and has reached the generation `floor`. One that is refused
    /// is left as it was.
    pub fn open(dir: &Dir, keys: Arc<Keys>, floor: u64) -> Result<Self> {
        if floor > 0 && !exists(dir) {
            return Err(Loss::Missing.into());
        }
        // Made here, for its owner alone. SQLite gives its log the same mode.
        drop(dir.appender(FILE)?);
        let connection = connect(dir)?;
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let steps = MIGRATIONS.get(version as usize..).ok_or(StoreError::Newer)?;
        let mut file = Self { connection, keys, digest: Digest::default(), generation: 0 };
        if version >= 1 {
            file.read_digest()?;
        }
        if version >= 2 {
            file.check_seal()?;
        }
        if file.generation < floor {
            return Err(Loss::Older.into());
        }
        file.connection.execute_batch(WRITING)?;
        for (step, version) in steps.iter().zip(version + 1..) {
            let transaction = file.connection.transaction()?;
            transaction.execute_batch(step)?;
            transaction.pragma_update(None, "user_version", version)?;
            transaction.commit()?;
        }
        Ok(file)
    }

    /// What can be known of a kind of row without a key: ids and expiries.
    pub fn ids(dir: &Dir, kind: Kind) -> Result<Vec<(Vec<u8>, i64)>> {
        if !exists(dir) {
            return Ok(Vec::new());
        }
        drop(dir.reader(FILE)?);
        let connection = connect(dir)?;
        let mut select = connection.prepare("SELECT id, expires FROM rows WHERE kind = ?")?;
        let rows = select.query_map([kind.as_str()], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// Stands for all that has been committed.
    pub fn seal(&self) -> [u8; 32] {
        self.keys.vouch_for(self.generation, &self.digest)
    }

    /// Moves the write-ahead log into the file. To drop it leaves both as they are.
    pub fn close(self) {
        let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
    }

    pub fn for_each(&self, kind: Kind, after: i64, visit: Visitor) -> Result<()> {
        let sql = "SELECT expires, body, id FROM rows
            WHERE kind = ? AND vault = ? AND expires > ? ORDER BY id";
        let mut select = self.connection.prepare(sql)?;
        let mut rows = select.query(params![kind.as_str(), self.keys.vault, after])?;
        while let Some(row) = rows.next()? {
            visit(Write { kind, id: row.get(2)?, row: Some(read_row(row)?) })?;
        }
        Ok(())
    }

    pub fn row(&self, kind: Kind, id: &[u8], after: i64) -> Result<Option<Row>> {
        let sql = "SELECT expires, body FROM rows
            WHERE kind = ? AND vault = ? AND id = ? AND expires > ?";
        let values = params![kind.as_str(), self.keys.vault, id, after];
        Ok(self.connection.prepare_cached(sql)?.query_row(values, read_row).optional()?)
    }

    pub fn size(&self, kind: Kind, prefix: &[u8]) -> Result<usize> {
        let sql = "SELECT total(length(body) + ?) FROM rows
            WHERE kind = ? AND vault = ? AND id BETWEEN ? AND ?";
        let last = [prefix, &[0xff; 64]].concat();
        let values = params![OVERHEAD as i64, kind.as_str(), self.keys.vault, prefix, last];
        let bytes: f64 =
            self.connection.prepare_cached(sql)?.query_row(values, |row| row.get(0))?;
        Ok(bytes as usize)
    }

    /// The kinds and ids of some of the rows that had expired at `time`.
    pub fn expired(&self, time: i64) -> Result<Vec<(String, Vec<u8>)>> {
        let sql = "SELECT kind, id FROM rows WHERE expires <= ? AND vault = ? LIMIT 2000";
        let mut select = self.connection.prepare_cached(sql)?;
        let rows = select
            .query_map(params![time, self.keys.vault], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// Makes the changes and the seal over their result in one transaction. If it `flushes`, that
    /// is the next generation.
    pub fn commit<'a>(
        &mut self,
        changes: impl Iterator<Item = Change<'a>>,
        flushes: bool,
    ) -> Result<()> {
        let (keys, mut digest) = (&*self.keys, self.digest);
        let generation = self.generation + u64::from(flushes);
        self.connection.pragma_update(
            None,
            "synchronous",
            if flushes { "FULL" } else { "NORMAL" },
        )?;
        let transaction = self.connection.transaction()?;
        for (kind, id, new) in changes {
            let sql = "DELETE FROM rows WHERE kind = ? AND vault = ? AND id = ?
                RETURNING expires, substr(body, 1, 24)";
            let old: Option<(i64, Vec<u8>)> = (transaction.prepare_cached(sql)?)
                .query_row(params![kind, keys.vault, id], |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()?;
            if let Some((expires, nonce)) = old {
                keys.toggle(&mut digest, &associated(kind, id, expires), &nonce);
            }
            if let Some(Row { expires, body, .. }) = new {
                (transaction.prepare_cached("INSERT INTO rows VALUES (?, ?, ?, ?, ?)")?)
                    .execute(params![kind, keys.vault, id, expires, &body[..]])?;
                keys.toggle(&mut digest, &associated(kind, id, *expires), body);
            }
        }
        let seal = params![keys.vault, generation as i64, keys.vouch_for(generation, &digest)];
        transaction.prepare_cached("REPLACE INTO seals VALUES (?, ?, ?)")?.execute(seal)?;
        transaction.commit()?;
        (self.digest, self.generation) = (digest, generation);
        Ok(())
    }

    /// Checks the indexes too, since a damaged one would hide a row from a lookup.
    fn read_digest(&mut self) -> Result<()> {
        let verdict: String =
            self.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Loss::Damaged.into());
        }
        let sql = "SELECT kind, id, expires, body FROM rows WHERE vault = ?";
        let mut select = self.connection.prepare(sql)?;
        let mut rows = select.query([self.keys.vault])?;
        while let Some(row) = rows.next()? {
            let (kind, id, body): (String, Vec<u8>, Vec<u8>) =
                (row.get(0)?, row.get(1)?, row.get(3)?);
            let associated = associated(&kind, &id, row.get(2)?);
            self.keys.unseal(&associated, &body).ok_or(Loss::Damaged)?;
            self.keys.toggle(&mut self.digest, &associated, &body);
        }
        Ok(())
    }

    fn check_seal(&mut self) -> Result<()> {
        let sql = "SELECT generation, mac FROM seals WHERE vault = ?";
        let found: Option<(i64, [u8; 32])> = (self.connection)
            .query_row(sql, [self.keys.vault], |row| Ok((row.get(0)?, row.get(1)?)))
            .optional()?;
        let Some((generation, mac)) = found else { return Ok(()) };
        self.generation = generation as u64;
        if self.seal().ct_eq(&mac).into() { Ok(()) } else { Err(Loss::Damaged.into()) }
    }
}

/// A row's kind and id, and its new content if it is to have any.
pub type Change<'a> = (&'a str, &'a [u8], Option<&'a Row>);

pub fn change(write: &Write) -> Change<'_> {
    (write.kind.as_str(), &write.id, write.row.as_ref())
}

fn read_row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    Ok(Row::new(row.get(0)?, row.get::<_, Vec<u8>>(1)?))
}

fn exists(dir: &Dir) -> bool {
    dir.inode_and_length(FILE).is_some_and(|(_, length)| length > 0)
}

fn connect(dir: &Dir) -> Result<Connection> {
    let connection = Connection::open(dir.path(FILE))?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch(READING)?;
    Ok(connection)
}
