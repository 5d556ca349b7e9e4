//! What the vault seals, and how that is written down.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Entry, Metadata, Unusable, Version};
use crate::custody::Secret;
use crate::identity::Agent;
use crate::manifest::SecretUse;
use crate::model::{AgentName, Host, SecretName};
use crate::sys::Key;

/// A copy shares its secrets with the original. It is not `Serialize`: only [`Stored`] is.
#[derive(Clone)]
pub struct Content {
    /// Independent of the data key, so that the log outlives a change of that.
    pub audit_key: Key,
    pub secrets: foldhash::HashMap<SecretName, Entry>,
    pub agents: BTreeMap<AgentName, Arc<Agent>>,
}

/// The plaintext. Unknown fields are refused, so that an older version cannot drop them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(serialize_with = "Key::expose")]
    audit_key: Key,
    secrets: Vec<StoredSecret>,
    agents: Vec<Arc<Agent>>,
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
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredVersion {
    #[serde(serialize_with = "Secret::store")]
    value: Arc<Secret>,
    domains: Vec<Host>,
    expires: Option<Timestamp>,
    updated: Timestamp,
}

impl Content {
    pub(in crate::custody) fn new() -> Self {
        Self { audit_key: Key::random(), secrets: Default::default(), agents: BTreeMap::new() }
    }

    /// The only way to a secret's value for a call.
    pub fn secret_for(&self, wanted: &SecretUse) -> Result<&Secret, Unusable> {
        let current = &self.secrets.get(&wanted.name).ok_or(Unusable::Missing)?.current;
        current.binding.admits(wanted).map(|()| &*current.value)
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let version = |Version { value, binding, updated, .. }| StoredVersion {
            value,
            domains: binding.domains,
            expires: binding.expires,
            updated,
        };
        let secret = |(name, entry): (&SecretName, &Entry)| {
            let Entry { current, previous, created, depositor, metadata } = entry.clone();
            let previous = previous.filter(|previous| !previous.in_memory);
            let is_stored = !current.in_memory || previous.is_some();
            let current = if current.in_memory { current.lapsed() } else { current };
            let (name, current, previous) = (name.clone(), version(current), previous.map(version));
            is_stored.then_some(StoredSecret {
                name,
                current,
                previous,
                created,
                depositor,
                metadata,
            })
        };
        let stored = Stored {
            audit_key: self.audit_key.clone(),
            secrets: self.secrets.iter().filter_map(secret).collect(),
            agents: self.agents.values().cloned().collect(),
        };
        serde_json::to_vec(&stored).expect("the content is plain data")
    }

    pub(super) fn from_json(plaintext: &[u8]) -> Option<Self> {
        let Stored { audit_key, secrets, agents } = serde_json::from_slice(plaintext).ok()?;
        let version = |stored: StoredVersion| {
            Version::new(stored.value, stored.domains, stored.expires, stored.updated)
        };
        let entry = |StoredSecret { name, current, previous, created, depositor, metadata }| {
            let (current, previous) = (version(current), previous.map(version));
            (name, Entry { current, previous, created, depositor, metadata })
        };
        Some(Self {
            audit_key,
            secrets: secrets.into_iter().map(entry).collect(),
            agents: agents.into_iter().map(|agent| (agent.name.clone(), agent)).collect(),
        })
    }
}
