//! The requests that wait for a person. Each is decided once, by whoever claims it.
//!
//! A call by name is stored, and only an abridged copy stays in memory. A passthrough request is
//! not stored, since it ends with its connection.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::SignedDuration;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::held::{Approval, Held};
use super::turns::{Turn, Turns};
use crate::model::{AgentName, ApprovalId, Code, Refusal};
use crate::request::Draft;
use crate::store::{Durability, Kind, Store, StoreError};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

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
}

/// The sole right to one request. The request is gone when this is dropped, unless it is put back.
pub struct Claim<'a> {
    approvals: &'a Approvals,
    held: Arc<Held>,
    is_put_back: bool,
}

impl Approvals {
    pub fn load(store: Arc<Store>) -> Result<Self, StoreError> {
        let entry = |held: Held| (held.request.id, Entry::of(&held, &store));
        let all = HashMap::from_iter(store.map_all(Kind::ApprovalRequest, entry)?);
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
        let claim = Claim { approvals: self, held: entry.listed.clone(), is_put_back: false };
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
        self.all.lock().get(&id).is_some_and(|entry| !entry.is_claimed)
    }

    /// Oldest first. They may be abridged.
    pub fn pending(&self) -> Vec<Arc<Held>> {
        let all = self.all.lock();
        let unclaimed = all.values().filter(|entry| !entry.is_claimed);
        let mut pending: Vec<_> = unclaimed.map(|entry| entry.listed.clone()).collect();
        pending.sort_by_key(|held| held.request.created);
        pending
    }

    /// A call by name that waits, from the same token and with the same arguments.
    pub fn same_as(&self, draft: &Draft) -> Option<Arc<Held>> {
        let call = self.store.name_of_call(&draft.operation().name, &draft.arguments());
        let is_same = |Entry { listed, call: own, is_claimed, .. }: &&Entry| {
            *own == call
                && !(*is_claimed || listed.is_passthrough)
                && listed.asker.token_id() == draft.caller().token_id()
        };
        self.all.lock().values().find(is_same).map(|entry| entry.listed.clone())
    }

    /// Of all who race to decide a request, one gets it.
    pub fn claim(&self, id: ApprovalId) -> Option<Claim<'_>> {
        let mut all = self.all.lock();
        let entry = all.get_mut(&id).filter(|entry| !entry.is_claimed)?;
        entry.is_claimed = true;
        Some(Claim { approvals: self, held: entry.listed.clone(), is_put_back: false })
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

    fn change<T>(&self, id: ApprovalId, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.all.lock().get_mut(&id).map(change)
    }
}

impl Entry {
    fn of(held: &Held, store: &Store) -> Self {
        let call = store.name_of_call(&held.request.operation, &held.request.arguments);
        Self { listed: held.abridged().into(), whole: None, waiter: None, call, is_claimed: false }
    }
}

impl Claim<'_> {
    /// It may be abridged.
    pub fn held(&self) -> &Arc<Held> {
        &self.held
    }

    /// Keeps the whole of a request that has just been added.
    pub async fn save(&self, held: Held) -> Result<(), StoreError> {
        let (id, store) = (held.request.id, &self.approvals.store);
        if held.is_passthrough {
            self.approvals.change(id, |entry| entry.whole = Some(held.into()));
            return Ok(());
        }
        let row = store.put(Kind::ApprovalRequest, &id.0, held.request.expires + KEPT_FOR, &held);
        drop(held);
        store.commit_in_turn(vec![row]).await
    }

    /// Lets anyone decide it.
    pub fn put_back(mut self) -> Arc<Held> {
        self.is_put_back = true;
        self.approvals.change(self.held.request.id, |entry| entry.is_claimed = false);
        self.held.clone()
    }

    /// For the whole request.
    pub async fn approval(&self) -> Result<Option<Approval>, StoreError> {
        Ok(self.approvals.whole(self.held.request.id).await?.map(Approval))
    }

    /// Stores how a call by name has ended, in place of its request.
    pub fn end<T: Serialize>(
        &self,
        result: &T,
    ) -> impl Future<Output = Result<(), StoreError>> + use<T> {
        let (id, store) = (&self.held.request.id.0, &self.approvals.store);
        let rows = (!self.held.is_passthrough).then(|| {
            let ended = store.put(Kind::ApprovalResult, id, store.now() + KEPT_FOR, result);
            vec![store.delete(Kind::ApprovalRequest, id), ended]
        });
        store.commit(rows.unwrap_or_default(), Durability::PowerLoss)
    }

    pub fn tell_waiter(self, decision: Result<Approval, Refusal>) {
        let waiter = self.approvals.change(self.held.request.id, |entry| entry.waiter.take());
        drop(self);
        let _ = waiter.flatten().map(|waiter| waiter.send(decision));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.is_put_back {
            self.approvals.all.lock().remove(&self.held.request.id);
        }
    }
}
