//! Beginning a store: for a new vault, or in place of one that was lost.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::FILE;
use super::anchor::Anchor;
use super::row::Keys;
use super::sqlite::{self, Sqlite, WAL};
use super::{Durability, Kind, Sealer, Store, StoreError, Write};
use crate::clock::Certainty;
use crate::sys::{Dir, FileError, Key, Layout};

/// As long as an idempotency key is kept.
const KEYS_LOST_FOR: SignedDuration = SignedDuration::from_hours(24);
/// A lost database may have got further than anything shows. No copy of it may pass as current.
const GENERATIONS_SKIPPED: u64 = 1_000_000;

/// What is assumed of the time before the last recovery.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recovery {
    pub at: Timestamp,
    /// Every limit was used up at that moment.
    pub limits_are_spent: bool,
    /// Any idempotency key may have been used.
    pub keys_are_lost: bool,
}

impl Store {
    /// Lets this vault have a store, unless it has one. `audit` is the log's latest record.
    pub fn begin(layout: &Layout, root: &Key, audit: u64) -> Result<(), FileError> {
        let (dir, keys) = (Dir::open(&layout.state)?, Keys::new(root));
        match Anchor::read(&dir, &keys)? {
            Some(_) => Ok(()),
            None => Anchor { generation: 0, audit }.create(&dir, &keys),
        }
    }

    /// Renames the old files, which it returns, and makes a store that has only `rows`. If that is
    /// cut short, the state still counts as lost.
    pub fn replace(
        layout: &Layout,
        root: &Key,
        (logged_generation, audit): (u64, u64),
        suffix: &str,
        rows: &[Write],
    ) -> Result<Vec<PathBuf>, StoreError> {
        let (dir, keys) = (Dir::open(&layout.state)?, Arc::new(Keys::new(root)));
        let known = Anchor::read(&dir, &keys)?.unwrap_or_default().generation;
        let generation = known.max(logged_generation.min(1 << 52)) + GENERATIONS_SKIPPED;
        Anchor { generation, audit }.create(&dir, &keys)?;
        let mut kept = Vec::new();
        for name in [WAL, FILE] {
            match dir.rename(name, &format!("{name}{suffix}")) {
                Ok(()) => kept.push(dir.path(&format!("{name}{suffix}"))),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        let mut new = Sqlite::open(&dir, keys, 0)?;
        new.generation = generation;
        new.commit(rows.iter().map(sqlite::change), true)?;
        new.close();
        Ok(kept)
    }

    /// Deletes the files, once a cluster has their rows. The anchor stays, so no copy passes.
    pub fn remove(layout: &Layout) -> Result<(), FileError> {
        Dir::open(&layout.state)?.remove_present(&[WAL, FILE])
    }

    pub fn absorb_recovery(&self, write: &Write) -> Result<(), StoreError> {
        self.read(write).map(|recovery| *self.recovery.lock() = recovery)
    }

    pub fn recovery(&self) -> Option<Recovery> {
        *self.recovery.lock()
    }

    pub fn set_recovery(&self, recovery: Recovery) {
        *self.recovery.lock() = Some(recovery);
        drop(self.commit(vec![recovery.row(self)], Durability::PowerLoss));
    }

    /// Fails while a key that we do not know may have been used before the last recovery.
    pub(super) fn check_keys_are_known(&self) -> Result<(), StoreError> {
        let Some(Recovery { at, keys_are_lost: true, .. }) = self.recovery() else { return Ok(()) };
        let until = at.saturating_add(KEYS_LOST_FOR + self.clock.doubt(at, Certainty::Likely));
        match until.unwrap_or(Timestamp::MAX) {
            until if self.now() < until => Err(StoreError::KeysLost(until)),
            _ => Ok(()),
        }
    }

    pub(super) fn correct_recovery(&self) {
        if let Some(recovery) = self.recovery()
            && let Some(by) = self.clock.correction(recovery.at)
        {
            self.set_recovery(Recovery { at: recovery.at - by, ..recovery });
        }
    }
}

impl Recovery {
    pub fn row(&self, sealer: &Sealer) -> Write {
        sealer.put(Kind::Recovery, &[], Timestamp::MAX, self)
    }
}
