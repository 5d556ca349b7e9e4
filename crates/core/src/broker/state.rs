//! What calls are decided by.

use std::sync::Arc;

use super::messages::Receipts;
use super::replays::Replays;
use crate::clock::Certainty;
use crate::custody::Custody;
use crate::gate::{AgentStates, ApprovalRequest, Approvals, Budgets, Held};
use crate::identity::{Bearer, Caller, Children, TokenDigest, TokenTable};
use crate::manifest::Manifest;
use crate::model::Refusal;
use crate::store::{Kind, Store, StoreError};

/// A change replaces it whole, and each call sees one version.
pub struct State {
    pub manifest: Arc<Manifest>,
    pub tokens: TokenTable,
    pub operator: TokenDigest,
    /// `None` while the vault is locked.
    pub unlocked: Option<Unlocked>,
    /// Random, so that it differs after a restart too.
    pub(super) edition: u64,
}

/// Fields drop in order, and `lock` waits for `custody`.
pub struct Unlocked {
    pub runtime: Arc<RuntimeState>,
    pub custody: Custody,
}

/// What calls themselves change. It is read from the store at an unlock, and written through.
pub struct RuntimeState {
    pub children: Arc<Children>,
    pub budgets: Budgets,
    pub agent_states: AgentStates,
    pub(super) approvals: Approvals,
    pub(super) replays: Replays,
    pub(super) receipts: Receipts,
    pub store: Arc<Store>,
}

/// Why a held call cannot be approved.
pub(super) enum Obstacle {
    /// It lapses.
    Final(Refusal),
    /// It has expired only if a jump of the clock was right, so it is kept.
    Clock(Refusal),
}

impl State {
    pub fn new(
        manifest: Arc<Manifest>,
        tokens: TokenTable,
        operator: TokenDigest,
        unlocked: Option<Unlocked>,
    ) -> Self {
        Self { manifest, tokens, operator, unlocked, edition: fastrand::u64(..) }
    }

    pub(super) fn admit<'a>(
        &'a self,
        bearer: &'a Bearer,
    ) -> Result<(Caller<'a>, &'a Unlocked), Refusal> {
        let caller = self.tokens.identify(bearer)?;
        let unlocked = self.unlocked.as_ref().ok_or_else(Refusal::locked)?;
        unlocked.runtime.store.check()?;
        if caller.agent().suspended || unlocked.runtime.agent_states.is_suspended(caller.agent()) {
            return Err(Refusal::suspended());
        }
        Ok((caller, unlocked))
    }

    pub(super) fn review(&self, held: &Held) -> Result<(), Obstacle> {
        let (clock, ApprovalRequest { created, expires, .. }) =
            (self.tokens.clock(), &held.petition);
        let now = clock.now() + clock.correction(*created).unwrap_or_default();
        let Err(refusal) = held.check(&self.manifest, &self.tokens, now) else { return Ok(()) };
        let is_in_doubt = !clock.doubt(*created, Certainty::Confirmed).is_zero()
            && !clock.has_surely_passed(*expires, Some(*created))
            && held.check_definition(&self.manifest).is_ok();
        Err(if is_in_doubt { Obstacle::Clock(refusal) } else { Obstacle::Final(refusal) })
    }
}

impl RuntimeState {
    pub fn open(store: Store) -> Result<Arc<Self>, StoreError> {
        let store = Arc::new(store);
        Ok(Arc::new(Self {
            children: Arc::new(Children::load(&store)?),
            budgets: Budgets::load(store.clone())?,
            agent_states: AgentStates::load(store.clone())?,
            approvals: Approvals::of(
                store.all(Kind::ApprovalRequest)?.into_iter().map(|(_, held)| held),
            ),
            replays: Replays::default(),
            receipts: Receipts::load(&store)?,
            store,
        }))
    }
}
