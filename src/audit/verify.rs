//! Checking the chain, and naming the first place where it breaks.

use std::path::Path;

use super::chain::{ChainKey, Line};
use super::{Head, Tail};
use crate::sys::{FileError, Key};

#[derive(Default, serde::Serialize)]
pub struct Verified {
    pub records: u64,
    /// Records written while locked. The key vouches that they have not changed since the next
    /// unlock, and not for who wrote them.
    pub while_locked: u64,
    /// Those of them at the end, which no unlock has followed yet.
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
    #[error("a line was inserted after record {after} ({at})")]
    Inserted { after: u64, at: String },
}

/// Checks every record. The log must reach `known`, a head that it is known to have had.
pub fn verify(folder: &Path, audit_key: &Key, known: Head) -> Result<Verified, Broken> {
    let mut lines = Tail::from_start(folder)?;
    let mut walk = Walk {
        key: ChainKey::new(audit_key),
        known,
        head: beginning(folder)?,
        tally: Verified::default(),
    };
    while let Some(line) = lines.next_line()? {
        if let Err(fault) = walk.step(line) {
            return Err(walk.explain(fault, &mut lines)?);
        }
    }
    // Half a record is a write in progress, or a crash. A whole one has only lost its line end.
    if Line::parse(lines.unfinished()).is_some()
        && let Err(fault) = walk.step(lines.unfinished())
    {
        return Err(walk.explain(fault, &mut lines)?);
    }
    if walk.tally.records == 0 || walk.head.seq < known.seq {
        return Err(Broken::Removed {
            seq: walk.head.seq + 1,
            at: "the log ends before it".into(),
        });
    }
    Ok(walk.tally)
}

/// What the oldest record must follow: nothing, or what retention last removed before it. The
/// record that says so is taken on trust here, and is verified in its turn.
fn beginning(folder: &Path) -> Result<Head, FileError> {
    #[derive(serde::Deserialize)]
    #[serde(tag = "event", rename_all = "snake_case")]
    enum Record {
        Pruned { through: Head },
    }

    let mut beginning = Head::default();
    let oldest = Tail::from_start(folder)?
        .next_line()?
        .and_then(Line::parse)
        .map_or(u64::MAX, |line| line.head.seq);
    let mut lines = Tail::from_start(folder)?;
    let marker = memchr::memmem::Finder::new("\"event\":\"pruned\"");
    while beginning.seq + 1 < oldest
        && let Some(line) = lines.next_line()?
    {
        if let Some(Ok(Record::Pruned { through })) =
            marker.find(line).map(|_| serde_json::from_slice(line))
            && (beginning.seq..oldest).contains(&through.seq)
        {
            beginning = through;
        }
    }
    Ok(beginning)
}

struct Walk {
    key: ChainKey,
    known: Head,
    head: Head,
    tally: Verified,
}

/// What is wrong with one line, seen by itself.
enum Fault {
    Blank,
    NoRecord,
    Numbered(u64),
    NoInit,
    Edited,
    /// Its link does not fit, and the plain hashes before it could have been recomputed.
    EditedOrEarlier,
}

impl Walk {
    fn step(&mut self, text: &[u8]) -> Result<(), Fault> {
        let unreadable = if text.trim_ascii().is_empty() { Fault::Blank } else { Fault::NoRecord };
        let line = Line::parse(text).ok_or(unreadable)?;
        if line.head.seq != self.head.seq + 1 {
            let is_renumbered = line.is_renumbered(&self.head, &self.key);
            return Err(if is_renumbered { Fault::Edited } else { Fault::Numbered(line.head.seq) });
        }
        let is_replaced = line.head.seq == self.known.seq && line.head != self.known;
        if line.lacks_its_key() {
            return Err(Fault::Edited);
        }
        if is_replaced || !line.follows(&self.head, &self.key) {
            let could_be_earlier = self.tally.unsealed > 0 && (line.is_keyed || is_replaced);
            return Err(if could_be_earlier { Fault::EditedOrEarlier } else { Fault::Edited });
        }
        // Otherwise a log that was deleted whole would begin again, and verify.
        if line.head.seq == 1 && !(line.is_keyed && line.is_init()) {
            return Err(Fault::NoInit);
        }
        self.head = line.head;
        self.tally.records += 1;
        self.tally.while_locked += u64::from(!line.is_keyed);
        self.tally.unsealed = if line.is_keyed { 0 } else { self.tally.unsealed + 1 };
        Ok(())
    }

    /// Looks ahead for the record that should have come, to tell a move from a removal.
    fn explain(&self, fault: Fault, lines: &mut Tail) -> Result<Broken, FileError> {
        let (seq, at) = (self.head.seq + 1, lines.position());
        let mut comes_later = || {
            while let Some(line) = lines.next_line()? {
                if Line::parse(line).is_some_and(|line| line.head.seq == seq) {
                    return Ok(true);
                }
            }
            Ok::<_, FileError>(false)
        };
        Ok(match fault {
            Fault::Blank => Broken::Inserted { after: seq - 1, at },
            Fault::Numbered(found) if found < seq => Broken::Inserted { after: seq - 1, at },
            Fault::NoRecord if comes_later()? => Broken::Inserted { after: seq - 1, at },
            Fault::Numbered(found) if comes_later()? => Broken::Reordered { seq, found, at },
            Fault::Numbered(_) | Fault::NoInit => Broken::Removed { seq, at },
            Fault::NoRecord | Fault::Edited => Broken::Edited { seq, at },
            Fault::EditedOrEarlier => {
                Broken::EditedWhileUnsealed { first: seq - self.tally.unsealed, seq, at }
            }
        })
    }
}
