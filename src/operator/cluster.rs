//! Making a cluster, keeping up with it, and leaving it.
//!
//! `create` and `leave` each copy the state first, and then change sides with one write of the
//! vault's file. Whatever a crash leaves on the other side is removed or replaced later.

use std::sync::Arc;

use super::serving::published;
use super::{ClusterStatus, Open, Operator, OperatorError, Reply};
use crate::audit::{Action, History};
use crate::broker::RuntimeState;
use crate::gate::Handover;
use crate::identity::Children;
use crate::model::{ApprovalId, RequestContext};
use crate::store::cluster::{Address, block_on};
use crate::store::{Cluster, ClusterError, Kind, Sealer, Store, StoreError, Write};
use crate::sys::{Key, Layout};

/// How often a change is made anew because other hosts' changes came first.
const MOST_RETRIES: usize = 100;
/// The name under which a change asks for precedence.
const VAULT: &[u8] = b"vault";

impl Operator {
    /// For a daemon that has just been unlocked. If the database is away, it catches up later.
    pub fn connect(&mut self) {
        if let Some(cluster) = self.open.as_ref().and_then(|open| open.vault.cluster()) {
            let _ = block_on(cluster.refresh());
            let _ = self.follow_cluster();
        }
    }

    /// Returns what waits until the other hosts have the latest change in force. Nobody may hold
    /// the operator meanwhile, or two hosts could wait for each other.
    pub fn wait_for_others(&mut self) -> impl FnOnce() + use<> {
        let wait = self.open.as_mut().map(Open::wait_for_others);
        || wait.into_iter().for_each(|wait| wait())
    }

    /// Puts in force what other hosts have changed in the vault, and in their limits.
    pub(super) fn follow_cluster(&mut self) -> Result<(), OperatorError> {
        let (serving, Some(open)) = (self.serving.as_ref(), &mut self.open) else { return Ok(()) };
        published(serving, open, |open| {
            if open.vault.cluster().and_then(|it| it.failure()) == Some(ClusterError::Replaced) {
                open.runtime = Some(open.load_state(&self.layout)?);
                open.catch_up()?;
            }
            open.follow()
        })?;
        Ok(open.runtime.iter().try_for_each(|runtime| block_on(runtime.budgets.agree()))?)
    }

    pub(super) fn create_cluster(
        &mut self,
        key: &Key,
        address: &Address,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let joined = self
            .with_vault(key, |open| Ok(open.vault.cluster().map(|it| it.address().url.clone())))?;
        match joined {
            None => self
                .while_locked(key, context, |open, layout| open.found(layout, address, context))?,
            // An earlier attempt was cut short after its last write.
            Some(url) if url == address.url => {}
            Some(_) => return Err(OperatorError::InCluster),
        }
        Store::remove(&self.layout)?;
        self.with_newest_vault(key, |open| open.cluster_status())
    }

    pub(super) fn rejoin_cluster(
        &mut self,
        key: &Key,
        address: &Address,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        self.while_locked(key, context, |open, _| {
            open.record(context, &Action::ClusterJoin)?;
            let stored = open.writing().set_address(address.clone());
            open.note_failure(stored, context)
        })?;
        self.with_newest_vault(key, |open| open.cluster_status())
    }

    pub(super) fn leave_cluster(
        &mut self,
        key: &Key,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let status = self.with_newest_vault(key, |open| open.cluster_status())?;
        if matches!(status, Reply::Cluster(Some(_))) {
            self.while_locked(key, context, |open, layout| open.leave(layout, context))?;
        }
        Ok(status)
    }

    /// A daemon is locked meanwhile, so that no call changes the state, and then opens it anew.
    fn while_locked(
        &mut self,
        key: &Key,
        context: &RequestContext,
        work: impl FnOnce(&mut Open, &Layout) -> Result<(), OperatorError>,
    ) -> Result<(), OperatorError> {
        let earlier = self.open.is_some().then(|| self.lock(context)).transpose()?.flatten();
        let layout = self.layout.clone();
        let changed = self.with_vault(key, |open| work(open, &layout));
        earlier.map(|content| self.unlock(key, Some(&content), context)).transpose()?;
        changed
    }
}

impl Open {
    /// Returns once a cluster's member has the newest vault.
    pub fn catch_up(&mut self) -> Result<(), OperatorError> {
        self.vault.cluster().map_or(Ok(()), |cluster| block_on(cluster.refresh()))?;
        self.follow()
    }

    /// Does `edit` again for as long as another host's change gets in before it. Meanwhile other
    /// hosts' deposits hold back, or a flood of those could keep the operator from revoking its token.
    pub fn retrying<T>(
        &mut self,
        edit: impl FnMut(&mut Self) -> Result<T, OperatorError>,
    ) -> Result<T, OperatorError> {
        let mut asked = Vec::new();
        self.retrying_after(edit, |cluster| {
            asked.push(block_on(cluster.ask_for_precedence(VAULT))?);
            Ok(())
        })
    }

    /// The same for an agent's deposit.
    pub fn retrying_last<T>(
        &mut self,
        mut edit: impl FnMut(&mut Self) -> Result<T, OperatorError>,
    ) -> Result<T, OperatorError> {
        let in_turn = |open: &mut Self| {
            open.vault.cluster().into_iter().for_each(|cluster| cluster.give_precedence(VAULT));
            edit(open)
        };
        self.retrying_after(in_turn, |_| Ok(()))
    }

