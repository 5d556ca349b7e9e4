//! The sole right to one held request, and the ways in which that ends.

use std::sync::Arc;
use std::time::Instant;

use jiff::SignedDuration;
use serde::Serialize;

use super::{Approvals, Handover};
use crate::gate::held::{Approval, Held};
use crate::model::Refusal;
use crate::store::{Kind, StoreError, Version, Write};

pub(super) const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

/// The request is gone when this is dropped, unless it is put back.
pub struct Claim<'a> {
    approvals: &'a Approvals,
    held: Arc<Held>,
    /// In a cluster, its rows as they were when it was claimed, until this host has it for good.
    expected: Vec<Version>,
    is_put_back: bool,
}

impl<'a> Claim<'a> {
    pub(super) fn new(approvals: &'a Approvals, held: Arc<Held>, expected: Vec<Version>) -> Self {
        Self { approvals, held, expected, is_put_back: false }
    }

    /// It may be abridged.
    pub fn held(&self) -> &Arc<Held> {
        &self.held
    }

    /// Keeps the whole of a request that has just been added.
    pub async fn save(&self, held: Held) -> Result<(), StoreError> {
        let (id, store) = (held.request.id, &self.approvals.store);
        let expires = held.request.expires + KEPT_FOR;
        let row = self.is_stored().then(|| store.put(Kind::ApprovalRequest, &id.0, expires, &held));
        let whole = held.is_passthrough.then(|| held.into());
        self.approvals.change(id, |entry| entry.whole = whole);
        let Some(row) = row else { return Ok(()) };
        store.commit_in_turn(store.unchanged(Kind::ApprovalRequest, &id.0), vec![row]).await
    }

    /// Lets anyone decide it.
    pub fn put_back(mut self) -> Arc<Held> {
        self.is_put_back = true;
        self.approvals.change(self.held.request.id, |entry| entry.is_claimed = false);
        self.held.clone()
    }

    /// For an approved call that this host has not sent after all, so that any host still can.
    pub fn put_back_unsent(self) {
        self.approvals.change(self.held.request.id, |entry| entry.unsent = Some(Instant::now()));
        self.put_back();
    }

    /// For the whole request.
    pub async fn approval(&self) -> Result<Option<Approval>, StoreError> {
        Ok(self.approvals.whole(self.held.request.id).await?.map(Approval))
    }

    /// Comes before an approved call is sent. `interrupted` is its result unless another follows.
    pub async fn begin<T: Serialize>(&mut self, interrupted: &T) -> Result<(), StoreError> {
        let store = &self.approvals.store;
        match store.run().filter(|_| !self.held.is_passthrough) {
            // The request stays, so that other hosts tell its agent to wait.
            Some(run) => {
                let sending = self.approvals.handover_row(&self.held, &Handover::Sending(run));
                let writes = sending.into_iter().chain(self.result_row(interrupted)).collect();
                store.commit_if(self.expected.clone(), writes).await?;
            }
            None => self.end(Some(interrupted)).await?,
        }
        self.expected.clear();
        self.approvals.change(self.held.request.id, |entry| entry.unsent = None);
        Ok(())
    }

    /// Stores how a call by name has ended, in place of its request. With `None`, what is stored stays.
    pub fn end<T: Serialize>(
        &self,
        result: Option<&T>,
    ) -> impl Future<Output = Result<(), StoreError>> + use<T> {
        self.approvals.store.commit_if(self.expected.clone(), self.last_rows(result))
    }

    /// The same for the API's answer, which can be large.
    pub async fn finish<T: Serialize>(&self, result: &T) -> Result<(), StoreError> {
        self.approvals
            .store
            .commit_in_turn(self.expected.clone(), self.last_rows(Some(result)))
            .await
    }

    /// With `None`, the request is pending again. Should this fail, it stays as it is.
    pub fn replace_handover(self, handover: Option<Handover>) {
        drop(self.store_handover(handover));
        self.put_back();
    }

    /// Leaves the rest to another host.
    pub async fn hand_over(self, handover: Handover) -> Result<(), StoreError> {
        let stored = self.store_handover(Some(handover)).await;
        self.put_back();
        stored
    }

    pub fn tell_waiter(self, decision: Result<Approval, Refusal>) {
        let waiter = self.approvals.change(self.held.request.id, |entry| entry.waiter.take());
        drop(self);
        let _ = waiter.flatten().map(|waiter| waiter.send(decision));
    }

    fn store_handover(
        &self,
        handover: Option<Handover>,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let (id, store) = (&self.held.request.id.0, &self.approvals.store);
        let row = handover.and_then(|it| self.approvals.handover_row(&self.held, &it));
        let row = row.unwrap_or_else(|| store.delete(Kind::Handover, id));
        store.commit_if(self.expected.clone(), vec![row])
    }

    fn last_rows(&self, result: Option<&impl Serialize>) -> Vec<Write> {
        let (id, store) = (&self.held.request.id.0, &self.approvals.store);
        let mut writes = Vec::from_iter(result.and_then(|result| self.result_row(result)));
        writes.extend(self.is_stored().then(|| store.delete(Kind::ApprovalRequest, id)));
        writes.extend(store.cluster().map(|_| store.delete(Kind::Handover, id)));
        writes
    }

    fn is_stored(&self) -> bool {
        !self.held.is_passthrough || self.approvals.store.cluster().is_some()
    }

    fn result_row(&self, result: &impl Serialize) -> Option<Write> {
        let (id, store) = (&self.held.request.id.0, &self.approvals.store);
        (!self.held.is_passthrough)
            .then(|| store.put(Kind::ApprovalResult, id, store.now() + KEPT_FOR, result))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.is_put_back {
            self.approvals.all.lock().remove(&self.held.request.id);
        }
    }
}
