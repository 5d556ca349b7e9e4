//! A cluster as a store's engine.

use std::sync::Arc;
use std::time::Instant;

use super::{Cluster, SWEEP_EVERY, block_on, in_cluster, index};
use crate::store::engine::{Durability, Engine, Follower, Pending, Visitor};
use crate::store::row::{Kind, Row, Version, Write};
use crate::store::{ClusterError, Loss, StoreError};

const MOST_EXPIRED_AT_ONCE: usize = 2000;

impl Engine for Cluster {
    fn check(&self) -> Result<(), StoreError> {
        if self.is_confirmed() {
            return Ok(());
        }
        Err(self.failure().unwrap_or(ClusterError::Unconfirmed).into())
    }

    /// Only that row is of no use, since every other is checked when it is read.
    fn note_damage(&self, error: StoreError) -> StoreError {
        in_cluster(error).into()
    }

    fn for_each(self: Arc<Self>, kind: Kind, after: i64, visit: Visitor) -> Result<(), StoreError> {
        block_on(self.refresh())?;
        for id in self.ids(kind) {
            if let Some(row) = block_on(self.fetch(kind, &id, after))? {
                visit(Write { kind, id, row: Some(row) })?;
            }
        }
        Ok(())
    }

    fn follow(self: Arc<Self>, _: i64, follower: Follower) -> Result<(), StoreError> {
        *self.follower.lock() = Some((follower, false));
        Ok(())
    }

    fn row(self: Arc<Self>, kind: Kind, id: Vec<u8>, after: i64) -> Pending<Option<Row>> {
        let caught_up = match self.is_writing(kind, &id) {
            true => self.commit_if(Vec::new(), Vec::new()),
            false => self.refresh(),
        };
        Box::pin(async move {
            caught_up.await?;
            self.fetch(kind, &id, after).await
        })
    }

    fn size(self: Arc<Self>, kind: Kind, prefix: Vec<u8>) -> Pending<usize> {
        let size = self.index.lock().range(kind, &prefix).map(|(_, entry)| entry.size).sum();
        Box::pin(std::future::ready(Ok(size)))
    }

    /// Every commit is flushed, or a crash of the database would look like a rollback.
    fn commit(
        self: Arc<Self>,
        expected: Vec<Version>,
        writes: Vec<Write>,
        _: Durability,
    ) -> Pending<()> {
        self.commit_if(expected, writes)
    }

    fn commit_now(self: Arc<Self>, writes: &[Write], _: Durability) -> Result<(), StoreError> {
        block_on(self.commit_if(Vec::new(), writes.to_vec()))
    }

    fn maintain(self: Arc<Self>, earliest: i64, _: u64) -> Result<(), StoreError> {
        // Above all while the database is away, since that may come back without its last commits.
        let refreshed = block_on(self.refresh());
        self.note_head()?;
        refreshed.map(|()| self.delete_expired(earliest))
    }

    fn close(self: Arc<Self>, _: u64) -> Result<(), StoreError> {
        Ok(self.stop()?)
    }
}

impl Cluster {
    /// As far as this host has caught up.
    async fn fetch(
        self: &Arc<Self>,
        kind: Kind,
        id: &[u8],
        after: i64,
    ) -> Result<Option<Row>, StoreError> {
        for _ in 0..3 {
            let entry = self.index.lock().get(kind, id).filter(|it| it.expires > after).cloned();
            let Some(entry) = entry else { return Ok(None) };
            let body = match &entry.body {
                Some(body) => Some(body.clone()),
                None => {
                    let bodies = self.bodies.lock().clone().ok_or_else(|| self.error())?;
                    let stored =
                        bodies.get(index::name(&self.sealer, kind, id), entry.size).await?;
                    stored.and_then(|stored| index::unwrap(&stored, &entry, &self.sealer))
                }
            };
            if let Some(body) = body {
                return Ok(Some(Row::new(entry.expires, body)));
            }
            // Another host may have written it since.
            self.refresh().await?;
        }
        Err(ClusterError::Lost(Loss::ClusterDamaged).into())
    }

    fn delete_expired(self: &Arc<Self>, earliest: i64) {
        let swept = &mut self.maintained.lock().1;
        if swept.is_some_and(|at| at.elapsed() < SWEEP_EVERY) {
            return;
        }
        let expired = self.index.lock().expired(earliest, MOST_EXPIRED_AT_ONCE);
        *swept = (expired.len() < MOST_EXPIRED_AT_ONCE).then(Instant::now);
        if !expired.is_empty() {
            let writes = expired.iter().map(|it| self.sealer.delete(it.kind, &it.id)).collect();
            drop(self.commit_if(expired, writes));
        }
    }
}
