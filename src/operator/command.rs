//! What the CLI can ask for, and what it gets back. Both cross the operator's socket as JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::Head;
use crate::custody::Entered;
use crate::identity::{Grant, Token};
use crate::model::{AgentName, Host, SecretName};
use crate::sys::Key;

/// A command, and the key that proves the right to give it.
///
/// The key lets a locked daemon open the vault for this one command. So an operator can lock,
/// revoke an agent and unlock, and that agent never gets a call in between.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub key: Carried,
    pub command: Command,
}

/// A key on its way over the operator's socket.
#[derive(Serialize, Deserialize)]
pub struct Carried(#[serde(serialize_with = "Key::expose")] pub Key);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Status,
    Lock,
    Unlock,
    Reload,
    SetMachineKey(Option<Carried>),
    ListSecrets,
    ListAgents,
    Change(Change),
}

/// An edit to the vault.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// With no domains, a secret that exists keeps its own.
    SetSecret {
        name: SecretName,
        value: Entered,
        domains: Vec<Host>,
    },
    RemoveSecret {
        name: SecretName,
    },
    RenameSecret {
        name: SecretName,
        to: SecretName,
    },
    BindSecret {
        name: SecretName,
        domains: Vec<Host>,
    },
    AddAgent {
        name: AgentName,
        allow: Grant,
        terms: Terms,
    },
    RemoveAgent {
        name: AgentName,
    },
    /// With no ttl, the new token lives as long as the old one was meant to.
    RotateAgent {
        name: AgentName,
        ttl: Option<Duration>,
    },
    Grant {
        name: AgentName,
        add: Grant,
        remove: Grant,
    },
}

/// What limits a new token, and what it may do besides calling operations.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub ttl: Option<Duration>,
    pub uid: Option<u32>,
    pub metrics: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Reloaded {
        changes: Vec<String>,
        warnings: Vec<String>,
    },
    Status(Status),
    Secrets(Vec<SecretInfo>),
    Agents(Vec<AgentInfo>),
    /// The secret as a change has left it.
    Secret(SecretInfo),
    /// The agent as a change has left it, and its token if that is new.
    Agent(AgentInfo, Option<Token>),
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub unlocked: bool,
    pub tcp: Option<std::net::SocketAddr>,
    pub operations: usize,
    pub secrets: usize,
    pub agents: usize,
    pub calls_in_flight: usize,
    pub vault_revision: u64,
    pub audit: Head,
}

#[derive(Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: SecretName,
    pub domains: Vec<Host>,
    /// The same as in the audit log.
    pub fingerprint: String,
    pub has_control_character: bool,
    pub created: Timestamp,
    pub updated: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: AgentName,
    pub allow: Grant,
    pub issued: Timestamp,
    pub expires: Option<Timestamp>,
    pub uid: Option<u32>,
    pub metrics: bool,
}
