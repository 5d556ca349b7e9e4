//! What calls are decided by.

use std::sync::Arc;

use super::messages::Receipts;
use super::replays::Replays;
use crate::custody::Custody;
use crate::gate::{Approvals, Budgets, Standings};
use crate::identity::{Bearer, Caller, Children, Roster, TokenDigest};
use crate::manifest::Manifest;
use crate::model::Refusal;
use crate::store::{Kind, Store, StoreError};

/// A change replaces it whole, and each call sees one version.
pub struct State {
    pub manifest: Arc<Manifest>,
    pub roster: Roster,
    pub operator: TokenDigest,
    /// `None` while the vault is locked.
    pub unlocked: Option<Unlocked>,
    /// Random, so that it differs after a restart too.
    pub(super) edition: u64,
}

/// Fields drop in order, and `lock` waits for `custody`.
pub struct Unlocked {
    pub books: Arc<Books>,
    pub custody: Custody,
}

/// What calls themselves change. It is read from the store at an unlock, and written through.
pub struct Books {
    pub children: Arc<Children>,
    pub budgets: Budgets,
    pub standings: Standings,
    pub(super) approvals: Approvals,
    pub(super) replays: Replays,
    pub(super) receipts: Receipts,
    pub(super) store: Arc<Store>,
}

impl State {
    pub fn new(
        manifest: Arc<Manifest>,
        roster: Roster,
        operator: TokenDigest,
        unlocked: Option<Unlocked>,
    ) -> Self {
        Self { manifest, roster, operator, unlocked, edition: fastrand::u64(..) }
    }

    pub(super) fn admit<'a>(
        &'a self,
        bearer: &'a Bearer,
    ) -> Result<(Caller<'a>, &'a Unlocked), Refusal> {
        let caller = self.roster.identify(bearer)?;
        let unlocked = self.unlocked.as_ref().ok_or_else(Refusal::locked)?;
        if caller.agent().suspended || unlocked.books.standings.is_suspended(caller.agent()) {
            return Err(Refusal::suspended());
        }
        Ok((caller, unlocked))
    }
}

impl Books {
    pub fn open(store: Store) -> Result<Arc<Self>, StoreError> {
        let store = Arc::new(store);
        Ok(Arc::new(Self {
            children: Arc::new(Children::load(&store)?),
            budgets: Budgets::load(store.clone())?,
            standings: Standings::load(store.clone())?,
            approvals: Approvals::of(store.all(Kind::Petition)?.into_iter().map(|(_, held)| held)),
            replays: Replays::default(),
            receipts: Receipts::load(&store)?,
            store,
        }))
    }
}
