//! One request that waits for a person, and what an approval of it covers.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::AgentState;
use super::taint::{self, Cause, UnknownTarget};
use crate::identity::{StoredCaller, TokenTable};
use crate::manifest::{Manifest, Rule};
use crate::model::{AgentName, ApprovalId, ChildId, Code, HostId, OperationName, Refusal, RunId};
use crate::request::{Draft, Shown};
use crate::sys;

/// A longer request is abridged in memory and in lists, to so much of each value.
const LONGEST_LISTED: usize = 8 << 10;
const LONGEST_ABRIDGED_VALUE: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Held {
    #[serde(rename = "petition")]
    pub request: ApprovalRequest,
    pub asker: StoredCaller,
    /// Of the operation and its service, as they were written.
    #[serde(with = "const_hex::serde::no_prefix")]
    definition: [u8; 32],
    /// A digest of the keys that it would be sent with. A row may have been stored without it.
    #[serde(default)]
    pub credentials: Option<String>,
    /// Its own connection waits with the request, which is stored only for other hosts to see.
    pub is_passthrough: bool,
    /// In a cluster, where it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<(HostId, RunId)>,
}

/// What the operator is shown. It holds the agent's text, and no secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub id: ApprovalId,
    pub agent: AgentName,
    pub child: Option<ChildId>,
    pub tainted: bool,
    #[serde(default)]
    pub flagged: bool,
    /// The operation that tainted the agent.
    #[serde(default)]
    pub tainted_by: Option<Arc<str>>,
    /// Why the taint rule holds it, if it does.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// What `--remember` makes known.
    #[serde(default)]
    pub unknown_targets: Vec<UnknownTarget>,
    pub operation: OperationName,
    pub description: String,
    /// The first of `rules`.
    pub rule: Arc<str>,
    /// Each rule that asks, by its name and its condition. A row may have been stored without them.
    #[serde(default)]
    pub rules: Vec<(Arc<str>, Option<String>)>,
    pub arguments: Map<String, Value>,
    pub request: Shown,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// Its arguments and its request have been cut short, so nobody can approve it by this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abridged: bool,
}

/// A person's leave for one request.
pub struct Approval(pub(super) Arc<Held>);

impl Approval {
    pub fn held(&self) -> &Arc<Held> {
        &self.0
    }
}

impl ApprovalRequest {
    /// Why the taint rule holds it, with none of the agent's values.
    pub fn reason(&self) -> Option<String> {
        taint::explain(&self.causes, self.tainted_by.as_deref())
    }

    fn abridged(&self) -> Option<Self> {
        let Shown { method, url, headers, body, git, .. } = &self.request;
        let cut = |text: &str| text[..text.floor_char_boundary(LONGEST_ABRIDGED_VALUE)].to_owned();
        let mut size =
            url.len() + body.len() + headers.iter().map(|(_, it)| it.len()).sum::<usize>();
        size += git.as_ref().map_or(0, |push| serde_json::json!(push).to_string().len());
        let argument = |(name, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed);
            size += name.len() + text.len();
            let is_short = text.len() <= LONGEST_ABRIDGED_VALUE;
            (name.clone(), if is_short { value.clone() } else { cut(&text).into() })
        };
        let arguments = self.arguments.iter().map(argument).collect();
        (size > LONGEST_LISTED).then(|| {
            let headers = headers.iter().map(|(name, value)| (name.clone(), cut(value))).collect();
            let (method, url, body) = (method.clone(), cut(url), cut(body));
            Self {
                agent: self.agent.clone(),
                operation: self.operation.clone(),
                description: self.description.clone(),
                rule: self.rule.clone(),
                rules: self.rules.clone(),
                tainted_by: self.tainted_by.clone(),
                causes: self.causes.clone(),
                unknown_targets: (self.unknown_targets.iter())
                    .map(|it| UnknownTarget { name: it.name.clone(), value: cut(&it.value), ..*it })
                    .collect(),
                arguments,
                request: Shown {
                    method,
                    url,
                    headers,
                    body,
                    git: None,
                    graphql: self.request.graphql.clone(),
                    ..self.request
                },
                is_abridged: true,
                ..*self
            }
        })
    }
}

impl Held {
    /// A copy to keep in memory.
    pub(super) fn abridged(&self) -> Self {
        let request = self.request.abridged().unwrap_or_else(|| self.request.clone());
        let (asker, credentials) = (self.asker.clone(), self.credentials.clone());
        Self { request, asker, credentials, ..*self }
    }

