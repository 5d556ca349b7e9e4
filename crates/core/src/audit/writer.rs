//! The state behind the log's lock: the open file, the chain's head, and the records that wait.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::SetOnce;

use super::chain::ChainKey;
use super::segment::{self, Segment};
use super::{Event, Head, files};
use crate::clock::Clock;
use crate::manifest::Retention;
use crate::sys::{self, Dir, FileError};

pub struct Writer {
    folder: PathBuf,
    dir: Dir,
    pub segment: Segment,
    pub retention: Retention,
    pub key: Option<ChainKey>,
    /// The last record that reached the operating system.
    pub written: Head,
    /// Records that wait for the next write, and the last of them.
    pending: Vec<u8>,
    head: Head,
    batch: Batch,
    failing: bool,
    clock: Clock,
    /// The generation of `state.db`, and the latest that a record has named.
    pub state: (Arc<AtomicU64>, u64),
}

/// Shared by the records of one write, and set to whether it succeeded.
pub type Batch = Arc<SetOnce<bool>>;

impl Writer {
    /// Continues from the last record, or from `known` if the log has lost that, which leaves the
    /// gap plain to see. Also returns how many bytes of half a record were dropped.
    pub fn open(folder: &Path, known: Head, clock: Clock) -> Result<(Self, u64), FileError> {
        let dir = Dir::create(folder)?;
        let name = files::list(&dir)?.pop().unwrap_or_else(|| files::name(known.seq + 1));
        let (segment, dropped) = Segment::open(&dir, name)?;
        let head =
            Some(segment::last_head(&dir)?).filter(|last| last.seq >= known.seq).unwrap_or(known);
        let writer = Self {
            folder: folder.to_owned(),
            dir,
            segment,
            retention: Retention::default(),
            key: None,
            written: head,
            pending: Vec::new(),
            head,
            batch: Batch::default(),
            failing: false,
            clock,
            state: Default::default(),
        };
        Ok((writer, dropped))
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn enqueue(&mut self, event: &Event) -> Batch {
        let (generation, named) = (self.state.0.load(Ordering::Acquire), &mut self.state.1);
        let news = (std::mem::replace(named, generation) != generation).then_some(generation);
        self.head.append(event, news, self.key.as_ref(), &mut self.pending);
        self.batch.clone()
    }

    pub fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let result = self.write_pending();
        match &result {
            Ok(()) => {
                self.written = self.head;
                if self.failing {
                    tracing::info!("the audit log can be written again");
                }
            }
            Err(cause) => {
                (self.head, self.state.1) = (self.written, 0);
                if !self.failing {
                    tracing::error!(
                        "the audit log cannot be written, so calls are refused: {cause}"
                    );
                }
            }
        }
        self.failing = result.is_err();
        self.pending.clear();
        let _ = std::mem::take(&mut self.batch).set(result.is_ok());
    }

    fn write_pending(&mut self) -> io::Result<()> {
        if !self.segment.is_in_place(&self.dir) {
            self.carry_on().map_err(io::Error::other)?;
        }
        if self.segment.is_finished(self.retention.file_size) {
            self.segment.file.sync_data()?;
            sys::uncache(&self.segment.file);
            self.segment = Segment::open(&self.dir, files::name(self.written.seq + 1))
                .map_err(io::Error::other)?
                .0;
        }
        self.segment.append(&self.pending)?;
        // Retention goes by this, and must not find the file older than it is.
        if self.clock.disagreement().behind.is_some()
            && let Ok(now) = self.clock.now().try_into()
        {
            let _ = self.segment.file.set_modified(now);
        }
        Ok(())
    }

    /// Something else has moved, replaced or cut the file. Whatever is left of it stays as it is.
    fn carry_on(&mut self) -> Result<(), FileError> {
        self.dir = Dir::create(&self.folder)?;
        let is_copy = self
            .dir
            .inode_and_length(&self.segment.name)
            .is_some_and(|(_, length)| length == self.segment.length);
        let name =
            if is_copy { self.segment.name.clone() } else { files::name(self.written.seq + 1) };
        tracing::warn!(
            "the audit log's file was changed by something else; the chain continues in {name}"
        );
        self.segment = Segment::open(&self.dir, name)?.0;
        Ok(())
    }
}
