//! Checking the chain, and naming the first place where it breaks.

use std::path::Path;

use super::chain::{ChainKey, Line};
use super::event::UNKEYED_EVENTS;
use super::{Head, Tail};
use crate::sys::{FileError, Key};

pub struct Verified {
    pub records: u64,
    /// Records at the end that were written while locked, and that no key vouches for yet.
    pub unsealed: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error(transparent)]
    Unreadable(#[from] FileError),
    #[error("record {seq} was edited ({at})")]
    Edited { seq: u64, at: String },
    #[error("record {first} or one after it, up to record {seq}, was edited ({at})")]
    EditedWhileUnsealed { first: u64, seq: u64, at: String },
    #[error("record {seq} was removed ({at})")]
    Removed { seq: u64, at: String },
    #[error("record {seq} was reordered: record {found} stands in its place ({at})")]
    Reordered { seq: u64, found: u64, at: String },
    #[error("a line was inserted before record {seq} ({at})")]
    Inserted { seq: u64, at: String },
}

/// Checks every record. The log must reach `known`, a head that it is known to have had.
pub fn verify(folder: &Path, audit_key: &Key, known: Head) -> Result<Verified, Broken> {
    let key = ChainKey::new(audit_key);
    let mut lines = Tail::from_start(folder)?;
    let mut head = Head::default();
    let mut unsealed = 0;
    while let Some(line) = lines.next_line()? {
        let seq = head.seq + 1;
        let line = Line::parse(line);
        let found = line.as_ref().map(|line| line.head.seq);
        let Some(line) = line.filter(|line| line.head.seq == seq) else {
            return Err(misplaced(&mut lines, seq, found)?);
        };
        // Anyone can compute a plain hash, so it may not stand in for the MAC of a call.
        let is_forged = !line.is_keyed && !UNKEYED_EVENTS.contains(&line.event);
        let is_replaced = seq == known.seq && line.head != known;
        if is_forged || is_replaced || !line.follows(&head, &key) {
            let could_be_earlier = unsealed > 0 && !is_forged && (line.is_keyed || is_replaced);
            let at = lines.position();
            return Err(if could_be_earlier {
                Broken::EditedWhileUnsealed { first: seq - unsealed, seq, at }
            } else {
                Broken::Edited { seq, at }
            });
        }
        unsealed = if line.is_keyed { 0 } else { unsealed + 1 };
        head = line.head;
    }
    // Every log begins with the keyed record of `init`, so an empty one has lost records too.
    if head.seq < known.seq.max(1) {
        return Err(Broken::Removed { seq: head.seq + 1, at: "the log ends before it".into() });
    }
    Ok(Verified { records: head.seq, unsealed })
}

/// Works out what became of record `seq`, now that something else stands in its place.
fn misplaced(lines: &mut Tail, seq: u64, found: Option<u64>) -> Result<Broken, FileError> {
    let at = lines.position();
    let mut next = None;
    while let Some(line) = lines.next_line()? {
        let later = Line::parse(line).map(|line| line.head.seq);
        if later == Some(seq) {
            return Ok(match found {
                Some(found) if found > seq => Broken::Reordered { seq, found, at },
                _ => Broken::Inserted { seq, at },
            });
        }
        next = next.or(later);
    }
    let is_gap = found.is_some_and(|found| found > seq && next != Some(seq + 1));
    Ok(if is_gap { Broken::Removed { seq, at } } else { Broken::Edited { seq, at } })
}
