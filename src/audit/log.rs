//! Appending to the log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use parking_lot::Mutex;

use super::chain::{ChainKey, Line};
use super::{Event, Head, files};
use crate::sys::{Dir, FileError, Key};

/// The one writer of a log. Its owner holds the installation's lock.
pub struct Log(Mutex<Writer>);

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "the last line of {} is not an audit record; `enigmagent audit verify` says more, and \
         moving the log's files to another folder begins a new log",
        .0.display()
    )]
    Damaged(PathBuf),
    #[error("the audit log cannot be written; check the free space and permissions of its folder")]
    Unwritable,
}

struct Writer {
    dir: Dir,
    file: Arc<File>,
    /// The length of the file's whole records, and the last of them.
    length: u64,
    written: Head,
    /// Records that wait for the next write, and the last of them.
    pending: Vec<u8>,
    head: Head,
    batch: Batch,
    key: Option<ChainKey>,
    /// The last write failed, and may have left part of a record behind.
    failing: bool,
    synced: u64,
}

/// Shared by the records of one write, and set to whether it succeeded.
type Batch = Arc<OnceLock<bool>>;

impl Log {
    /// Opens the log in `folder` to continue its chain.
    pub fn open(folder: &Path) -> Result<Self, AuditError> {
        let dir = Dir::create(folder)?;
        let names = files::list(&dir)?;
        let name = names.last().cloned().unwrap_or_else(|| files::name(1));
        let file = dir.appender(&name)?;
        let (length, dropped_bytes) = drop_partial_record(&file)
            .map_err(|cause| FileError::new("repair", &dir.path(&name), cause))?;
        let head = last_head(&dir, &names)?;
        let log = Self(Mutex::new(Writer {
            dir,
            file: Arc::new(file),
            length,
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

    /// The last record that reached the operating system.
    pub fn head(&self) -> Head {
        self.0.lock().written
    }

    /// Hands a record to the operating system now.
    pub fn write(&self, event: &Event) -> Result<(), AuditError> {
        self.settle(&self.enqueue(event))
    }

    /// Hands a record to the operating system, in one write with those of all the other calls
    /// that are ready to run.
    pub fn record(&self, event: &Event) -> impl Future<Output = Result<(), AuditError>> + use<'_> {
        let batch = self.enqueue(event);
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
            writer.reopen_if_removed()?;
            if writer.synced == writer.written.seq {
                return Ok(());
            }
            (writer.file.clone(), writer.written.seq)
        };
        file.sync_data().map_err(|_| AuditError::Unwritable)?;
        self.0.lock().synced = seq;
        Ok(())
    }

    fn enqueue(&self, event: &Event) -> Batch {
        let writer = &mut *self.0.lock();
        writer.head.append(event, writer.key.as_ref(), &mut writer.pending);
        writer.batch.clone()
    }

    fn settle(&self, batch: &Batch) -> Result<(), AuditError> {
        if batch.get().is_none() {
            self.0.lock().flush();
        }
        if batch.get() == Some(&true) { Ok(()) } else { Err(AuditError::Unwritable) }
    }
}

impl Writer {
    fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let result = self.write_pending();
        match &result {
            Ok(()) => {
                self.length += self.pending.len() as u64;
                self.written = self.head;
                if self.failing {
                    tracing::info!("the audit log can be written again");
                }
            }
            Err(cause) => {
                self.head = self.written;
                let _ = self.file.set_len(self.length);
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
        if self.failing {
            self.reopen_if_removed().map_err(io::Error::other)?;
            self.file.set_len(self.length)?;
        }
        (&*self.file).write_all(&self.pending)
    }

    /// Writes to a removed file succeed and are lost, so carry on in a new one.
    fn reopen_if_removed(&mut self) -> Result<(), AuditError> {
        if self.file.metadata().is_ok_and(|file| file.nlink() > 0) {
            return Ok(());
        }
        self.failing = true;
        self.dir = Dir::create(&self.dir.path(""))?;
        self.file = Arc::new(self.dir.appender(&files::name(self.written.seq + 1))?);
        self.length = 0;
        tracing::error!("the audit log's file was removed; the chain continues in a new one");
        Ok(())
    }
}

/// Cuts the file back to its last line end. Returns the new length and how much was cut.
fn drop_partial_record(file: &File) -> io::Result<(u64, u64)> {
    let length = file.metadata()?.len();
    let (whole, _) = files::lines_back(file, length, 1)?;
    if whole < length {
        file.set_len(whole)?;
    }
    Ok((whole, length - whole))
}

fn last_head(dir: &Dir, names: &[String]) -> Result<Head, AuditError> {
    let last_line = |file: File| -> io::Result<Option<Vec<u8>>> {
        let Some(end) = file.metadata()?.len().checked_sub(1) else { return Ok(None) };
        let (start, _) = files::lines_back(&file, end, 1)?;
        let mut line = vec![0; (end - start) as usize];
        file.read_exact_at(&mut line, start)?;
        Ok(Some(line))
    };
    for name in names.iter().rev() {
        let path = dir.path(name);
        let line = last_line(dir.reader(name)?).map_err(|e| FileError::new("read", &path, e))?;
        if let Some(line) = line {
            return Line::parse(&line).map(|line| line.head).ok_or(AuditError::Damaged(path));
        }
    }
    Ok(Head::default())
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
