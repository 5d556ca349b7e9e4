//! The requests that wait for a person. Each is decided once.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::identity::Asker;
use crate::manifest::Manifest;
use crate::model::{AgentName, ApprovalId, ChildId, Code, OperationName, Refusal};
use crate::request::{Draft, Shown};
use crate::sys;

#[derive(Default)]
pub struct Approvals(Mutex<foldhash::HashMap<ApprovalId, (Arc<Held>, Phase)>>);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Held {
    pub petition: Petition,
    pub asker: Asker,
    /// Of the operation and its service, as they were written.
    #[serde(with = "const_hex::serde::no_prefix")]
    definition: [u8; 32],
    /// Its own connection waits with the request, and nothing is stored.
    pub is_passthrough: bool,
}

/// What the operator is shown. It holds the agent's text, and no secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Petition {
    pub id: ApprovalId,
    pub agent: AgentName,
    pub child: Option<ChildId>,
    pub tainted: bool,
    pub operation: OperationName,
    pub description: String,
    pub rule: Arc<str>,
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
pub struct Approval(ApprovalId);

impl Approval {
    pub(super) fn into_id(self) -> ApprovalId {
        self.0
    }
}

impl Held {
    pub fn new(
        draft: &Draft,
        rule: Arc<str>,
        tainted: bool,
        manifest: &Manifest,
        is_passthrough: bool,
    ) -> Self {
        let (caller, operation, created) = (draft.caller(), draft.operation(), Timestamp::now());
        let petition = Petition {
            id: crate::model::Id(sys::random()),
            agent: caller.agent().name.clone(),
            child: caller.who().child,
            tainted,
            operation: operation.name.clone(),
            description: operation.description.clone(),
            rule,
            arguments: draft.arguments(),
            request: draft.shown(),
            created,
            expires: created + manifest.policy.approvals.expire_after,
        };
        Self {
            petition,
            asker: caller.asker(),
            definition: manifest.outline.definition(operation),
            is_passthrough,
        }
    }

    /// Why it can no longer be approved, if that is so.
    pub fn check(&self, manifest: &Manifest) -> Result<(), Refusal> {
        if Timestamp::now() >= self.petition.expires {
            return Err(Code::ApprovalDenied.because("nobody decided in time, so nothing was sent"));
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
                "you have {most} calls waiting for approval, which is the limit"
            )));
        }
        all.insert(held.petition.id, (held, Phase::Pending));
        Ok(())
    }

    pub fn get(&self, id: ApprovalId) -> Option<(Arc<Held>, Phase)> {
        self.0.lock().get(&id).cloned()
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
        Some((held.clone(), Approval(id)))
    }
}
