//! Waiting for the vault's one writer to store the successors of refresh tokens.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::model::{Code, Refusal};

#[derive(Default)]
pub struct Renewals {
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    /// Wakes the writer.
    bell: OnceLock<Arc<Notify>>,
}

impl Renewals {
    pub(super) fn ring_with(&self, bell: &Arc<Notify>) {
        self.bell.get_or_init(|| bell.clone());
    }

    /// For the writer. If anyone is waiting, it runs `store`, which says whether it worked.
    pub fn serve(&self, store: impl FnOnce() -> bool) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        if !waiting.is_empty() && store() {
            for done in waiting {
                let _ = done.send(());
            }
        }
    }

    /// Returns once every successor so far is on the disk.
    pub(super) async fn stored(&self) -> Result<(), Refusal> {
        let (done, stored) = oneshot::channel();
        if let Some(bell) = self.bell.get() {
            self.waiting.lock().push(done);
            bell.notify_one();
        } else {
            drop(done);
        }
        stored.await.map_err(|_| {
            Code::VaultUnavailable.because(
                "a new refresh token could not be stored, so nothing was sent; the daemon's log has the cause",
            )
        })
    }
}
