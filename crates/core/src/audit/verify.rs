//! Checking the chain, and naming the first place where it breaks.

use std::path::Path;

use super::chain::{ChainKey, RecordLine};
use super::checkpoint::Checkpoint;
use super::{Head, Tail, files};
use crate::sys::{Dir, FileError, Key, Layout};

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
    #[error(
        "its checkpoint, checkpoint.json, is missing, damaged or an old one, so its end may have been cut off"
    )]
    NoCheckpoint,
    #[error("it has no record {0} to start from; `enigmagent audit tail` shows the latest")]
    NoSuchRecord(u64),
    #[error(
        "record {seq} says that the log did not match its checkpoint then, so records before it may be gone ({at})"
    )]
    Unanchored { seq: u64, at: String },
}

/// Checks every record, or with `from` every record after that one.
///
/// The log must reach its checkpoint, which must be past the vault's `floor`, and `running` if a
/// daemon says that it has got further.
pub fn verify(
    layout: &Layout,
    audit_key: &Key,
    floor: u64,
    running: Option<Head>,
    from: Option<u64>,
) -> Result<Verified, Broken> {
    let oldest = || Ok::<_, FileError>(files::list(&Dir::open(&layout.audit)?)?.into_iter().next());
    // Retention may remove a file between two looks at the folder, which is no fault in the log.
    for _ in 0..20 {
        let before = oldest()?;
        match walk_once(layout, audit_key, floor, running, from) {
            Err(Broken::Removed { .. } | Broken::Unreadable(_)) if oldest()? != before => {}
            verdict => return verdict,
        }
    }
    walk_once(layout, audit_key, floor, running, from)
}

fn walk_once(
    layout: &Layout,
    audit_key: &Key,
    floor: u64,
    running: Option<Head>,
    from: Option<u64>,
) -> Result<Verified, Broken> {
    let key = ChainKey::new(audit_key);
    let checkpoint = Checkpoint::read(&layout.state)
        .filter(|checkpoint| checkpoint.is_authentic(&key, Some(floor)));
    let known = running
        .into_iter()
        .chain(checkpoint.map(|checkpoint| checkpoint.head))
        .max_by_key(|head| head.seq);
    let mut lines = from.map_or_else(
        || Tail::from_start(&layout.audit),
        |seq| Tail::from_record(&layout.audit, seq),
    )?;
    let head = match from {
        Some(seq) => (lines.next_line()?.and_then(Head::of_line).filter(|head| head.seq == seq))
            .ok_or(Broken::NoSuchRecord(seq))?,
        None => beginning(&layout.audit)?,
    };
    let mut walk = Walk { key, known: known.unwrap_or_default(), head, tally: Verified::default() };
    while let Some(line) = lines.next_line()? {
        if let Err(fault) = walk.step(line) {
            return Err(walk.explain(fault, &mut lines)?);
        }
    }
    // Half a record is a write in progress, or a crash. A whole one has only lost its line end.
    if RecordLine::parse(lines.unfinished()).is_some()
        && let Err(fault) = walk.step(lines.unfinished())
    {
        return Err(walk.explain(fault, &mut lines)?);
    }
    if walk.tally.records == 0 && from.is_none() || walk.head.seq < walk.known.seq {
        return Err(Broken::Removed {
            seq: walk.head.seq + 1,
            at: "the log ends before it".into(),
        });
    }
    checkpoint.map(|_| walk.tally).ok_or(Broken::NoCheckpoint)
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
        .and_then(RecordLine::parse)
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
    Unanchored,
    Edited,
    /// Its link does not fit, and the plain hashes before it could have been recomputed.
    EditedOrEarlier,
}

impl Walk {
    fn step(&mut self, text: &[u8]) -> Result<(), Fault> {
        let unreadable = if text.trim_ascii().is_empty() { Fault::Blank } else { Fault::NoRecord };
        let line = RecordLine::parse(text).ok_or(unreadable)?;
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
        if line.head.seq == 1 && !line.is_beginning() {
            return Err(Fault::NoInit);
        }
        if line.is_unanchored() {
            return Err(Fault::Unanchored);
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
                if RecordLine::parse(line).is_some_and(|line| line.head.seq == seq) {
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
            Fault::Unanchored => Broken::Unanchored { seq, at },
            Fault::NoRecord | Fault::Edited => Broken::Edited { seq, at },
            Fault::EditedOrEarlier => {
                Broken::EditedWhileUnsealed { first: seq - self.tally.unsealed, seq, at }
            }
        })
    }
}
