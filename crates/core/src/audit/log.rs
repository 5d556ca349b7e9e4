//! Appending to the log, and making it last.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::Poll;

use parking_lot::Mutex;

use super::chain::ChainKey;
use super::checkpoint::Checkpoint;
use super::writer::{Batch, Writer};
use super::{Event, Head, retention};
use crate::clock::Clock;
use crate::manifest::Retention;
use crate::schedule;
use crate::sys::{Dir, FileError, Key, Layout};

/// The one writer of a log. Its owner holds the installation's lock.
pub struct Log {
    layout: Layout,
    clock: Clock,
    writer: Mutex<Writer>,
    /// Held for a whole flush to disk, which must hold up no call.
    durable: Mutex<Durable>,
    /// How many calls have a record and no outcome yet.
    pub(super) open_calls: AtomicUsize,
}

#[derive(Default)]
struct Durable {
    synced: u64,
    /// `None` until the checkpoint on disk has been held against the log.
    checkpointed: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "audit_unavailable: the audit log cannot be written; check the free space and permissions of its folder"
    )]
    Unwritable,
}

impl Log {
    /// Opens the log to continue its chain. Until it has a key, records are only hashed.
    pub fn open(layout: &Layout, clock: &Clock) -> Result<Self, AuditError> {
        let known = Checkpoint::read(&layout.state).map(|checkpoint| checkpoint.head);
        let (writer, dropped_bytes) =
            Writer::open(&layout.audit, known.unwrap_or_default(), clock.clone())?;
        let log = Self {
            layout: layout.clone(),
            clock: clock.clone(),
            writer: writer.into(),
            durable: Mutex::default(),
            open_calls: 0.into(),
        };
        if dropped_bytes > 0 {
            log.write(&Event::Repaired { dropped_bytes })?;
        }
        Ok(log)
    }

    /// From here on the checkpoint moves with the log. So first, if the two disagree, that goes on
    /// the record for good.
    ///
    /// The vault knows a `floor` that the checkpoint has reached, which rules out an older one.
    /// There is none for a vault that comes from elsewhere, and then no checkpoint is needed.
    pub fn set_key(&self, audit_key: &Key, floor: Option<u64>) -> Result<(), AuditError> {
        let key = ChainKey::new(audit_key);
        let mut durable = self.durable.lock();
        let reached = match durable.checkpointed {
            None => self.compare_with_checkpoint(&key, floor)?,
            compared => compared,
        };
        self.writer.lock().key = Some(key);
        if reached.is_none() {
            tracing::error!(
                "the audit log does not match its checkpoint; run `enigmagent audit verify`"
            );
            self.write(&Event::Unanchored).inspect_err(|_| self.forget_key())?;
        }
        durable.checkpointed = reached.or(Some(0));
        Ok(())
    }

    /// The record up to which the checkpoint vouches for the log, or `None` if the two disagree.
    fn compare_with_checkpoint(
        &self,
        key: &ChainKey,
        floor: Option<u64>,
    ) -> Result<Option<u64>, FileError> {
        let end = self.written();
        match Checkpoint::read(&self.layout.state) {
            Some(found) => {
                let is_whole =
                    found.is_authentic(key, floor) && found.is_in(&self.layout.audit, &end)?;
                Ok(is_whole.then_some(found.head.seq))
            }
            None if floor.is_none_or(|floor| floor == 0 && end.seq == 0) => {
                Checkpoint::new(end, key).write(&self.layout.state).map(|()| Some(0))
            }
            None => Ok(None),
        }
    }

    /// The record that the checkpoint on disk names.
    pub fn checkpointed(&self) -> u64 {
        self.durable.lock().checkpointed.unwrap_or(0)
    }

    pub fn forget_key(&self) {
        self.writer.lock().key = None;
    }

    /// Whenever this generation of `state.db` has gone up, the next record names it.
    pub fn follow_state(&self, generation: Arc<AtomicU64>) {
        let named = generation.load(Ordering::Acquire);
        self.writer.lock().state = (generation, named);
    }

    /// Logs each step that the system clock has made, and keeps the clock's file up to date.
    pub fn report_clock(&self) -> Result<(), AuditError> {
        for step in self.clock.take_steps() {
            let length = crate::model::length_of_time(step.unsigned_abs());
            let way = if step.is_negative() { "back" } else { "forward" };
            tracing::warn!(
                "the system clock stepped {way} by {length}; nothing is deleted or prolonged because of it"
            );
            self.write(&Event::ClockStep { seconds: step.as_secs() })?;
        }
        Ok(self.clock.save_if_due()?)
    }

