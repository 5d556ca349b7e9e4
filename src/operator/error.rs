//! Why an operator's command was not carried out.

use std::path::PathBuf;

use crate::audit::AuditError;
use crate::custody::vault::VaultError;
use crate::model::{AgentName, Invalid, SecretName};
use crate::store::{Loss, StoreError};
use crate::sys::FileError;

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error(transparent)]
    Vault(VaultError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the daemon is not running; start it with `enigmagent serve`")]
    NoDaemon,
    #[error("a secret can be kept in memory only by a daemon that is running and unlocked")]
    NoMemory,
    #[error("the old manifest is still in force, because the new one has errors:\n{0}")]
    BadManifest(String),
    #[error("the manifest has errors:\n{0}")]
    NoManifest(String),
    #[error(
        "the old manifest is still in force, because a new listener, port or socket mode, or TLS on or off, needs a restart"
    )]
    NeedsRestart,
    #[error(
        "the old manifest is still in force, because a locked daemon cannot check a new one without the key; run `enigmagent reload`, or unlock first"
    )]
    LockedReload,
    #[error("this host is in another cluster; run `enigmagent cluster leave` first")]
    InCluster,
    #[error("the vault is locked; run `enigmagent unlock`")]
    Locked,
    #[error("{} holds another vault's audit log; move its files away, and run this again", .0.display())]
    ForeignLog(PathBuf),
    #[error("there is no secret {0}; `enigmagent secret list` shows the names")]
    NoSuchSecret(SecretName),
    #[error("there is a secret {0} already; remove it first, or choose another name")]
    SecretExists(SecretName),
    #[error(
        "nothing was imported, because the vault has these already: {0}; --overwrite replaces them"
    )]
    WouldOverwrite(String),
    #[error("the value of {0} is not here, but in the store, at {1}")]
    Elsewhere(SecretName, String),
    #[error("{0} has no previous value to go back to")]
    NoPrevious(SecretName),
    #[error("the secret {0} was not deposited by this agent, so only the operator can replace it")]
    NotDepositor(SecretName),
    #[error(
        "an agent may keep 1,000 deposited secrets and 2 MiB; give them a ttl, or have the operator remove some"
    )]
    TooManyDeposits,
    #[error("there is no agent {0}; `enigmagent agent list` shows the names")]
    NoSuchAgent(AgentName),
    #[error("there is an agent {0} already; `enigmagent agent rotate {0}` gives it a new token")]
    AgentExists(AgentName),
    #[error("a token that resolves raw values can hold no other grant; add a second agent")]
    MixedGrants,
    #[error("the agent holds no grant `{pattern}`, so nothing was changed; its grants are: {held}")]
    NotGranted { pattern: String, held: String },
    #[error(
        "a wider grant would still allow `{pattern}`, so nothing was changed; remove that too: {held}"
    )]
    StillGranted { pattern: String, held: String },
}

impl From<VaultError> for OperatorError {
    fn from(error: VaultError) -> Self {
        match error {
            VaultError::Store(error) => Self::Store(error),
            error => Self::Vault(error),
        }
    }
}

impl OperatorError {
    pub fn loss(&self) -> Option<Loss> {
        if let Self::Store(error) = self { error.loss() } else { None }
    }
}
