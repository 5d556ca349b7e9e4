//! The database and its anchor, kept in step.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::FILE;
use super::anchor::Anchor;
use super::row::Keys;
use super::sqlite::{Change, Sqlite, WAL};
use super::{Loss, StoreError};
use crate::sys::{Dir, Fingerprint};

pub struct Files {
    dir: Dir,
    keys: Arc<Keys>,
    /// `None` only while it is opened again.
    sqlite: Option<Sqlite>,
    /// Of the last commit.
    seal: [u8; 32],
    /// The database and its log, as we left them.
    fingerprints: [Option<Fingerprint>; 2],
    anchor: Anchor,
    /// The anchor's generation, for the audit log to note.
    reached: Arc<AtomicU64>,
    has_unflushed_rows: bool,
    has_unflushed_anchor: bool,
}

impl Files {
    pub fn new(dir: Dir, keys: Arc<Keys>, sqlite: Sqlite, anchor: Anchor) -> Self {
        Self {
            seal: sqlite.seal(),
            fingerprints: fingerprints(&dir),
            reached: Arc::new(anchor.generation.into()),
            // A write-ahead log is left only by a process that died, perhaps before it flushed.
            has_unflushed_rows: sqlite.generation == 0
                || sqlite.generation > anchor.generation
                || dir.inode_and_length(WAL).is_some_and(|(_, length)| length > 0),
            has_unflushed_anchor: false,
            sqlite: Some(sqlite),
            dir,
            keys,
            anchor,
        }
    }

    pub fn reached(&self) -> Arc<AtomicU64> {
        self.reached.clone()
    }

    /// The database, if the folder still has it. Writes to a file that has been removed would
    /// succeed and be lost, and one that has been overwritten would give old answers.
    pub fn sqlite(&mut self) -> Result<&mut Sqlite, StoreError> {
        let is_untouched = self.fingerprints == fingerprints(&self.dir);
        let sqlite = match self.sqlite.take().filter(|_| is_untouched) {
            Some(sqlite) => sqlite,
            None => {
                let found = Sqlite::open(&self.dir, self.keys.clone(), self.anchor.generation)?;
                if found.seal() != self.seal {
                    return Err(Loss::Older.into());
                }
                self.fingerprints = fingerprints(&self.dir);
                found
            }
        };
        Ok(self.sqlite.insert(sqlite))
    }

    pub fn commit<'a>(
        &mut self,
        changes: impl Iterator<Item = Change<'a>>,
        flushes: bool,
    ) -> Result<(), StoreError> {
        let sqlite = self.sqlite()?;
        let committed = sqlite.commit(changes, flushes);
        let (seal, generation) = (sqlite.seal(), sqlite.generation);
        let (before, after) = (self.fingerprints, fingerprints(&self.dir));
        // A file that was taken away during the commit is still noticed by the next look.
        let is_same_file = |(old, new): (&Option<Fingerprint>, &Option<Fingerprint>)| {
            old.is_none_or(|old| new.is_some_and(|new| new.inode == old.inode))
        };
        if before.iter().zip(&after).all(is_same_file) {
            self.fingerprints = after;
        }
        self.seal = seal;
        committed?;
        self.has_unflushed_rows = !flushes;
        if flushes {
            (self.anchor.generation, self.has_unflushed_anchor) = (generation, true);
            self.reached.store(generation, Ordering::Release);
            self.anchor.update(&self.dir, &self.keys, false)?;
        }
        Ok(())
    }

    /// Brings the disk up to date. The audit log has reached the record `audit`.
    pub fn flush(&mut self, audit: u64) -> Result<(), StoreError> {
        if self.has_unflushed_rows {
            self.commit(std::iter::empty(), true)?;
        }
        self.anchor.audit = audit;
        if self.has_unflushed_anchor || Anchor::read(&self.dir, &self.keys)? != Some(self.anchor) {
            self.anchor.update(&self.dir, &self.keys, self.has_unflushed_anchor)?;
            self.has_unflushed_anchor = false;
        }
        Ok(())
    }

    pub fn close(mut self) {
        if self.sqlite().is_ok() {
            self.sqlite.into_iter().for_each(Sqlite::close);
        }
    }
}

fn fingerprints(dir: &Dir) -> [Option<Fingerprint>; 2] {
    [FILE, WAL].map(|name| dir.fingerprint(name))
}
