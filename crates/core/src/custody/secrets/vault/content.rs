//! What the vault seals, and how that is written down.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Decoy, Entry, Membership, Metadata, Unusable, Version};
use crate::clock::Clock;
use crate::custody::Secret;
use crate::gate::{Counters, Snapshot};
use crate::identity::Agent;
use crate::manifest::SecretUse;
use crate::model::{AgentName, Host, Reference, SecretName};
use crate::sys::Key;

/// A copy shares its secrets with the original. It is not `Serialize`: only [`Stored`] is.
#[derive(Clone)]
pub struct Content {
    /// Independent of the data key, so that the log outlives a change of that.
    pub audit_key: Key,
    pub secrets: foldhash::HashMap<SecretName, Entry>,
    pub agents: BTreeMap<AgentName, Arc<Agent>>,
    pub state: Option<Arc<CarriedState>>,
    /// With one, the rest is this host's copy of what its cluster has.
    pub membership: Option<Arc<Membership>>,
    /// By which its secrets expire. It is not stored.
    pub clock: Clock,
}

/// What a backup has of `state.db`. A restored vault keeps it until the next unlock moves it there.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CarriedState {
    pub snapshot: Snapshot,
    /// The state was lost when the backup was made.
    pub is_lost: bool,
    /// Each agent's, at the moment of the restore.
    pub counters: BTreeMap<AgentName, Counters>,
}

/// The plaintext. Unknown fields are refused, so that an older version cannot drop them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(serialize_with = "Key::expose")]
    audit_key: Key,
    secrets: Vec<StoredSecret>,
    agents: Vec<Arc<Agent>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    state: Option<Arc<CarriedState>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    membership: Option<Arc<Membership>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredSecret {
    name: SecretName,
    current: StoredVersion,
    previous: Option<StoredVersion>,
    created: Timestamp,
    depositor: Option<AgentName>,
    metadata: Metadata,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decoy: Option<Decoy>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredVersion {
    #[serde(serialize_with = "Secret::store")]
    value: Arc<Secret>,
    domains: Vec<Host>,
    expires: Option<Timestamp>,
    updated: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reference: Option<Reference>,
}

impl Content {
    pub(in crate::custody) fn new() -> Self {
        Self {
            audit_key: Key::random(),
            secrets: Default::default(),
            agents: BTreeMap::new(),
            state: None,
            membership: None,
            clock: Clock::default(),
        }
    }

    /// The only way to a secret for a call.
    pub fn secret_for(&self, wanted: &SecretUse) -> Result<&Version, Unusable> {
        let current = &self.secrets.get(&wanted.name).ok_or(Unusable::Missing)?.current;
        current.admits(wanted, &self.clock).map(|()| current)
    }

    /// A copy with only these secrets, never stored, in which references have these values and keep
    /// their bindings.
    pub(in crate::custody) fn part<'a>(
        &self,
        names: impl Iterator<Item = &'a SecretName>,
        values: &BTreeMap<SecretName, Arc<Secret>>,
    ) -> Self {
        let entry = |name: &SecretName| Some((name.clone(), self.secrets.get(name)?.clone()));
        let (secrets, clock) = (names.filter_map(entry).collect(), self.clock.clone());
        let (agents, state, membership) = Default::default();
        let mut filled =
            Self { audit_key: Key::zeroed(), secrets, agents, state, membership, clock };
        for (name, value) in values {
            if let Some(Entry { current, .. }) = filled.secrets.get_mut(name) {
                let (domains, expires) = (current.binding.domains.clone(), current.binding.expires);
                *current = Version::new(value.clone(), domains, expires, current.updated);
            }
        }
        filled
    }

    /// For a revision that another host has written: takes from `own` what is never stored. That
    /// is each value in memory, and what ties a refresh token to its successors.
    pub(super) fn carry_over(&mut self, own: &Self) {
        let gone = own.secrets.iter().filter(|(name, _)| !self.secrets.contains_key(*name));
        let gone = Vec::from_iter(gone);
        for (name, new) in &mut self.secrets {
            let renamed = || gone.iter().map(|(_, old)| *old).find(|old| new.was(old));
            if let Some(old) = own.secrets.get(name).or_else(renamed) {
                new.continue_from(old);
            }
        }
        let unstored = gone.into_iter().filter(|(_, old)| old.versions().all(|it| it.in_memory));
        self.secrets.extend(unstored.map(|(name, old)| (name.clone(), old.clone())));
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let version = |Version { value, binding, updated, .. }| StoredVersion {
            value,
            domains: binding.domains,
            expires: binding.expires,
            updated,
            reference: binding.reference,
        };
        let secret = |(name, entry): (&SecretName, &Entry)| {
            let Entry { current, previous, created, depositor, metadata, decoy } = entry.clone();
            let previous = previous.filter(|previous| !previous.in_memory);
            let is_stored = !current.in_memory || previous.is_some();
            let current = if current.in_memory { current.lapsed(&self.clock) } else { current };
            let (name, current, previous) = (name.clone(), version(current), previous.map(version));
            is_stored.then_some(StoredSecret {
                name,
                current,
                previous,
                created,
                depositor,
                metadata,
                decoy,
            })
        };
        let stored = Stored {
            audit_key: self.audit_key.clone(),
            secrets: self.secrets.iter().filter_map(secret).collect(),
            agents: self.agents.values().cloned().collect(),
            state: self.state.clone(),
            membership: self.membership.clone(),
        };
        serde_json::to_vec(&stored).expect("the content is plain data")
    }

    pub(super) fn from_json(plaintext: &[u8]) -> Option<Self> {
        let Stored { audit_key, secrets, agents, state, membership } =
            serde_json::from_slice(plaintext).ok()?;
        let version = |stored: StoredVersion| {
            Version::new(stored.value, stored.domains, stored.expires, stored.updated)
                .referring(stored.reference)
        };
        let entry =
            |StoredSecret { name, current, previous, created, depositor, metadata, decoy }| {
                let (current, previous) = (version(current), previous.map(version));
                (name, Entry { current, previous, created, depositor, metadata, decoy })
            };
        Some(Self {
            audit_key,
            secrets: secrets.into_iter().map(entry).collect(),
            agents: agents.into_iter().map(|agent| (agent.name.clone(), agent)).collect(),
            state,
            membership,
            clock: Clock::default(),
        })
    }
}
