//! Waiting for the vault's one writer to store the successors of refresh tokens.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::model::{Code, Refusal, SecretName};
use crate::store::Cluster;
use crate::store::cluster::Lease;

#[derive(Default)]
pub struct Renewals {
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    /// Wakes the writer.
    bell: OnceLock<Arc<Notify>>,
    /// The writer is about to go.
    is_closed: AtomicBool,
    cluster: Mutex<Option<Arc<Cluster>>>,
    /// On the tokens that are spent, until their successors are stored.
    leases: Mutex<Vec<Lease>>,
}

impl Renewals {
    pub(in crate::custody) fn ring_with(&self, bell: &Arc<Notify>) {
        self.bell.get_or_init(|| bell.clone());
    }

    pub(in crate::custody) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub fn share_with(&self, cluster: Option<Arc<Cluster>>) {
        *self.cluster.lock() = cluster;
    }

    /// In a cluster: returns once no other host uses this token, and this one has its newest value.
    pub(in crate::custody) async fn lease(
        &self,
        name: &SecretName,
    ) -> Result<Option<Lease>, Refusal> {
        let Some(cluster) = self.cluster.lock().clone() else { return Ok(None) };
        let lease = cluster.lease(name.as_str().as_bytes()).await?;
        Ok(cluster.confirm().await.map(|()| Some(lease))?)
    }

    /// Comes once the token's successor is there to be stored.
    pub(in crate::custody) fn keep_until_stored(&self, lease: Option<Lease>) {
        self.leases.lock().extend(lease);
    }

    /// For the writer. `store` stores every successor so far.
    pub fn release_after<E>(&self, store: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let leases = std::mem::take(&mut *self.leases.lock());
        store().inspect_err(|_| self.leases.lock().extend(leases))
    }

    /// A refresh token must not be spent when nothing would store its successor.
    pub(in crate::custody) fn may_begin(&self) -> Result<(), Refusal> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Code::BrokerBusy.because("the daemon is stopping, so nothing was sent"));
        }
        Ok(())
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
    pub(in crate::custody) async fn stored(&self) -> Result<(), Refusal> {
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