    pub fn new(
        draft: &Draft,
        rules: &[&Rule],
        agent_state: &AgentState,
        credentials: Option<String>,
        is_passthrough: bool,
        created: Timestamp,
    ) -> Result<Self, Refusal> {
        let manifest = draft.manifest();
        let arguments = keep(draft, manifest.listen.max_request)?;
        let (caller, operation) = (draft.caller(), draft.operation());
        let request = ApprovalRequest {
            id: crate::model::Id(sys::random()),
            agent: caller.agent().name.clone(),
            child: caller.who().child,
            tainted: agent_state.tainted,
            flagged: agent_state.flagged,
            tainted_by: agent_state.tainted_by.clone(),
            causes: match rules.iter().any(|rule| manifest.policy.taint.has_rule(rule)) {
                true => taint::causes(draft, agent_state),
                false => Vec::new(),
            },
            unknown_targets: taint::shown_targets(draft, agent_state),
            operation: operation.name.clone(),
            description: operation.description.clone(),
            rule: rules[0].scope.name.clone(),
            rules: rules.iter().map(|rule| as_written(rule)).collect(),
            arguments,
            request: draft.shown(&manifest.listen)?,
            created,
            expires: created + manifest.policy.approvals.expire_after,
            is_abridged: false,
        };
        Ok(Self {
            request,
            credentials,
            asker: caller.asker(),
            definition: manifest.outline.definition(operation),
            is_passthrough,
            holder: None,
        })
    }

    /// Whether its approval answers a rule that asks now. It does not if the rule was not shown,
    /// or depends on text that the agent has read since.
    pub(super) fn covers(&self, rule: &Rule, draft: &Draft, now: &AgentState) -> bool {
        let ApprovalRequest { rules, tainted, flagged, causes, .. } = &self.request;
        if draft.manifest().policy.taint.has_rule(rule) {
            return taint::causes(draft, now).iter().all(|cause| cause.is_among(causes));
        }
        let reads = |field| rule.when.as_ref().is_some_and(|when| when.reads("agent", field));
        let was_shown = rules.contains(&as_written(rule))
            || rules.is_empty() && self.request.rule == rule.scope.name;
        was_shown
            && !(now.tainted && !tainted && reads("tainted")
                || now.flagged && !flagged && reads("flagged"))
    }

    /// Why it can no longer be approved, if that is so.
    pub fn check(&self, tokens: &TokenTable, now: Timestamp) -> Result<(), Refusal> {
        if now >= self.request.expires {
            return Err(Code::ApprovalDenied.because("nobody decided in time, so nothing was sent"));
        }
        if tokens.identify(&self.asker.bearer()).is_err() {
            let why = "the token that asked has expired or been revoked, so nothing was sent";
            return Err(Code::ApprovalDenied.because(why));
        }
        Ok(())
    }

    /// A passthrough request is routed again once it has been approved.
    pub fn check_operation(&self, now: &OperationName) -> Result<(), Refusal> {
        let why = "another operation has taken over this route, so nothing was sent; ask again";
        (self.request.operation == *now).then_some(()).ok_or(Code::ApprovalDenied.because(why))
    }

    /// `credentials` is the digest of the operation's keys now, if they can be sent.
    pub fn check_definition(
        &self,
        manifest: &Manifest,
        credentials: Option<&str>,
    ) -> Result<(), Refusal> {
        if self.credentials.as_deref().zip(credentials).is_some_and(|(then, now)| then != now) {
            return Err(Code::ApprovalDenied.because(
                "the operation's key has been replaced since it was asked for, so nothing was sent; ask again",
            ));
        }
        let current = manifest
            .operations
            .get(&self.request.operation)
            .map(|now| manifest.outline.definition(now));
        (current == Some(self.definition)).then_some(()).ok_or_else(|| {
            Code::ApprovalDenied.because(
                "the operation has changed since it was asked for, so nothing was sent; ask again",
            )
        })
    }
}

fn as_written(rule: &Rule) -> (Arc<str>, Option<String>) {
    (rule.scope.name.clone(), rule.when.as_ref().map(|when| when.text.clone()))
}

/// The arguments are kept until someone decides, and are then read again as an agent's.
fn keep(draft: &Draft, max_request: usize) -> Result<Map<String, Value>, Refusal> {
    let is_light = draft.weight_of_arguments() <= max_request.max(1 << 20).saturating_mul(4);
    let fits = |all: &_| serde_json::to_vec(all).is_ok_and(|text| text.len() <= max_request);
    is_light.then(|| draft.arguments()).filter(fits).ok_or_else(|| {
        Code::RequestTooLarge
            .because("this call needs an approval, and its arguments are too large to wait for one")
    })
}
