//! The requests that wait for a person. Each is decided once.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::AgentState;
use crate::identity::{StoredCaller, TokenTable};
use crate::manifest::{Manifest, Rule};
use crate::model::{AgentName, ApprovalId, ChildId, Code, OperationName, Refusal};
use crate::request::{Draft, Shown};
use crate::sys;

#[derive(Default)]
pub struct Approvals(Mutex<foldhash::HashMap<ApprovalId, (Arc<Held>, Phase)>>);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Held {
    pub petition: ApprovalRequest,
    pub asker: StoredCaller,
    /// Of the operation and its service, as they were written.
    #[serde(with = "const_hex::serde::no_prefix")]
    definition: [u8; 32],
    /// Its own connection waits with the request, and nothing is stored.
    pub is_passthrough: bool,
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
}

#[derive(Clone)]
pub enum Phase {
    Pending,
    /// It can no longer be decided, and its end is not yet known.
    Deciding,
    /// For a passthrough request to pick up.
    Approved,
    Refused(Refusal),
}

/// A person's leave for one request.
pub struct Approval(pub(super) Arc<Held>);

impl Held {
    pub fn new(
        draft: &Draft,
        rules: &[&Rule],
        AgentState { tainted, flagged, .. }: AgentState,
        manifest: &Manifest,
        is_passthrough: bool,
        created: Timestamp,
    ) -> Result<Self, Refusal> {
        let arguments = keep(draft, manifest.listen.max_request)?;
        let (caller, operation) = (draft.caller(), draft.operation());
        let petition = ApprovalRequest {
            id: crate::model::Id(sys::random()),
            agent: caller.agent().name.clone(),
            child: caller.who().child,
            tainted,
            flagged,
            operation: operation.name.clone(),
            description: operation.description.clone(),
            rule: rules[0].scope.name.clone(),
            rules: rules.iter().map(|rule| as_written(rule)).collect(),
            arguments,
            request: draft.shown(&manifest.listen)?,
            created,
            expires: created + manifest.policy.approvals.expire_after,
        };
        Ok(Self {
            petition,
            asker: caller.asker(),
            definition: manifest.outline.definition(operation),
            is_passthrough,
        })
    }

    /// Whether its approval answers a rule that asks now. It does not if the rule was not shown,
    /// or depends on text that the agent has read since.
    pub(super) fn covers(&self, rule: &Rule, now: AgentState) -> bool {
        let ApprovalRequest { rules, tainted, flagged, .. } = &self.petition;
        let reads = |field| rule.when.as_ref().is_some_and(|when| when.reads("agent", field));
        let was_shown = rules.contains(&as_written(rule))
            || rules.is_empty() && self.petition.rule == rule.scope.name;
        was_shown
            && !(now.tainted && !tainted && reads("tainted")
                || now.flagged && !flagged && reads("flagged"))
    }

    /// Why it can no longer be approved, if that is so.
    pub fn check(
        &self,
        manifest: &Manifest,
        tokens: &TokenTable,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        if now >= self.petition.expires {
            return Err(Code::ApprovalDenied.because("nobody decided in time, so nothing was sent"));
        }
        if tokens.identify(&self.asker.bearer()).is_err() {
            let why = "the token that asked has expired or been revoked, so nothing was sent";
            return Err(Code::ApprovalDenied.because(why));
        }
        self.check_definition(manifest)
    }

    pub fn check_definition(&self, manifest: &Manifest) -> Result<(), Refusal> {
        let current = manifest
            .operations
            .get(&self.petition.operation)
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

/// The arguments stay in memory until someone decides, and are then read again as an agent's.
fn keep(draft: &Draft, max_request: usize) -> Result<Map<String, Value>, Refusal> {
    let is_light = draft.weight_of_arguments() <= max_request.max(1 << 20).saturating_mul(4);
    let fits = |all: &_| serde_json::to_vec(all).is_ok_and(|text| text.len() <= max_request);
    is_light.then(|| draft.arguments()).filter(fits).ok_or_else(|| {
        Code::RequestTooLarge
            .because("this call needs an approval, and its arguments are too large to wait for one")
    })
}

impl Approvals {
    pub fn of(stored: impl Iterator<Item = Held>) -> Self {
        Self(Mutex::new(
            stored.map(|held| (held.petition.id, (Arc::new(held), Phase::Pending))).collect(),
        ))
    }

    pub fn add(&self, held: Arc<Held>, most: usize) -> Result<(), Refusal> {
        let mut all = self.0.lock();
        if all.values().filter(|(other, _)| other.petition.agent == held.petition.agent).count()
            >= most
        {
            return Err(Code::LimitExceeded.because(format!(
                "too many of your calls wait for an approval: the limit is {most}"
            )));
        }
        all.insert(held.petition.id, (held, Phase::Pending));
        Ok(())
    }

    pub fn get(&self, id: ApprovalId) -> Option<(Arc<Held>, Phase)> {
        self.0.lock().get(&id).cloned()
    }

    pub fn is_pending(&self, id: ApprovalId) -> bool {
        matches!(self.0.lock().get(&id), Some((_, Phase::Pending)))
    }

    /// Oldest first.
    pub fn pending(&self) -> Vec<Arc<Held>> {
        let all = self.0.lock();
        let mut pending: Vec<_> = all
            .values()
            .filter(|(_, phase)| matches!(phase, Phase::Pending))
            .map(|(held, _)| held.clone())
            .collect();
        pending.sort_by_key(|held| held.petition.created);
        pending
    }

    /// Of all who race to decide a request, one gets it.
    pub fn claim(&self, id: ApprovalId) -> Option<(Arc<Held>, Approval)> {
        self.advance(id, |phase| matches!(phase, Phase::Pending))
    }

    /// For a passthrough request, once it has been approved.
    pub fn pick_up(&self, id: ApprovalId) -> Option<(Arc<Held>, Approval)> {
        self.advance(id, |phase| matches!(phase, Phase::Approved))
    }

    pub fn set(&self, id: ApprovalId, phase: Phase) {
        self.0.lock().entry(id).and_modify(|(_, current)| *current = phase);
    }

    pub fn remove(&self, id: ApprovalId) {
        self.0.lock().remove(&id);
    }

    fn advance(
        &self,
        id: ApprovalId,
        is_ready: fn(&Phase) -> bool,
    ) -> Option<(Arc<Held>, Approval)> {
        let mut all = self.0.lock();
        let (held, phase) = all.get_mut(&id).filter(|(_, phase)| is_ready(phase))?;
        *phase = Phase::Deciding;
        Some((held.clone(), Approval(held.clone())))
    }
}
