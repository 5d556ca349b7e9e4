//! Everything that the log can say. No event holds a secret.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::{Action, Digest, Head, Shown};
use crate::model::{
    AgentName, ApprovalId, Changes, ChildId, Code, Host, MessageId, OperationName, RequestContext,
    RequestId, SecretName, Usage,
};
use crate::store::Loss;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Start {
        version: &'static str,
        pid: u32,
    },
    Stop,
    /// Written before the request leaves.
    Call(&'a CallFacts<'a>),
    DryRun {
        #[serde(flatten)]
        call: &'a CallFacts<'a>,
        /// The rule that would hold it.
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<&'a str>,
    },
    Outcome {
        id: RequestId,
        ms: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Code>,
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<&'a str>,
        sent: bool,
        #[serde(flatten)]
        changes: Changes,
        #[serde(skip_serializing_if = "Option::is_none")]
        usage: Option<&'a Usage>,
    },
    /// A call that waits for a person.
    Held {
        #[serde(flatten)]
        call: &'a CallFacts<'a>,
        rule: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'a str>,
        /// It waits on its connection, and so ends with a lock or a stop.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        passthrough: bool,
    },
    /// A held call ended with no decision.
    Lapsed {
        approval: ApprovalId,
        agent: &'a AgentName,
        message: &'a str,
    },
    /// The first call of an `untrusted` operation since the agent was clean.
    Tainted {
        #[serde(flatten)]
        who: Who<'a>,
        operation: &'a OperationName,
    },
    /// An answer had signs of injection. Written before the agent gets it.
    Flagged {
        #[serde(flatten)]
        who: Who<'a>,
        operation: &'a OperationName,
        signs: &'a [String],
    },
    /// A value from the vault came from outside, and the request was refused.
    Alarm {
        #[serde(flatten)]
        context: &'a RequestContext,
        /// For a decoy that came as a token, the agent that it was planted on.
        #[serde(skip_serializing_if = "Option::is_none")]
        agent: Option<&'a AgentName>,
        #[serde(skip_serializing_if = "Option::is_none")]
        child: Option<ChildId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        operation: Option<&'a OperationName>,
        cause: Alarm,
        #[serde(skip_serializing_if = "Option::is_none")]
        secret: Option<&'a SecretName>,
    },
    /// Its recipient is the sender's free text, and so is named only by `verified`.
    Signed {
        #[serde(flatten)]
        who: Who<'a>,
        message: MessageId,
        tainted: bool,
    },
    Verified {
        #[serde(flatten)]
        who: Who<'a>,
        message: MessageId,
        from: &'a AgentName,
        tainted: bool,
    },
    /// By the daemon, and not by the operator.
    Suspended {
        agent: &'a AgentName,
        cause: &'static str,
    },
    /// A retry was given the stored result of the request `first`.
    Replay {
        #[serde(flatten)]
        who: Who<'a>,
        operation: &'a OperationName,
        first: &'a str,
    },
    /// Written before a child token is given out.
    Delegate {
        #[serde(flatten)]
        who: Who<'a>,
        to: ChildId,
        allow: &'a [String],
        expires: Timestamp,
        /// It came with a task's text.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        task: bool,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        tethered: bool,
        /// What its maker calls it, such as the program under `run`.
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
    },
    /// A child token was ended, and with it those below it.
    Revoke {
        #[serde(flatten)]
        context: &'a RequestContext,
        child: ChildId,
    },
    /// A request turned down before anything was sent.
    Refused {
        #[serde(flatten)]
        context: &'a RequestContext,
        #[serde(skip_serializing_if = "Option::is_none")]
        agent: Option<&'a AgentName>,
        #[serde(skip_serializing_if = "Option::is_none")]
        child: Option<ChildId>,
        /// Only ever a name from the manifest: an unknown one is the agent's free text.
        #[serde(skip_serializing_if = "Option::is_none")]
        operation: Option<&'a OperationName>,
        /// If it had been held.
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<ApprovalId>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        dry_run: bool,
        error: Code,
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<&'a str>,
        /// The first argument that was at fault. Like `operation`, it is a name from the manifest.
        #[serde(skip_serializing_if = "Option::is_none")]
        parameter: Option<&'a str>,
        #[serde(flatten)]
        details: &'a RefusalDetails,
    },
    /// Refusals, dry runs and replays that were too many to record one by one.
    Suppressed {
        #[serde(skip_serializing_if = "Option::is_none")]
        agent: Option<&'a AgentName>,
        count: u64,
    },
    /// Written before the action takes effect.
    Operator {
        #[serde(flatten)]
        context: &'a RequestContext,
        #[serde(flatten)]
        action: &'a Action,
    },
    /// A secret that an agent sent, or that one of its calls captured. Written before it is stored.
    Deposit {
        #[serde(flatten)]
        context: &'a RequestContext,
        agent: &'a AgentName,
        #[serde(flatten)]
        action: &'a Action,
    },
    /// Written before a raw value is given out. With no agent, it goes to the operator.
    Disclose {
        #[serde(flatten)]
        context: &'a RequestContext,
        #[serde(skip_serializing_if = "Option::is_none")]
        agent: Option<&'a AgentName>,
        secret: &'a SecretName,
        #[serde(skip_serializing_if = "Option::is_none")]
        origin: Option<&'a Host>,
        fingerprint: Digest,
    },
    /// The system clock moved by this many seconds more than the time that passed.
    ClockStep {
        seconds: i64,
    },
    /// `state.db` is not as it was last written, and calls are refused.
    StateLost {
        cause: Loss,
    },
    /// The checkpoint was missing, or named a record that the log no longer had.
    Unanchored,
    /// The action with this id was recorded, and then could not be stored.
    OperatorFailed {
        id: RequestId,
    },
    /// There is no `context` if a signal asked for it.
    Reload {
        #[serde(flatten)]
        context: Option<&'a RequestContext>,
        changes: &'a [String],
    },
    ReloadFailed {
        #[serde(flatten)]
        context: Option<&'a RequestContext>,
    },
    /// Retention is about to remove the records up to this one.
    Pruned {
        through: Head,
    },
    /// The log ended in half a record, as a crash or a full disk can leave it.
    Repaired {
        dropped_bytes: u64,
    },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    SecretInArguments,
    DecoyInArguments,
    DecoyAsToken,
}

/// What a refused request asked for, and why it was refused. The agent chose much of this text, so
/// it is cut short, and left out if it holds a secret.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusalDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// With its port, unless that is the usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plain_http: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The names alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// A request, and the token that it came with.
#[derive(Serialize)]
pub struct Who<'a> {
    #[serde(flatten)]
    pub context: &'a RequestContext,
    pub agent: &'a AgentName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<ChildId>,
}

#[derive(Serialize)]
pub struct CallFacts<'a> {
    #[serde(flatten)]
    pub who: Who<'a>,
    pub operation: &'a OperationName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalId>,
    #[serde(serialize_with = "as_map")]
    pub arguments: Vec<(&'a str, Shown<'a>)>,
    /// The refs and options of a push.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graphql: Option<serde_json::Value>,
    #[serde(serialize_with = "as_map")]
    pub secrets: &'a [(&'a SecretName, Digest)],
}

impl Alarm {
    pub fn describe(self) -> &'static str {
        match self {
            Self::SecretInArguments => {
                "an agent sent a secret from the vault, which may need rotating"
            }
            Self::DecoyInArguments => "an agent sent a decoy",
            Self::DecoyAsToken => "a decoy was used as a token",
        }
    }
}

fn as_map<K: Serialize, V: Serialize, S: Serializer>(
    pairs: &[(K, V)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}
