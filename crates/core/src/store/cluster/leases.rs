//! The sole right to something that takes longer than a turn, such as a refresh token's use.
//!
//! A lease lasts for as long as its daemon is heard of. So a host that is cut off together with the
//! others keeps it, and can store what it got once the database is back.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;

use super::Cluster;
use super::queue::Job;
use crate::model::RunId;
use crate::store::{Kind, StoreError};

/// It is given up when it is dropped.
pub struct Lease {
    cluster: Weak<Cluster>,
    name: Vec<u8>,
}

impl Cluster {
    /// Waits for as long as another daemon has it.
    pub async fn lease(self: &Arc<Self>, name: &[u8]) -> Result<Lease, StoreError> {
        self.leases.lock().push(name.to_owned());
        let lease = Lease { cluster: Arc::downgrade(self), name: name.to_owned() };
        loop {
            self.refresh().await?;
            let (holder, version) = self.read::<RunId>(Kind::Lease, name)?;
            if holder.is_none_or(|run| run == self.run || !self.is_running(run)) {
                let row = self.sealer.put(Kind::Lease, name, Timestamp::MAX, &self.run);
                match self.commit_if(vec![version], vec![row]).await {
                    Err(StoreError::Conflict) => {}
                    taken => return taken.map(|()| lease),
                }
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// For each round. Removes those that this daemon has given up.
    pub(super) fn tend_leases(&self) {
        for name in self.ids(Kind::Lease) {
            if let Ok((Some(run), version)) = self.read::<RunId>(Kind::Lease, &name)
                && run == self.run
                && !self.leases.lock().contains(&name)
            {
                let writes = vec![self.sealer.delete(Kind::Lease, &name)];
                self.queue.lock().jobs.push(Job { expected: vec![version], writes, done: None });
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(cluster) = self.cluster.upgrade() else { return };
        cluster.leases.lock().extract_if(.., |name| *name == self.name).next();
        cluster.bell.notify_one();
    }
}
