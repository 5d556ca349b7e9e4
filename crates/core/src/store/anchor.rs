//! `state-anchor.json`: a generation that the database is known to have reached on the disk.
//!
//! It is written only after the database has been flushed. So a crash or a power cut can leave it
//! behind the database, which does no harm, and never ahead.

use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::row::Keys;
use crate::sys::{Dir, FileError};

const FILE: &str = "state-anchor.json";
const FORMAT: u32 = 1;
/// Fixed, and less than a sector, so that a write in place happens whole or not at all.
const LENGTH: usize = 192;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Anchor {
    /// Zero until there has been a database.
    pub generation: u64,
    /// No audit record up to this one names a later generation.
    pub audit: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    format: u32,
    generation: u64,
    audit: u64,
    #[serde(with = "const_hex::serde::no_prefix")]
    mac: [u8; 32],
}

impl Anchor {
    /// `None` if it is missing, damaged or another vault's.
    pub fn read(dir: &Dir, keys: &Keys) -> Result<Option<Self>, FileError> {
        use std::io::ErrorKind::{FileTooLarge, NotFound};
        let bytes = match dir.read(FILE, 4096) {
            Err(error) if matches!(error.kind(), NotFound | FileTooLarge) => return Ok(None),
            read => read?,
        };
        let Ok(Stored { format: FORMAT, generation, audit, mac }) = serde_json::from_slice(&bytes)
        else {
            return Ok(None);
        };
        let is_authentic = keys.vouch_for_anchor(generation, audit).ct_eq(&mac);
        Ok(bool::from(is_authentic).then_some(Self { generation, audit }))
    }

    /// Returns once it is on the disk.
    pub fn create(self, dir: &Dir, keys: &Keys) -> Result<(), FileError> {
        dir.replace(FILE, &self.bytes(keys))
    }

    /// Costs no flush unless it is asked for.
    pub fn update(self, dir: &Dir, keys: &Keys, flushes: bool) -> Result<(), FileError> {
        let is_whole = dir.inode_and_length(FILE).is_some_and(|(_, size)| size == LENGTH as u64);
        if !is_whole {
            return self.create(dir, keys);
        }
        let file = dir.writer(FILE)?;
        (file.write_all_at(&self.bytes(keys), 0))
            .and_then(|()| if flushes { file.sync_data() } else { Ok(()) })
            .map_err(|cause| FileError::new("write", &dir.path(FILE), cause))
    }

    fn bytes(self, keys: &Keys) -> Vec<u8> {
        let Self { generation, audit } = self;
        let mac = keys.vouch_for_anchor(generation, audit);
        let stored = Stored { format: FORMAT, generation, audit, mac };
        let mut bytes = serde_json::to_vec(&stored).expect("an anchor is plain data");
        bytes.resize(LENGTH, b' ');
        bytes
    }
}