    pub fn set_retention(&self, retention: Retention) {
        self.writer.lock().retention = retention;
    }

    /// The last record that reached the operating system.
    pub fn written(&self) -> Head {
        self.writer.lock().written
    }

    /// Hands a record to the operating system now.
    pub fn write(&self, event: &Event) -> Result<(), AuditError> {
        let batch = self.writer.lock().enqueue(event);
        self.settle(&batch)
    }

    /// Hands a record to the operating system, in one write with those of all the other calls
    /// that are ready to run. The first of them makes the write, and the rest wait for that.
    pub fn record(&self, event: &Event) -> impl Future<Output = Result<(), AuditError>> + use<'_> {
        let (batch, is_first) = {
            let mut writer = self.writer.lock();
            let is_first = !writer.has_pending();
            (writer.enqueue(event), is_first)
        };
        // A worker does not wait, or the rest of its step would fall to the event loop.
        let is_on_worker = schedule::is_on_worker();
        let flush = (is_first || is_on_worker).then(|| FlushOnDrop(self));
        let has_company = self.open_calls.load(Ordering::Relaxed) > 0 && !is_on_worker;
        async move {
            if is_first && has_company {
                let_others_run().await;
            }
            drop(flush);
            written(Some(batch.wait().await))
        }
    }

    /// Hands over the records that wait for a shared write.
    pub fn flush(&self) {
        self.writer.lock().flush();
    }

    /// Flushes the file to disk, and only then moves the checkpoint, so that a loss of power
    /// raises no false alarm.
    pub fn sync(&self) -> Result<(), AuditError> {
        let mut durable = self.durable.lock();
        let (file, head, checkpoint) = {
            let mut writer = self.writer.lock();
            writer.flush();
            let checkpoint = writer.key.as_ref().map(|key| Checkpoint::new(writer.written, key));
            (writer.segment.file.clone(), writer.written, checkpoint)
        };
        if durable.synced != head.seq {
            file.sync_data().map_err(|_| AuditError::Unwritable)?;
            durable.synced = head.seq;
        }
        if let Some(checkpoint) = checkpoint.filter(|_| durable.checkpointed != Some(head.seq)) {
            checkpoint.write(&self.layout.state)?;
            durable.checkpointed = Some(head.seq);
        }
        Ok(())
    }

    /// Removes the files that retention no longer wants and that have no record after `up_to`.
    /// Each goes after a keyed record that says where the chain now begins, so this waits while
    /// the vault is locked.
    pub fn prune(&self, up_to: u64) -> Result<(), AuditError> {
        let (dir, retention) = (Dir::open(&self.layout.audit)?, self.writer.lock().retention);
        while let Some((name, through)) = retention::oldest_due(&dir, &retention, &self.clock)? {
            let batch = {
                let mut writer = self.writer.lock();
                if writer.key.is_none() || through.seq > up_to {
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

    fn settle(&self, batch: &Batch) -> Result<(), AuditError> {
        if batch.get().is_none() {
            self.flush();
        }
        written(batch.get())
    }
}

fn written(has_succeeded: Option<&bool>) -> Result<(), AuditError> {
    if has_succeeded == Some(&true) { Ok(()) } else { Err(AuditError::Unwritable) }
}

/// Others wait for this write, so it happens even if its own call is given up.
struct FlushOnDrop<'a>(&'a Log);

impl Drop for FlushOnDrop<'_> {
    fn drop(&mut self) {
        self.0.flush();
    }
}

/// Looks for I/O once, and then goes to the back of the run queue, because an answer that has just
/// arrived takes two turns to get to its record.
async fn let_others_run() {
    tokio::task::yield_now().await;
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_batch_is_written_even_if_the_call_that_began_it_is_given_up() {
        let home = tempfile::tempdir().unwrap();
        let log = Log::open(&Layout::home(home.path()), Clock::unsaved()).unwrap();
        log.open_calls.store(1, Ordering::Relaxed);
        let (mut first, mut second) =
            (Box::pin(log.record(&Event::Stop)), Box::pin(log.record(&Event::Stop)));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        assert_eq!(log.written().seq, 0);
        drop(first);
        assert!(matches!(second.now_or_never(), Some(Ok(()))));
        assert_eq!(log.written().seq, 2);
    }
}
