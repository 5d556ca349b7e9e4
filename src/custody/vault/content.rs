//! What the vault seals, and the rule for where a secret may go.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::custody::Secret;
use crate::identity::Agent;
use crate::manifest::{Problem, SecretUse, Severity};
use crate::model::{AgentName, Code, Host, Refusal, SecretName};
use crate::sys::Key;

/// A copy shares its secrets with the original. It is not `Serialize`: only [`Stored`] is.
#[derive(Clone)]
pub struct Content {
    /// Independent of the data key, so that the log outlives a change of that.
    pub audit_key: Key,
    pub secrets: foldhash::HashMap<SecretName, Entry>,
    pub agents: BTreeMap<AgentName, Arc<Agent>>,
}

#[derive(Clone)]
pub struct Entry {
    pub value: Arc<Secret>,
    pub domains: Vec<Host>,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// Why a secret cannot be sent where the manifest wants it.
#[derive(Clone, Copy)]
pub enum Unusable {
    Missing,
    Misbound,
    ControlCharacter,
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
    #[serde(serialize_with = "Secret::store")]
    value: Arc<Secret>,
    domains: Vec<Host>,
    created: Timestamp,
    updated: Timestamp,
}

impl Content {
    pub(super) fn new() -> Self {
        Self { audit_key: Key::random(), secrets: Default::default(), agents: BTreeMap::new() }
    }

    /// The only way to a secret's value for a call. `check` asks the same question.
    pub fn secret_for(&self, wanted: &SecretUse) -> Result<&Secret, Unusable> {
        let entry = self.secrets.get(&wanted.name).ok_or(Unusable::Missing)?;
        if !entry.domains.iter().any(|domain| domain.covers(&wanted.host)) {
            return Err(Unusable::Misbound);
        }
        if wanted.in_header_or_url && entry.value.has_control_character() {
            return Err(Unusable::ControlCharacter);
        }
        Ok(&entry.value)
    }

    /// What stands in the way of each of a manifest's uses of a secret.
    pub fn problems<'a>(&'a self, uses: &'a [SecretUse]) -> impl Iterator<Item = Problem> + 'a {
        uses.iter().filter_map(|wanted| Some(self.secret_for(wanted).err()?.problem(wanted)))
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let secret = |(name, entry): (&SecretName, &Entry)| {
            let Entry { value, domains, created, updated } = entry.clone();
            StoredSecret { name: name.clone(), value, domains, created, updated }
        };
        let stored = Stored {
            audit_key: self.audit_key.clone(),
            secrets: self.secrets.iter().map(secret).collect(),
            agents: self.agents.values().cloned().collect(),
        };
        serde_json::to_vec(&stored).expect("the content is plain data")
    }

    pub(super) fn from_json(plaintext: &[u8]) -> Option<Self> {
        let Stored { audit_key, secrets, agents } = serde_json::from_slice(plaintext).ok()?;
        let entry = |StoredSecret { name, value, domains, created, updated }| {
            (name, Entry { value, domains, created, updated })
        };
        Some(Self {
            audit_key,
            secrets: secrets.into_iter().map(entry).collect(),
            agents: agents.into_iter().map(|agent| (agent.name.clone(), agent)).collect(),
        })
    }
}

impl Unusable {
    /// For the agent, who is not told of any host.
    pub fn refusal(self, name: &SecretName) -> Refusal {
        let (code, what) = match self {
            Self::Missing => (Code::SecretUnavailable, "is not in the vault"),
            Self::Misbound => (Code::DomainMismatch, "is not bound to this operation's host"),
            Self::ControlCharacter => {
                (Code::SecretUnavailable, "cannot be sent in a header or URL")
            }
        };
        code.because(format!("the secret {name} {what}; the operator can run `enigmagent check`"))
    }

    /// For the operator.
    fn problem(self, SecretUse { name, host, at, .. }: &SecretUse) -> Problem {
        let (what, hint) = match self {
            Self::Missing => (
                "is not in the vault".to_owned(),
                format!("run: enigmagent secret set {name} --domain {host}"),
            ),
            Self::Misbound => (
                format!("is not bound to {host}"),
                format!("if it belongs there, run: enigmagent secret bind {name} --domain {host}"),
            ),
            Self::ControlCharacter => (
                "has a control character, so it cannot go into a header or URL".to_owned(),
                format!("store it again as one line: enigmagent secret set {name}"),
            ),
        };
        at.problem(Severity::Unusable, format!("the secret {name} {what}"), hint)
    }
}
