//! The records that the collector has yet to get. The log itself is the queue.

use serde::{Deserialize, Serialize};

use crate::audit::{Head, Tail};
use crate::sys::{Dir, FileError, Layout};

const FILE: &str = "mirror.json";
const FORMAT: u32 = 1;
const LARGEST_BATCH: usize = 1 << 20;

/// The last record that the collector has acknowledged.
#[derive(Serialize, Deserialize)]
struct Cursor {
    format: u32,
    delivered: Head,
}

pub struct Backlog {
    layout: Layout,
    lines: Tail,
    /// Read, and not yet acknowledged.
    pub batch: Vec<Vec<u8>>,
    pub delivered: u64,
}

impl Backlog {
    /// Resumes after the cursor. If the log does not have that very record, it is another log, or
    /// was cut, and everything is sent again.
    pub fn open(layout: &Layout) -> Result<Self, FileError> {
        let saved = Dir::open(&layout.state)?.read(FILE, 4096).unwrap_or_default();
        let cursor =
            serde_json::from_slice::<Cursor>(&saved).ok().filter(|cursor| cursor.format == FORMAT);
        let known = cursor.map(|cursor| cursor.delivered).unwrap_or_default();
        let mut lines = Tail::from_record(&layout.audit, known.seq)?;
        let mut delivered = known.seq;
        if lines.next_line()?.and_then(Head::of_line) != Some(known) {
            (lines, delivered) = (Tail::from_start(&layout.audit)?, 0);
        }
        Ok(Self { layout: layout.clone(), lines, batch: Vec::new(), delivered })
    }

    pub fn fill(&mut self, most: usize) -> Result<(), FileError> {
        let mut size: usize = self.batch.iter().map(Vec::len).sum();
        while self.batch.len() < most && size < LARGEST_BATCH {
            let Some(line) = self.lines.next_line()? else { break };
            if Head::of_line(line).is_some() {
                size += line.len();
                self.batch.push(line.to_vec());
            }
        }
        Ok(())
    }

    /// Notes that the collector has the first `count` records of the batch.
    pub fn acknowledge(&mut self, count: usize) -> Result<(), FileError> {
        let Some(delivered) =
            self.batch.drain(..count).next_back().as_deref().and_then(Head::of_line)
        else {
            return Ok(());
        };
        self.delivered = delivered.seq;
        let cursor = serde_json::to_vec(&Cursor { format: FORMAT, delivered })
            .expect("the cursor is plain data");
        Dir::open(&self.layout.state)?.replace(FILE, &cursor)
    }
}
