//! What calls are decided by.

use std::sync::Arc;

use crate::clock::Certainty;
use crate::custody::Custody;
use crate::gate::{
    AgentStates, ApprovalRequest, Approvals, Branches, Budgets, Held, Receipts, Replays,
};
use crate::identity::{Bearer, Caller, Children, TokenDigest, TokenTable};
use crate::manifest::Manifest;
use crate::model::Refusal;
use crate::store::{Cluster, Kind, Store, StoreError, Write};

/// How much more a byte of arguments can cost when a condition loops over them.
const LOOP_COST: usize = 64;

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
    pub approvals: Approvals,
    pub(super) branches: Branches,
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

    pub(super) fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.unlocked.as_ref()?.runtime.store.cluster()
    }

    /// About what it costs to check a request of this size, in bytes of JSON.
    pub(super) fn cost_of_request(&self, bytes: usize) -> usize {
        bytes.saturating_mul(if self.manifest.policy.has_loops { LOOP_COST } else { 1 })
    }

    /// Fails once the operation that a call was held for, or one of its keys, is another.
    pub(super) fn check_unchanged(&self, held: &Held) -> Result<(), Refusal> {
        let both =
            self.manifest.operation(held.request.operation.as_str()).zip(self.unlocked.as_ref());
        let credentials = both.and_then(|(operation, it)| it.custody.credentials_digest(operation));
        held.check_definition(&self.manifest, credentials.as_deref())
    }

    pub(super) fn review(&self, held: &Held) -> Result<(), Obstacle> {
        let (clock, ApprovalRequest { created, expires, .. }) =
            (self.tokens.clock(), &held.request);
        let now = clock.now() + clock.correction(*created).unwrap_or_default();
        // Another host's manifest says nothing against it.
        if self.cluster().is_none_or(|it| held.holder.is_some_and(|(host, _)| host == it.host)) {
            self.check_unchanged(held).map_err(Obstacle::Final)?;
        }
        let Err(refusal) = held.check(&self.tokens, now) else { return Ok(()) };
        let is_in_doubt = !clock.doubt(*created, Certainty::Confirmed).is_zero()
            && !clock.has_surely_passed(*expires, Some(*created));
        Err(if is_in_doubt { Obstacle::Clock(refusal) } else { Obstacle::Final(refusal) })
    }
}

impl RuntimeState {
    pub fn open(store: Store) -> Result<Arc<Self>, StoreError> {
        let store = Arc::new(store);
        let runtime = Arc::new(Self {
            children: Arc::new(Children::new(store.clock())),
            budgets: Budgets::new(store.clone()),
            agent_states: AgentStates::new(store.clone()),
            approvals: Approvals::load(store.clone())?,
            branches: Branches::new(store.clone()),
            replays: Replays::default(),
            receipts: Receipts::load(&store)?,
            store,
        });
        let weak = Arc::downgrade(&runtime);
        runtime.store.follow(move |write| weak.upgrade().map_or(Ok(()), |it| it.absorb(write)))?;
        Ok(runtime)
    }

    fn absorb(&self, write: &Write) -> Result<(), StoreError> {
        match write.kind {
            Kind::Recovery => self.store.absorb_recovery(write),
            Kind::Child => self.children.absorb(write, &self.store),
            Kind::Limits | Kind::Spending | Kind::Definitions | Kind::Unsettled => {
                self.budgets.absorb(write)
            }
            Kind::AgentState | Kind::Known | Kind::Written => self.agent_states.absorb(write),
            Kind::Branch => self.branches.absorb(write),
            _ => Ok(()),
        }
    }
}
