//! Appending to the log.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use parking_lot::Mutex;

use super::chain::ChainKey;
use super::segment::{self, Segment};
use super::{Event, Head, files, retention};
use crate::manifest::Retention;
use crate::sys::{Dir, FileError, Key};

/// The one writer of a log. Its owner holds the installation's lock.
pub struct Log(Mutex<Writer>);

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "audit_unavailable: the audit log cannot be written; check the free space and permissions of its folder"
    )]
    Unwritable,
}

struct Writer {
    folder: PathBuf,
    dir: Dir,
    segment: Segment,
    retention: Retention,
    /// The last record that reached the operating system.
    written: Head,
    /// Records that wait for the next write, and the last of them.
    pending: Vec<u8>,
    head: Head,
    batch: Batch,
    key: Option<ChainKey>,
    failing: bool,
    synced: u64,
}

/// Shared by the records of one write, and set to whether it succeeded.
type Batch = Arc<OnceLock<bool>>;

impl Log {
    /// Opens the log in `folder` to continue its chain.
    pub fn open(folder: &Path) -> Result<Self, AuditError> {
        let dir = Dir::create(folder)?;
        let name = files::list(&dir)?.pop().unwrap_or_else(|| files::name(1));
        let (segment, dropped_bytes) = Segment::open(&dir, name)?;
        let head = segment::last_head(&dir)?;
        let log = Self(Mutex::new(Writer {
            folder: folder.to_owned(),
            dir,
            segment,
            retention: Retention::default(),
            written: head,
            pending: Vec::new(),
            head,
            batch: Batch::default(),
            key: None,
            failing: false,
            synced: head.seq,
        }));
        if dropped_bytes > 0 {
            log.write(&Event::Repaired { dropped_bytes })?;
        }
        Ok(log)
    }

    /// Without a key, records are only hashed.
    pub fn set_key(&self, audit_key: Option<&Key>) {
        self.0.lock().key = audit_key.map(ChainKey::new);
    }

    pub fn set_retention(&self, retention: Retention) {
        self.0.lock().retention = retention;
    }

    /// Removes the files that retention no longer wants, each after a keyed record that says
    /// where the chain now begins. That needs the key, so it waits while the vault is locked.
    pub fn prune(&self) -> Result<(), AuditError> {
        let (folder, retention) = {
            let writer = self.0.lock();
            (writer.folder.clone(), writer.retention)
        };
        let dir = Dir::open(&folder)?;
        while let Some((name, through)) = retention::oldest_due(&dir, &retention)? {
            let batch = {
                let mut writer = self.0.lock();
                if writer.key.is_none() {
                    return Ok(());
                }
                writer.enqueue(&Event::Pruned { through })
            };
            self.settle(&batch)?;
            self.sync()?;
            dir.remove(&name)?;
        }
        Ok(())
    }

    /// The last record that reached the operating system.
    pub fn written(&self) -> Head {
        self.0.lock().written
    }

    /// Hands a record to the operating system now.
    pub fn write(&self, event: &Event) -> Result<(), AuditError> {
        let batch = self.0.lock().enqueue(event);
        self.settle(&batch)
    }

    /// Hands a record to the operating system, in one write with those of all the other calls
    /// that are ready to run.
    pub fn record(&self, event: &Event) -> impl Future<Output = Result<(), AuditError>> + use<'_> {
        let batch = self.0.lock().enqueue(event);
        async move {
            let_others_run().await;
            self.settle(&batch)
        }
    }

    /// Flushes the file to disk. This blocks, but holds up no writer meanwhile.
    pub fn sync(&self) -> Result<(), AuditError> {
        let (file, seq) = {
            let mut writer = self.0.lock();
            writer.flush();
            if writer.synced == writer.written.seq {
                return Ok(());
            }
            (writer.segment.file.clone(), writer.written.seq)
        };
        file.sync_data().map_err(|_| AuditError::Unwritable)?;
        self.0.lock().synced = seq;
        Ok(())
    }

    fn settle(&self, batch: &Batch) -> Result<(), AuditError> {
        if batch.get().is_none() {
            self.0.lock().flush();
        }
        if batch.get() == Some(&true) { Ok(()) } else { Err(AuditError::Unwritable) }
    }
}

impl Writer {
    fn enqueue(&mut self, event: &Event) -> Batch {
        self.head.append(event, self.key.as_ref(), &mut self.pending);
        self.batch.clone()
    }

    fn flush(&mut self) {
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
                self.head = self.written;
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
            self.segment = Segment::open(&self.dir, files::name(self.written.seq + 1))
                .map_err(io::Error::other)?
                .0;
        }
        self.segment.append(&self.pending)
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

/// Goes to the back of the run queue. Tokio's `yield_now` would also poll for I/O, at the price
/// of a system call.
async fn let_others_run() {
    let mut waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
