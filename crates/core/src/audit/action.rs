//! What the log says of an operator's changes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Digest;
use crate::model::{AgentName, ApprovalId, Host, OperationName, Reference, SecretName};

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Init,
    Lock,
    Unlock,
    MachineKeyAdd,
    MachineKeyRemove,
    Passwd,
    Backup,
    /// `vault restore` where this vault has had no log, so that a log can begin with it.
    MoveIn {
        revision: u64,
        keep_tokens: bool,
    },
    /// Any other `vault restore`, or `vault recover`.
    Reinstate {
        revision: u64,
        keep_tokens: bool,
    },
    /// `vault recover` began a new `state.db`.
    StateRecover {
        suspended: Vec<AgentName>,
    },
    /// The operator lifted what a recovery had assumed.
    StateRelease {
        refill_limits: bool,
        forget_keys: bool,
    },
    ClockAccept,
    ClusterCreate,
    ClusterJoin,
    ClusterLeave,
    /// This host took over a vault that another had changed. That host's log says how.
    ClusterUpdate {
        revision: u64,
    },
    SecretSet {
        secret: SecretName,
        domains: Vec<Host>,
        fingerprint: Digest,
        expires: Option<Timestamp>,
        memory: bool,
    },
    SecretDecoy {
        secret: SecretName,
        agent: Option<AgentName>,
    },
    SecretImport {
        secrets: Vec<Action>,
    },
    SecretRollback {
        secret: SecretName,
        fingerprint: Digest,
    },
    /// Their issuers sent successors for these refresh tokens.
    SecretRenew {
        secrets: Vec<SecretName>,
    },
    SecretLink {
        secret: SecretName,
        reference: Reference,
        domains: Vec<Host>,
        fingerprint: Digest,
    },
    SecretExpire {
        secrets: Vec<SecretName>,
    },
    SecretRemove {
        secret: SecretName,
    },
    SecretRename {
        secret: SecretName,
        to: SecretName,
    },
    SecretBind {
        secret: SecretName,
        domains: Vec<Host>,
    },
    AgentAdd {
        agent: AgentName,
        allow: Vec<String>,
        expires: Option<Timestamp>,
        pinned_to: Option<u32>,
        metrics: bool,
        deposit: Vec<String>,
        resolve: Vec<SecretName>,
        launcher: bool,
    },
    AgentLend {
        agent: AgentName,
        allow: Vec<String>,
        until: Timestamp,
    },
    AgentSuspend {
        agent: AgentName,
    },
    AgentResume {
        agent: AgentName,
    },
    AgentUntaint {
        agent: AgentName,
    },
    Approve {
        approval: ApprovalId,
        agent: AgentName,
        operation: OperationName,
        /// Its targets became known.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        remember: bool,
        #[serde(flatten)]
        decider: Decider,
    },
    Deny {
        approval: ApprovalId,
        agent: AgentName,
        operation: OperationName,
        #[serde(flatten)]
        decider: Decider,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// A remote MCP server was asked for its tools.
    ToolsList {
        service: String,
    },
    AgentRemove {
        agent: AgentName,
    },
    AgentRotate {
        agent: AgentName,
        expires: Option<Timestamp>,
    },
    AgentGrant {
        agent: AgentName,
        allow: Vec<String>,
        deposit: Vec<String>,
    },
}

/// Who decided a held call, in the words of the operator's own command. The kernel's word is the
/// record's `uid`, which under sudo is root's for everyone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Decider {
    pub by: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub console: bool,
}
