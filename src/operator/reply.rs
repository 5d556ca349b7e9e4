//! What the CLI gets back.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::{Digests, Head};
use crate::clock::{Clock, Disagreement};
use crate::custody::Disclosed;
use crate::custody::vault::{Binding, Decoy, Entry, Metadata};
use crate::gate::{AgentState, Spending};
use crate::identity::{Agent, DepositGrant, Grant, TemporaryGrant, Token};
use crate::manifest::{Rule, Verdict};
use crate::model::{AgentName, ChildId, HostId, OperationName, SecretName};
use crate::selftest;
use crate::store::cluster::HostInfo;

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
    Value(Disclosed),
    Selftest(selftest::Report),
    Backup {
        /// A sealed vault's file.
        file: String,
        /// Why it carries no state, if it does not.
        state_error: Option<String>,
    },
    Health(Health),
    /// `None` if the state was whole.
    Recovered(Option<Recovered>),
    /// `None` if this host is in none. After `leave`, it is the cluster that goes on.
    Cluster(Option<ClusterStatus>),
}

#[derive(Serialize, Deserialize)]
pub struct ClusterStatus {
    pub database: String,
    pub uses_tls: bool,
    pub this_host: HostId,
    pub hosts: Vec<HostInfo>,
    /// The operations that this host refuses, since the others limit them differently.
    pub refused_operations: Vec<OperationName>,
}

#[derive(Serialize, Deserialize)]
pub struct Health {
    /// Why `state.db` cannot be used, if it cannot.
    pub state_error: Option<String>,
    pub clock: Disagreement,
}

#[derive(Serialize, Deserialize)]
pub struct Recovered {
    pub cause: String,
    pub suspended: Vec<AgentName>,
    /// Where the replaced files are now.
    pub kept: Vec<PathBuf>,
    /// A cluster has taken this host's vault, which lacks what other hosts changed since the loss.
    pub has_undone_changes: bool,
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
    /// Why this host of a cluster refuses calls, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: SecretName,
    #[serde(flatten)]
    pub binding: Binding,
    /// The same as in the audit log.
    pub fingerprint: String,
    pub in_memory: bool,
    pub has_previous: bool,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub depositor: Option<AgentName>,
    pub metadata: Metadata,
    pub decoy: Option<Decoy>,
}

#[derive(Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: AgentName,
    pub allow: Grant,
    pub deposit: Vec<DepositGrant>,
    pub resolve: Vec<SecretName>,
    pub issued: Timestamp,
    pub expires: Option<Timestamp>,
    pub uid: Option<u32>,
    pub metrics: bool,
    pub needs_token: bool,
    pub launcher: bool,
    #[serde(rename = "loans")]
    pub temporary_grants: Vec<TemporaryGrant>,
    pub suspended: bool,
    /// Only an unlocked daemon knows these.
    pub tainted: Option<bool>,
    pub flagged: Option<bool>,
    pub trust: Option<f64>,
}

/// All that the console shows of an unlocked daemon, but for its log and its held calls.
#[derive(Default, Serialize, Deserialize)]
pub struct Overview {
    /// Each with the operations that it holds.
    pub agents: Vec<(AgentInfo, Vec<String>)>,
    pub secrets: Vec<SecretInfo>,
    pub rules: Vec<RuleInfo>,
    pub budgets: Vec<Spending>,
    /// The child tokens of the programs that run now.
    pub tethered: Vec<ChildId>,
    /// The operations whose answers taint an agent, and those that are private.
    pub untrusted: BTreeSet<String>,
    pub private: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RuleInfo {
    pub name: String,
    pub operations: Vec<String>,
    pub agents: Vec<String>,
    pub when: Option<String>,
    pub denies: bool,
}

impl From<&Rule> for RuleInfo {
    fn from(Rule { scope, when, verdict }: &Rule) -> Self {
        let [operations, agents] = [&scope.operations, &scope.agents]
            .map(|globs| globs.iter().map(ToString::to_string).collect());
        let when = when.as_ref().map(|when| when.text.clone());
        Self {
            name: scope.name.to_string(),
            operations,
            agents,
            when,
            denies: *verdict == Verdict::Deny,
        }
    }
}

impl AgentInfo {
    pub(super) fn with(self, state: Option<AgentState>) -> Self {
        let Some(AgentState { tainted, flagged, trust, suspended, .. }) = state else {
            return self;
        };
        Self {
            tainted: Some(tainted),
            flagged: Some(flagged),
            trust: Some(trust),
            suspended,
            ..self
        }
    }
}

impl SecretInfo {
    pub(super) fn new(name: &SecretName, entry: &Entry, digests: &Digests) -> Self {
        Self {
            name: name.clone(),
            binding: entry.current.binding.clone(),
            fingerprint: entry.current.value.fingerprint(digests).to_string(),
            in_memory: entry.current.in_memory,
            has_previous: entry.previous.is_some(),
            created: entry.created,
            updated: entry.current.updated,
            depositor: entry.depositor.clone(),
            metadata: entry.metadata.clone(),
            decoy: entry.decoy.clone(),
        }
    }
}

impl AgentInfo {
    pub(super) fn new(agent: &Agent, clock: &Clock) -> Self {
        let Agent {
            name,
            allow,
            pass,
            issued,
            deposit,
            resolve,
            needs_token,
            launcher,
            suspended,
            ..
        } = agent.clone();
        let (expires, uid, metrics) = (pass.expires, pass.uid, pass.metrics);
        let (temporary_grants, tainted, trust) =
            (agent.running_grants(clock).cloned().collect(), None, None);
        Self {
            name,
            allow,
            deposit,
            resolve,
            issued,
            expires,
            uid,
            metrics,
            needs_token,
            launcher,
            temporary_grants,
            suspended,
            tainted,
            flagged: None,
            trust,
        }
    }
}
