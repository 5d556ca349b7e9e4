//! What makes a vault one of a cluster's, and the cluster's own copy of it. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::slot::{self, Opener, Slot};
use super::{Content, VaultError, cipher};
use crate::model::{HostId, Id};
use crate::store::cluster::{Address, invitation_row};
use crate::store::{ClusterError, Kind, Sealer, StoreError, Write};
use crate::sys::{self, Key};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Membership {
    pub address: Address,
    pub host: HostId,
    /// Seals the cluster's vault, and all that its database sees.
    #[serde(serialize_with = "Key::expose")]
    pub(super) key: Key,
    /// Of the cluster's vault. Each host counts the revisions of its own file apart.
    pub revision: u64,
    pub(super) invitation: Invitation,
    pub(super) changes: Changes,
}

/// How many changes each host has made to the cluster's vault. After a failover, two vaults of one
/// revision can each have a change that the other lacks.
pub(super) type Changes = BTreeMap<HostId, u64>;

/// Leads from the passphrase to the cluster's key. Whoever can read the database can guess at it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invitation {
    slots: Vec<Slot>,
    key: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Shared {
    pub revision: u64,
    invitation: Invitation,
    changes: Changes,
    content: Box<RawValue>,
}

impl Membership {
    /// For a new host, which has no revision yet.
    pub(super) fn new(address: Address, key: Key, invitation: Invitation) -> Self {
        Self {
            address,
            host: Id(sys::random()),
            key,
            revision: 0,
            invitation,
            changes: Changes::new(),
        }
    }

    /// The vault's row, and the invitation's.
    pub(super) fn rows(&self, content: &Content) -> Vec<Write> {
        let json = Content { state: None, membership: None, ..content.clone() }.to_json();
        let content = serde_json::from_slice(&json).expect("the content is JSON");
        let Self { revision, invitation, changes, .. } = self.clone();
        let shared = Shared { revision, invitation, changes, content };
        let vault = Sealer::new(&self.key).put(Kind::Vault, &[], Timestamp::MAX, &shared);
        vec![vault, invitation_row(&self.invitation)]
    }

    /// Whether this host's copy has a change that `shared` lacks.
    pub(super) fn is_ahead_of(&self, shared: &Shared) -> bool {
        has_more(&self.changes, &shared.changes)
    }

    pub(super) fn is_behind(&self, shared: &Shared) -> bool {
        has_more(&shared.changes, &self.changes)
    }

    /// After one more change by this host.
    pub(super) fn next(&self) -> Self {
        let mut next = Self { revision: self.revision + 1, ..self.clone() };
        *next.changes.entry(self.host).or_default() += 1;
        next
    }

    /// For a copy that takes the place of `shared`, so that no host has a change which it lacks.
    pub(super) fn superseding(&self, shared: &Shared) -> Self {
        let mut own = Self { revision: self.revision.max(shared.revision), ..self.clone() };
        for (host, count) in &shared.changes {
            own.changes.entry(*host).and_modify(|own| *own = *count.max(own)).or_insert(*count);
        }
        own
    }

    /// What this host's copy is to hold.
    pub(super) fn copy_of(
        &self,
        Shared { revision, invitation, changes, content }: Shared,
    ) -> Result<Content, VaultError> {
        let content = Content::from_json(content.get().as_bytes());
        let content = content.ok_or(StoreError::from(ClusterError::Newer))?;
        Ok(Content {
            membership: Some(Arc::new(Self { revision, invitation, changes, ..self.clone() })),
            ..content
        })
    }
}

impl Invitation {
    /// `slots` open `data_key`.
    pub(super) fn new(cluster_key: &Key, data_key: &Key, slots: &[Slot]) -> Self {
        let slots = slots.iter().filter(|slot| !slot.is_machine()).cloned().collect();
        Self {
            slots,
            key: cipher::seal(&wrapping(data_key), cluster_key.bytes(), slot::ASSOCIATED),
        }
    }

    /// The cluster's key. This is the slow step.
    pub(super) fn open(&self, passphrase: &[u8]) -> Result<Key, VaultError> {
        let data_key =
            self.slots.first().and_then(|it| it.open(Opener::Passphrase(passphrase))?.ok());
        data_key.and_then(|key| slot::unwrap(&wrapping(&key), &self.key)).ok_or(
            VaultError::AuthenticationFailed(
                "the passphrase is wrong, or the cluster's database has been changed",
            ),
        )
    }
}

fn has_more(one: &Changes, other: &Changes) -> bool {
    one.iter().any(|(host, count)| Some(count) > other.get(host))
}

fn wrapping(data_key: &Key) -> Key {
    data_key.derive("cluster invitation")
}
