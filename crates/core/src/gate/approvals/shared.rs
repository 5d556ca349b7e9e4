//! Held requests in a cluster, where any host can decide one that only another can send.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::claim::KEPT_FOR;
use super::{Approvals, Entry};
use crate::gate::held::Held;
use crate::model::{ApprovalId, HostId, Id, Refusal, RunId};
use crate::store::{Kind, StoreError, Write};

/// What has become of a request that is still stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handover {
    /// It is for a host that can send it.
    Approved,
    /// It is for the host at which its connection waits.
    Refused(Refusal),
    Sending(RunId),
    /// This host takes it along as it leaves the cluster.
    Leaving(HostId),
}

impl Handover {
    pub fn is_same_stage(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Approved, Self::Approved) | (Self::Refused(_), Self::Refused(_)) => true,
            (Self::Sending(one), Self::Sending(other)) => one == other,
            (Self::Leaving(one), Self::Leaving(other)) => one == other,
            _ => false,
        }
    }
}

impl Approvals {
    /// Returns once the requests are those that the cluster had when it was called.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let Some(cluster) = self.store.cluster() else { return Ok(()) };
        cluster.refresh().await?;
        let kind = Kind::ApprovalRequest;
        let is_stored = |id: ApprovalId| {
            !cluster.is_writing(kind, &id.0) && cluster.version(kind, &id.0).exists()
        };
        self.all.lock().retain(|id, entry| entry.is_claimed || is_stored(*id));
        for id in cluster.ids(kind).into_iter().filter_map(|id| id.try_into().ok().map(Id)) {
            if self.get(id).is_none()
                && let Some(held) = self.store.get::<Held>(kind, &id.0).await?
            {
                let (entry, mut all) = (Entry::of(&held, &self.store), self.all.lock());
                if is_stored(id) {
                    all.entry(id).or_insert(entry);
                }
            }
        }
        Ok(())
    }

    /// Those that are no longer pending, and that this daemon is not at work on.
    pub fn handed_over(&self) -> Vec<(Arc<Held>, Handover)> {
        let all = self.all.lock();
        let unclaimed = all.iter().filter(|(_, entry)| !entry.is_claimed);
        unclaimed
            .filter_map(|(id, entry)| Some((entry.listed.clone(), self.handover(*id)?)))
            .collect()
    }

    /// Whether this is a passthrough request whose connection waits at this daemon.
    pub fn has_connection(&self, id: ApprovalId) -> bool {
        self.all.lock().get(&id).is_some_and(|entry| entry.whole.is_some())
    }

    /// For how long this daemon has known that it has failed to send an approved call.
    pub fn unsent_for(&self, id: ApprovalId) -> Option<Duration> {
        Some(self.all.lock().get(&id)?.unsent?.elapsed())
    }

    /// The row that says so, in a cluster.
    pub(super) fn handover_row(
        &self,
        Held { request, .. }: &Held,
        handover: &Handover,
    ) -> Option<Write> {
        let sealer = &self.store.cluster()?.sealer;
        Some(sealer.put(Kind::Handover, &request.id.0, request.expires + KEPT_FOR, handover))
    }

    /// One that cannot be read is some other daemon's business.
    pub(super) fn handover(&self, id: ApprovalId) -> Option<Handover> {
        let read = self.store.cluster()?.read(Kind::Handover, &id.0);
        read.map_or(Some(Handover::Leaving(Id([0; 6]))), |(handover, _)| handover)
    }
}
