//! The vault of a cluster's member. The database has the vault that counts, and the file is this
//! host's copy, under its own passphrase and machine key. All of this blocks.

use std::sync::Arc;

use super::membership::{Invitation, Shared};
use super::{Content, Effect, Membership, NewKey, Vault, VaultError};
use crate::clock::Clock;
use crate::model::HostId;
use crate::store::cluster::{self, Address, block_on};
use crate::store::{Cluster, ClusterError, Kind, Loss, Sealer, StoreError, Version, Write};
use crate::sys::{Key, Layout, Lock};

impl Vault {
    /// Makes a vault that is a copy of the cluster's, and returns its data key.
    pub fn join(
        layout: &Layout,
        address: Address,
        passphrase: &[u8],
        _: &Lock,
    ) -> Result<Key, VaultError> {
        let invitation: Invitation = cluster::invitation(&address).map_err(StoreError::from)?;
        let membership = Membership::new(address, invitation.open(passphrase)?, invitation);
        let cluster = connect(&membership, layout, Clock::of_cluster(&layout.state));
        let newest = block_on(cluster.refresh()).and_then(|()| newest(&cluster));
        cluster.stop()?;
        Self::create_with(layout, passphrase, membership.copy_of(newest?.0)?)
    }

    /// Makes a cluster of this vault and these rows. Until its own file is written, which is the
    /// last step, this host goes on alone and nobody can join.
    pub fn found(
        &mut self,
        address: Address,
        rows: impl FnOnce(HostId) -> Vec<Write>,
    ) -> Result<(), VaultError> {
        let key = Key::random();
        let invitation = Invitation::new(&key, &self.key, &self.header.slots);
        let membership = Membership { revision: 1, ..Membership::new(address, key, invitation) };
        let cluster = connect(&membership, &self.layout, self.content.clock.clone());
        cluster.remove_notes()?;
        let mut rows = rows(membership.host);
        rows.extend(membership.rows(&self.content).into_iter().chain([cluster.host_row()]));
        cluster.create(&self.name(), rows).map_err(StoreError::from)?;
        self.write_membership(Some(membership))
    }

    /// Reaches the same cluster in another way from now on, if that works.
    pub fn set_address(&mut self, address: Address) -> Result<(), VaultError> {
        let own =
            self.content.membership.as_deref().ok_or(StoreError::from(ClusterError::Absent))?;
        let membership = Membership { address, ..own.clone() };
        let cluster = connect(&membership, &self.layout, self.content.clock.clone());
        let reached = block_on(cluster.refresh());
        cluster.stop()?;
        // It is this cluster's, from a dump, and can be recovered only once it is the address.
        reached.or_else(|error| {
            (error.loss() == Some(Loss::ClusterOlder)).then_some(()).ok_or(error)
        })?;
        self.write_membership(Some(membership))
    }

    /// From now on the file is the vault again.
    pub fn leave(&mut self) -> Result<(), VaultError> {
        self.write_membership(None)
    }

    /// Stands for this vault, and does not show it.
    pub fn name(&self) -> [u8; 16] {
        Sealer::new(&self.content.audit_key).name(b"vault")
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref().map(|(cluster, _)| cluster)
    }

    /// Begins again with a view of the cluster that has read nothing.
    pub fn reconnect(&mut self) {
        let _ = self.cluster().map(Cluster::stop);
        let Content { membership, clock, .. } = &*self.content;
        self.cluster =
            membership.as_ref().map(|it| (connect(it, &self.layout, clock.clone()), None));
    }

    /// Takes over the newest revision that this host has heard of. Returns its number if it is new.
    pub fn follow(&mut self) -> Result<Option<u64>, VaultError> {
        let (Some((cluster, known)), Some(membership)) = (&self.cluster, &self.content.membership)
        else {
            return Ok(None);
        };
        let version = cluster.version(Kind::Vault, &[]);
        if !version.exists() || known.as_ref() == Some(&version) {
            return Ok(None);
        }
        let (shared, version) = newest(cluster)?;
        let revision = shared.revision;
        let is_known = revision == membership.revision && !membership.is_behind(&shared);
        if membership.is_ahead_of(&shared) {
            return Err(lost(Loss::ClusterOlder).into());
        }
        let mut content =
            Content { clock: self.content.clock.clone(), ..membership.copy_of(shared)? };
        content.carry_over(&self.content);
        let is_copied = is_known && self.content.state.is_none();
        self.keep_copy(content, version, if is_copied { Effect::None } else { Effect::Retires });
        Ok((!is_known).then_some(revision))
    }

