//! The requests that wait for a person. Each is decided once, by whoever claims it.
//!
//! A call by name is stored, and only an abridged copy stays in memory. A passthrough request is
//! not stored, since it ends with its connection.

mod claim;
mod shared;

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

pub use claim::Claim;
pub use shared::Handover;

use super::held::{Approval, Held};
use super::turns::{Turn, Turns};
use crate::model::{AgentName, ApprovalId, Code, Refusal};
use crate::request::Draft;
use crate::store::{Kind, Store, StoreError};

/// Where a passthrough request learns of the decision.
pub type Waiter = oneshot::Receiver<Result<Approval, Refusal>>;

pub struct Approvals {
    store: Arc<Store>,
    all: Mutex<HashMap<ApprovalId, Entry>>,
    turns: Turns<AgentName>,
}

struct Entry {
    listed: Arc<Held>,
    /// For a passthrough request.
    whole: Option<Arc<Held>>,
    waiter: Option<oneshot::Sender<Result<Approval, Refusal>>>,
    /// Stands for the operation and its arguments.
    call: [u8; 16],
    is_claimed: bool,
    /// When this daemon failed to send the call, although it may have stored that it is sending it.
    unsent: Option<Instant>,
}

impl Approvals {
    pub fn load(store: Arc<Store>) -> Result<Self, StoreError> {
        let mut all = HashMap::default();
        let add = |write| {
            let held = store.read::<Held>(&write)?;
            all.extend(held.map(|held| (held.request.id, Entry::of(&held, &store))));
            Ok(())
        };
        // A cluster's are read when they are asked for.
        store
            .cluster()
            .is_none()
            .then(|| store.for_each(Kind::ApprovalRequest, add))
            .transpose()?;
        Ok(Self { all: all.into(), turns: Turns::default(), store })
    }

    /// Nobody can decide it until the claim is put back.
    pub fn add(&self, held: &Held, most: usize) -> Result<(Claim<'_>, Waiter), Refusal> {
        let (sender, waiter) = oneshot::channel();
        let entry =
            Entry { waiter: Some(sender), is_claimed: true, ..Entry::of(held, &self.store) };
        let (mut all, agent) = (self.all.lock(), &held.request.agent);
        if all.values().filter(|other| other.listed.request.agent == *agent).count() >= most {
            return Err(Code::LimitExceeded.because(format!(
                "too many of your calls wait for an approval: the limit is {most}"
            )));
        }
        let claim = Claim::new(self, entry.listed.clone(), Vec::new());
        all.insert(held.request.id, entry);
        Ok((claim, waiter))
    }

    /// It may be abridged, and someone may be deciding it.
    pub fn get(&self, id: ApprovalId) -> Option<Arc<Held>> {
        self.all.lock().get(&id).map(|entry| entry.listed.clone())
    }

    pub async fn whole(&self, id: ApprovalId) -> Result<Option<Arc<Held>>, StoreError> {
        let known =
            self.all.lock().get(&id).map(|it| it.whole.clone().unwrap_or(it.listed.clone()));
        match known {
            Some(held) if held.request.is_abridged => {
                self.store.get(Kind::ApprovalRequest, &id.0).await
            }
            known => Ok(known),
        }
    }

    pub fn is_pending(&self, id: ApprovalId) -> bool {
        self.all.lock().get(&id).is_some_and(|entry| self.is_undecided(entry))
    }

    /// Oldest first. They may be abridged.
    pub fn pending(&self) -> Vec<Arc<Held>> {
        let all = self.all.lock();
        let undecided = all.values().filter(|entry| self.is_undecided(entry));
        let mut pending: Vec<_> = undecided.map(|entry| entry.listed.clone()).collect();
        pending.sort_by_key(|held| held.request.created);
        pending
    }

    /// A call by name that waits, from the same token and with the same arguments.
    pub fn same_as(&self, draft: &Draft) -> Option<Arc<Held>> {
        let call = self.store.name_of_call(&draft.operation().name, &draft.arguments());
        let is_same = |entry @ Entry { listed, call: own, .. }: &&Entry| {
            *own == call
                && self.is_undecided(entry)
                && !listed.is_passthrough
                && listed.asker.token_id() == draft.caller().token_id()
        };
        self.all.lock().values().find(is_same).map(|entry| entry.listed.clone())
    }

    /// Of all who race to decide a request, one gets it.
    pub fn claim(&self, id: ApprovalId) -> Option<Claim<'_>> {
        self.claim_if(id, |handover| handover.is_none())
    }

    /// In a cluster, another host can have a claim too, and only the first to store it wins.
    pub fn claim_if(
        &self,
        id: ApprovalId,
        is_wanted: impl FnOnce(Option<Handover>) -> bool,
    ) -> Option<Claim<'_>> {
        let expected = [Kind::ApprovalRequest, Kind::Handover]
            .map(|it| self.store.unchanged(it, &id.0))
            .concat();
        let is_there = expected.first().is_none_or(|request| request.exists());
        let mut all = self.all.lock();
        let entry = all
            .get_mut(&id)
            .filter(|it| is_there && !it.is_claimed && is_wanted(self.handover(id)))?;
        entry.is_claimed = true;
        Some(Claim::new(self, entry.listed.clone(), expected))
    }

    /// For what an agent's calls must do one at a time.
    pub async fn turn(&self, agent: &AgentName) -> Turn {
        self.turns.queue(agent.clone()).lock_owned().await
    }

    pub fn tend(&self) {
        self.turns.tend();
    }

    /// What [`Claim::end`] has stored. A crowd must not have a large one read many times at once.
    pub async fn result<T: DeserializeOwned>(
        &self,
        id: ApprovalId,
        reader: &AgentName,
    ) -> Result<Option<T>, StoreError> {
        let _turn = self.turn(reader).await;
        self.store.get(Kind::ApprovalResult, &id.0).await
    }

    fn is_undecided(&self, entry: &Entry) -> bool {
        !entry.is_claimed && self.handover(entry.listed.request.id).is_none()
    }

    fn change<T>(&self, id: ApprovalId, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.all.lock().get_mut(&id).map(change)
    }
}

impl Entry {
    fn of(held: &Held, store: &Store) -> Self {
        let call = store.name_of_call(&held.request.operation, &held.request.arguments);
        Self {
            listed: held.abridged().into(),
            whole: None,
            waiter: None,
            call,
            is_claimed: false,
            unsent: None,
        }
    }
}
