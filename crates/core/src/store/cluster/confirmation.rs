//! How a host knows that it has missed no revocation.
//!
//! It serves calls for a little under a second after it last asked the database and found that the
//! vault which it has in force was the newest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::Cluster;
use crate::store::{ClusterError, Kind, StoreError, Version};
use crate::sys;

pub const CONFIRMED_FOR: Duration = Duration::from_millis(950);

/// Times are of the uptime, which goes on while the machine sleeps.
#[derive(Default)]
pub struct Confirmation {
    /// In microseconds.
    until: AtomicU64,
    vaults: Mutex<Vaults>,
}

#[derive(Default)]
struct Vaults {
    /// With its revision.
    in_force: Option<(Version, u64)>,
    /// Each recent one, and when it was last the newest. While they change quickly, the one that is
    /// in force may never be the very newest.
    recent: VecDeque<(Version, Duration)>,
}

impl Confirmation {
    /// For each round, which began at `asked`.
    pub fn note_newest(&self, vault: Version, asked: Duration) {
        let vaults = &mut *self.vaults.lock();
        vaults.recent.retain(|(it, at)| *it != vault && *at + CONFIRMED_FOR > asked);
        vaults.recent.push_back((vault, asked));
        self.extend(vaults);
    }

    pub fn revision(&self) -> u64 {
        self.vaults.lock().in_force.as_ref().map_or(0, |(_, revision)| *revision)
    }

    pub fn end(&self) {
        let vaults = &mut *self.vaults.lock();
        vaults.recent.clear();
        self.until.store(0, Ordering::Release);
    }

    fn extend(&self, Vaults { in_force, recent }: &Vaults) {
        let is_in_force = |vault| in_force.as_ref().is_some_and(|(own, _)| own == vault);
        if let Some((_, at)) = recent.iter().find(|(vault, _)| is_in_force(vault)) {
            self.until.fetch_max((*at + CONFIRMED_FOR).as_micros() as u64, Ordering::Release);
        }
    }

    fn lasts_until(&self, time: Duration) -> bool {
        time.as_micros() as u64 <= self.until.load(Ordering::Acquire)
    }
}

impl Cluster {
    pub fn is_confirmed(&self) -> bool {
        self.confirmation.lasts_until(sys::uptime())
    }

    /// Returns once all that was stored when it was called is in force here, the vault too.
    pub async fn confirm(self: &Arc<Self>) -> Result<(), StoreError> {
        let due = sys::uptime() + CONFIRMED_FOR;
        loop {
            self.refresh().await?;
            if self.confirmation.lasts_until(due.max(sys::uptime())) {
                return Ok(());
            }
            if sys::uptime() > due + CONFIRMED_FOR {
                return Err(ClusterError::Unconfirmed.into());
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn set_vault_in_force(&self, version: &Version, revision: u64) {
        let vaults = &mut *self.confirmation.vaults.lock();
        vaults.in_force = Some((version.clone(), revision));
        self.confirmation.extend(vaults);
        self.bell.notify_one();
    }

    pub fn has_newest_vault(&self) -> bool {
        let newest = self.version(Kind::Vault, &[]);
        self.confirmation.vaults.lock().in_force.as_ref().is_some_and(|(own, _)| *own == newest)
    }
}