    /// Takes the values that are only in memory from what this host had before it was locked.
    pub fn carry_over(&mut self, earlier: &Content) {
        Arc::make_mut(&mut self.content).carry_over(earlier);
    }

    /// Whether this host has heard of no later revision.
    pub fn is_newest(&self) -> bool {
        (self.cluster.iter()).all(|(it, known)| *known == Some(it.version(Kind::Vault, &[])))
    }

    /// Tells the cluster that calls are decided by this content now.
    pub fn confirm_in_force(&self) {
        if let (Some((cluster, Some(version))), Some(it)) =
            (&self.cluster, &self.content.membership)
        {
            cluster.set_vault_in_force(version, it.revision);
        }
    }

    /// Replaces a cluster whose state is lost by one with only `rows`. Its vault is the database's,
    /// unless this copy has a change that is lost there. Returns whether that has cost a change which
    /// only the database had.
    pub fn replace_cluster(
        &mut self,
        rows: impl FnOnce(&Content) -> Vec<Write>,
    ) -> Result<bool, VaultError> {
        self.reconnect();
        let (Some(cluster), Some(own)) = (self.cluster(), &self.content.membership) else {
            return Ok(false);
        };
        let (mut of_copy, mut has_cost) = (None, false);
        let replaced = cluster.replace(|found| {
            let shared = found.and_then(|row| cluster.sealer.read::<Shared>(&row).ok()?);
            let ours =
                shared.as_ref().map_or_else(|| Membership::clone(own), |it| own.superseding(it));
            let is_behind = shared.as_ref().is_some_and(|it| own.is_behind(it));
            let theirs =
                shared.filter(|it| !own.is_ahead_of(it)).and_then(|it| own.copy_of(it).ok());
            let content = theirs.as_ref().unwrap_or(&self.content);
            let vault = theirs.iter().find_map(|it| it.membership.as_deref()).unwrap_or(&ours);
            let vault = vault.rows(content);
            (of_copy, has_cost) = (theirs.is_none().then_some(ours), theirs.is_none() && is_behind);
            vault.into_iter().chain(rows(content)).chain([cluster.host_row()]).collect()
        });
        replaced.map_err(StoreError::from)?;
        // It is ahead no more.
        of_copy.map_or(Ok(()), |membership| self.write_membership(Some(membership)))?;
        Ok(has_cost)
    }

    /// Stores the cluster's next revision, unless another host has been quicker. With `new`, that
    /// key's passphrase is the one to join with from now on.
    pub(super) fn share(
        &mut self,
        mut content: Content,
        new: Option<&NewKey>,
        effect: Effect,
    ) -> Result<(), VaultError> {
        let (Some((cluster, known)), Some(own)) = (&self.cluster, &self.content.membership) else {
            return Ok(());
        };
        let unread = || StoreError::from(cluster.failure().unwrap_or(ClusterError::Unconfirmed));
        let known = known.clone().ok_or_else(unread)?;
        let invitation =
            new.map_or(own.invitation.clone(), |it| Invitation::new(&own.key, &it.key, &it.slots));
        let membership = Membership { invitation, ..own.next() };
        let rows = membership.rows(&content);
        let version = rows[0].version();
        block_on(cluster.commit_if(vec![known], rows))?;
        content.membership = Some(membership.into());
        self.keep_copy(content, version, effect);
        Ok(())
    }

    fn write_membership(&mut self, membership: Option<Membership>) -> Result<(), VaultError> {
        let membership = membership.map(Arc::new);
        self.write_content(Content { membership, ..Content::clone(&self.content) }, Effect::Retires)
    }

    /// The cluster has it, so it counts even if this host's disk is full.
    fn keep_copy(&mut self, content: Content, version: Version, effect: Effect) {
        if effect != Effect::None
            && let Err(error) = self.write_content(content.clone(), effect)
        {
            tracing::error!("this host's copy of the cluster's vault is out of date: {error}");
        }
        self.content = content.into();
        if let Some((_, known)) = &mut self.cluster {
            *known = Some(version);
        }
    }
}

impl Drop for Vault {
    fn drop(&mut self) {
        let _ = self.cluster().map(Cluster::stop);
    }
}

fn connect(
    Membership { address, key, host, .. }: &Membership,
    layout: &Layout,
    clock: Clock,
) -> Arc<Cluster> {
    Cluster::new(address.clone(), key, *host, &layout.state, clock)
}

fn newest(cluster: &Cluster) -> Result<(Shared, Version), StoreError> {
    let (shared, version) = cluster.read(Kind::Vault, &[])?;
    Ok((shared.ok_or(lost(Loss::ClusterDamaged))?, version))
}

fn lost(loss: Loss) -> StoreError {
    ClusterError::Lost(loss).into()
}
