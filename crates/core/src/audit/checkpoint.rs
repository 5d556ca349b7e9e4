//! The log's half of the anchor: how far the log is known to have reached the disk.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::chain::{ChainKey, RecordLine};
use super::{Head, Tail};
use crate::sys::{Dir, FileError};

const FILE: &str = "checkpoint.json";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    format: u32,
    pub head: Head,
    /// Without this, whoever cuts the log could copy its new last link here.
    #[serde(with = "const_hex::serde::no_prefix")]
    mac: [u8; 32],
}

impl Checkpoint {
    pub fn new(head: Head, key: &ChainKey) -> Self {
        Self { format: FORMAT, head, mac: key.vouch_for(&head) }
    }

    /// `None` if it is missing or damaged. It is not authenticated yet.
    pub fn read(state: &Path) -> Option<Self> {
        let bytes = Dir::open(state).and_then(|dir| dir.read(FILE, 4096)).ok()?;
        serde_json::from_slice::<Self>(&bytes)
            .ok()
            .filter(|found| found.format == FORMAT && found.head.is_possible())
    }

    pub fn write(&self, state: &Path) -> Result<(), FileError> {
        Dir::open(state)?
            .replace(FILE, &serde_json::to_vec(self).expect("a checkpoint is plain data"))
    }

    pub fn remove(state: &Path) {
        let _ = Dir::open(state).and_then(|dir| dir.remove(FILE));
    }

    pub fn is_authentic(&self, key: &ChainKey, floor: Option<u64>) -> bool {
        floor.is_none_or(|floor| self.head.seq >= floor)
            && subtle::ConstantTimeEq::ct_eq(&key.vouch_for(&self.head)[..], &self.mac[..]).into()
    }

    /// Whether the log in `folder`, which now ends at `end`, still has the record that this names.
    pub fn is_in(&self, folder: &Path, end: &Head) -> Result<bool, FileError> {
        if self.head == *end || self.head.seq == 0 {
            return Ok(true);
        }
        let mut lines = Tail::from_record(folder, self.head.seq)?;
        Ok(lines
            .next_line()?
            .and_then(RecordLine::parse)
            .is_some_and(|line| line.head == self.head))
    }
}