    fn retrying_after<T>(
        &mut self,
        mut edit: impl FnMut(&mut Self) -> Result<T, OperatorError>,
        mut on_conflict: impl FnMut(&Arc<Cluster>) -> Result<(), StoreError>,
    ) -> Result<T, OperatorError> {
        for _ in 0..MOST_RETRIES {
            match edit(self) {
                Err(OperatorError::Store(StoreError::Conflict)) => {
                    self.vault.cluster().map_or(Ok(()), &mut on_conflict)?;
                    self.follow()?
                }
                done => return done,
            }
        }
        Err(StoreError::Conflict.into())
    }

    pub fn wait_for_others(&mut self) -> impl FnOnce() + use<> {
        let revision = self.vault.content().membership.as_ref().map(|it| it.revision);
        let news = self
            .vault
            .cluster()
            .cloned()
            .zip(revision)
            .filter(|_| std::mem::take(&mut self.has_news));
        || news.into_iter().for_each(|(cluster, revision)| cluster.wait_for_others(revision))
    }

    /// For a host that has just joined.
    pub fn introduce_host(&self) -> Result<(), OperatorError> {
        let Some(cluster) = self.vault.cluster() else { return Ok(()) };
        self.record(&RequestContext::local(), &Action::ClusterJoin)?;
        Ok(block_on(cluster.commit_if(Vec::new(), vec![cluster.host_row()]))?)
    }

    pub fn cluster_status(&self) -> Result<Reply, OperatorError> {
        let Some(cluster) = self.vault.cluster() else { return Ok(Reply::Cluster(None)) };
        Ok(Reply::Cluster(Some(ClusterStatus {
            database: cluster.address().url.clone(),
            uses_tls: cluster.address().uses_tls,
            this_host: cluster.host,
            hosts: cluster.hosts()?,
            refused_operations: self.runtime.iter().flat_map(|it| it.budgets.disputed()).collect(),
        })))
    }

    /// It takes effect even if the log cannot be written, since it may take access away.
    fn follow(&mut self) -> Result<(), OperatorError> {
        if self.vault.is_newest() {
            return Ok(());
        }
        if let Some(revision) = self.writing().follow()? {
            let _ = self.record(&RequestContext::local(), &Action::ClusterUpdate { revision });
        }
        Ok(())
    }

    fn found(
        &mut self,
        layout: &Layout,
        address: &Address,
        context: &RequestContext,
    ) -> Result<(), OperatorError> {
        let rows = self.with_store(layout, all_rows)?;
        self.record(context, &Action::ClusterCreate)?;
        let sealer = Sealer::new(&self.vault.content().audit_key);
        let rows =
            |host| rows.into_iter().map(|it| Children::for_cluster(it, host, &sealer)).collect();
        let founded = self.writing().found(address.clone(), rows);
        self.note_failure(founded, context)
    }

    fn leave(&mut self, layout: &Layout, context: &RequestContext) -> Result<(), OperatorError> {
        let runtime = self.load_newest_state(layout)?;
        let Some(cluster) = runtime.store.cluster() else { return Ok(()) };
        let is_last = cluster.hosts()?.iter().all(|host| host.id == cluster.host);
        cluster.check_own_clock().map_err(StoreError::from)?;
        self.record(context, &Action::ClusterLeave)?;
        let taken = block_on(take_held_calls(&runtime, cluster, is_last))?;
        let mut rows = all_rows(&runtime.store)?;
        rows.retain(|row| {
            row.kind != Kind::ApprovalRequest || taken.iter().any(|id| row.id == id.0)
        });
        self.replace_file(layout, &History::read(layout)?, &rows)?;
        self.follow()?;
        if is_last {
            cluster.stop()?;
            cluster.close_to_new_hosts(&self.vault.name()).map_err(StoreError::from)?;
        }
        self.writing().leave()?;

        let rows = taken.iter().flat_map(|id| {
            [Kind::ApprovalRequest, Kind::Handover].map(|it| runtime.store.delete(it, &id.0))
        });
        let rows = rows.chain([runtime.store.delete(Kind::Host, &cluster.host.0)]);
        let tidied = match is_last {
            true => cluster.remove_tables().map_err(StoreError::from),
            false => runtime.store.commit_now(&Vec::from_iter(rows)),
        };
        if let Err(error) = tidied {
            tracing::warn!("this host has left, and the database still lists it: {error}");
        }
        Ok(cluster.stop().and_then(|()| cluster.remove_notes())?)
    }
}

fn all_rows(store: &Store) -> Result<Vec<Write>, StoreError> {
    let mut rows = Vec::new();
    for kind in Kind::STATE {
        store.for_each(kind, |row| {
            rows.push(row);
            Ok(())
        })?;
    }
    Ok(rows)
}

/// A held call must be on one side only, or it could be sent twice. The last host takes them all,
/// and any other takes those that were asked for there.
async fn take_held_calls(
    runtime: &RuntimeState,
    cluster: &Arc<Cluster>,
    is_last: bool,
) -> Result<Vec<ApprovalId>, StoreError> {
    let (approvals, mut taken) = (&runtime.approvals, Vec::new());
    approvals.catch_up().await?;
    let undecided =
        approvals.pending().into_iter().chain(approvals.handed_over().into_iter().map(|it| it.0));
    for held in undecided.filter(|held| !held.is_passthrough) {
        let is_free = |handover| match handover {
            None | Some(Handover::Approved) => {
                is_last || held.holder.is_none_or(|(host, _)| host == cluster.host)
            }
            Some(Handover::Leaving(host)) => host == cluster.host,
            Some(_) => false,
        };
        let Some(claim) = approvals.claim_if(held.request.id, is_free) else { continue };
        match claim.hand_over(Handover::Leaving(cluster.host)).await {
            Err(StoreError::Conflict) => {}
            stored => stored.map(|()| taken.push(held.request.id))?,
        }
    }
    Ok(taken)
}
