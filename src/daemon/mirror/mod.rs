//! Copying the audit log to a collector, at least once. No call ever waits for this.

mod backlog;
mod format;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::manifest::MirrorFormat;
use crate::sys::{FileError, Layout};
use backlog::Backlog;

const MOST_RECORDS: usize = 1000;
const POLL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const LAST_TRY: Duration = Duration::from_secs(2);

pub struct Mirror {
    layout: Layout,
    broker: Arc<Broker>,
    backlog: Arc<Mutex<Option<Backlog>>>,
    delivered: AtomicU64,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the collector answered {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Other(String),
}

impl Mirror {
    pub fn new(layout: Layout, broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { layout, broker, backlog: Arc::default(), delivered: AtomicU64::new(0) })
    }

    /// The last record that retention may remove.
    pub fn no_longer_needed(&self) -> u64 {
        if self.broker.manifest().mirror.is_some() {
            self.delivered.load(Ordering::Relaxed)
        } else {
            u64::MAX
        }
    }

    /// Delivers until `stop`, and then once more. What that misses goes after the next start.
    ///
    /// A batch that is on its way at `stop` is seen through, or it would be sent twice.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let all = async {
            self.follow(&stop).await;
            while self.deliver(MOST_RECORDS).await.is_ok_and(|count| count > 0) {}
        };
        tokio::select! {
            () = all => {}
            () = stop.cancelled().then(|()| tokio::time::sleep(LAST_TRY)) => {}
        }
    }

    async fn follow(&self, stop: &CancellationToken) {
        let (mut pause, mut most) = (POLL, MOST_RECORDS);
        while !stop.is_cancelled() {
            match self.deliver(most).await {
                Ok(count) if count == most => continue,
                Ok(_) if pause > POLL => {
                    tracing::info!("the audit mirror is up to date again");
                    pause = POLL;
                }
                Ok(_) => {}
                Err(Failure::Status(StatusCode::PAYLOAD_TOO_LARGE)) if most > 1 => {
                    most /= 2;
                    continue;
                }
                Err(failure) => {
                    if pause == POLL {
                        tracing::warn!(
                            "the audit mirror is behind, and will catch up from the local log: {failure}"
                        );
                    }
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
            stop.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    /// Sends one batch, and returns how many records it had.
    async fn deliver(&self, most: usize) -> Result<usize, Failure> {
        let format = self.broker.manifest().mirror.as_ref().map(|mirror| mirror.format);
        let Some(format) = format.filter(|_| self.broker.is_unlocked()) else { return Ok(0) };
        let (count, body) =
            self.on_backlog(move |backlog| next_body(backlog, most, format)).await?;
        if count > 0 {
            let sent = self.broker.mirror(body.into()).await;
            let status = sent.map_err(|refusal| Failure::Other(refusal.message.into_owned()))?;
            if !status.is_success() {
                return Err(Failure::Status(status));
            }
            self.on_backlog(move |backlog| backlog.acknowledge(count)).await?;
        }
        Ok(count)
    }

    /// Reading and encoding happen off the thread that serves calls.
    async fn on_backlog<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Backlog) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, Failure> {
        let (shared, layout) = (self.backlog.clone(), self.layout.clone());
        let working = tokio::task::spawn_blocking(move || {
            let mut slot = shared.lock();
            // After an error it is gone, and is opened afresh from the cursor.
            let mut backlog = slot.take().map_or_else(|| Backlog::open(&layout), Ok)?;
            let result = work(&mut backlog)?;
            Ok::<_, FileError>((result, slot.insert(backlog).delivered))
        });
        let (result, delivered) =
            working.await.map_err(|_| Failure::Other("an internal error".into()))??;
        self.delivered.store(delivered, Ordering::Relaxed);
        Ok(result)
    }
}

fn next_body(
    backlog: &mut Backlog,
    most: usize,
    format: MirrorFormat,
) -> Result<(usize, Vec<u8>), FileError> {
    backlog.fill(most)?;
    let count = backlog.batch.len().min(most);
    Ok((count, format::encode(&backlog.batch[..count], format)))
}
