//! The sole right to something that takes longer than a turn, such as a refresh token's use.
//!
//! A lease lasts for as long as its daemon is heard of, and for ten minutes even if it is not. So a
//! host that is cut off can store what it got once it is back.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::queue::Job;
use super::{Cluster, block_on};
use crate::model::{HostId, RunId};
use crate::store::{Kind, StoreError, Write};

const KEPT_IN_SILENCE: SignedDuration = SignedDuration::from_mins(10);
/// Whoever waits follows no change meanwhile, so this is well within what a confirmation lasts.
const PRECEDENCE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Holder {
    host: HostId,
    run: RunId,
    since: Timestamp,
}

/// It is given up when it is dropped.
pub struct Lease {
    cluster: Weak<Cluster>,
    name: Vec<u8>,
}

impl Cluster {
    /// Waits for as long as another daemon has it.
    pub async fn lease(self: &Arc<Self>, name: &[u8]) -> Result<Lease, StoreError> {
        let lease = self.begin_lease(name);
        loop {
            self.refresh().await?;
            let (holder, version) = self.read::<Holder>(Kind::Lease, name)?;
            if holder.is_none_or(|holder| holder.run == self.run || self.has_ended(&holder)) {
                match self.commit_if(vec![version], vec![self.lease_row(name)]).await {
                    Err(StoreError::Conflict) => {}
                    taken => return taken.map(|()| lease),
                }
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Asks other daemons to hold back with something for a moment. It keeps none of them out.
    pub async fn ask_for_precedence(self: &Arc<Self>, name: &[u8]) -> Result<Lease, StoreError> {
        let lease = self.begin_lease(name);
        let version = self.version(Kind::Lease, name);
        match self.commit_if(vec![version], vec![self.lease_row(name)]).await {
            Ok(()) | Err(StoreError::Conflict) => Ok(lease),
            Err(error) => Err(error),
        }
    }

    /// Returns once no other daemon is asking for that. This blocks.
    pub fn give_precedence(self: &Arc<Self>, name: &[u8]) {
        let began = Instant::now();
        let is_asking = |it: Holder| it.run != self.run && self.clock.now() < it.since + PRECEDENCE;
        while began.elapsed() < PRECEDENCE
            && self.read(Kind::Lease, name).is_ok_and(|(holder, _)| holder.is_some_and(is_asking))
        {
            std::thread::sleep(Duration::from_millis(5));
            let _ = block_on(self.refresh());
        }
    }

    fn begin_lease(self: &Arc<Self>, name: &[u8]) -> Lease {
        self.leases.lock().push(name.to_owned());
        Lease { cluster: Arc::downgrade(self), name: name.to_owned() }
    }

    fn lease_row(&self, name: &[u8]) -> Write {
        let own = Holder { host: self.host, run: self.run, since: self.clock.now() };
        self.sealer.put(Kind::Lease, name, Timestamp::MAX, &own)
    }

    fn has_ended(&self, Holder { host, run, since }: &Holder) -> bool {
        let is_replaced = || self.is_host_running(*host);
        !self.is_running(*run) && (is_replaced() || self.clock.now() > *since + KEPT_IN_SILENCE)
    }

    /// For each round. Removes those that this daemon has given up.
    pub(super) fn tend_leases(&self) {
        for name in self.ids(Kind::Lease) {
            if let Ok((Some(Holder { run, .. }), version)) = self.read(Kind::Lease, &name)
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
