//! What the CLI can ask for. It crosses the operator's socket as JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::custody::Entered;
use crate::custody::vault::NewKey;
use crate::identity::{DepositGrant, Grant};
use crate::model::{AgentName, Host, Reference, SecretName};
use crate::store::cluster::Address;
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
    ListSecrets,
    ListAgents,
    Selftest,
    Reveal(SecretName),
    Backup,
    /// For `doctor`.
    Examine,
    RecoverState(Release),
    AcceptClock,
    SetMachineKey(Option<Carried>),
    Passwd(NewKey),
    Change(Change),
    CreateCluster(Address),
    /// For a member whose database has moved, or has a new password.
    RejoinCluster(Address),
    ShowCluster,
    LeaveCluster,
}

/// What the operator lets go ahead, though the records that would decide it were lost.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub refill_limits: bool,
    pub forget_keys: bool,
}

impl Command {
    /// Whether it parses `state.db`, which only the daemon's user may do.
    pub fn opens_state(&self) -> bool {
        matches!(
            self,
            Self::Backup
                | Self::Examine
                | Self::RecoverState(_)
                | Self::CreateCluster(_)
                | Self::LeaveCluster
        )
    }
}

/// What the console can do to an agent. None of it makes a token or widens a grant.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intervention {
    Suspend,
    Resume,
    Untaint,
}

/// An edit to the vault's content.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    SetSecret {
        secret: NewSecret,
        keeping: Keeping,
    },
    LinkSecret {
        name: SecretName,
        reference: Reference,
        domains: Vec<Host>,
        forget_previous: bool,
    },
    ImportSecrets {
        secrets: Vec<NewSecret>,
        overwrite: bool,
    },
    AddDecoy {
        secret: NewSecret,
        agent: Option<AgentName>,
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
    RollBackSecret {
        name: SecretName,
    },
    AddAgent {
        name: AgentName,
        grants: Grants,
        resolve: Vec<SecretName>,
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
        add: Grants,
        remove: Grants,
    },
    Lend {
        name: AgentName,
        allow: Grant,
        length: Duration,
    },
    Suspend {
        name: AgentName,
    },
    Resume {
        name: AgentName,
    },
    Untaint {
        name: AgentName,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub name: SecretName,
    pub value: Entered,
    /// With none, `secret set` leaves a secret that exists its own.
    pub domains: Vec<Host>,
}

/// How a new value is kept.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keeping {
    pub ttl: Option<Duration>,
    pub in_memory: bool,
    /// The value that it replaces is wiped, and cannot be brought back.
    pub forget_previous: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grants {
    pub allow: Grant,
    pub deposit: Vec<DepositGrant>,
}

/// What limits a new token, and what kind it is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub ttl: Option<Duration>,
    pub uid: Option<u32>,
    pub metrics: bool,
    pub launcher: bool,
}
