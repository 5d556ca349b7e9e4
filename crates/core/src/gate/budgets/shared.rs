//! Budgets that come from the store: at an unlock, and from the other hosts of a cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Budgets;
use super::definitions::{Agreement, Definitions};
use crate::gate::ledger::{Key, Slice};
use crate::manifest::Manifest;
use crate::model::{Code, OperationName, Refusal};
use crate::request::Draft;
use crate::store::{Durability, Kind, StoreError, Write};

impl Budgets {
    /// Takes in a stored row.
    pub fn absorb(&self, write: &Write) -> Result<(), StoreError> {
        let store = &self.store;
        let is_own = store.run().is_some_and(|run| write.id == run.0);
        match write.kind {
            Kind::Spending => {
                let is_others = |it: &Slice| store.run().is_none() || it.owner != store.run();
                let Some(slice) = store.read(write)?.filter(is_others) else { return Ok(()) };
                let inner = &mut *self.inner.lock();
                let before = std::mem::replace(inner.ledger.amount_of(&slice), slice.amount);
                inner.adjust_windows(&slice.key(), slice.lapses, before, slice.amount);
            }
            Kind::Limits => {
                let inner = &mut *self.inner.lock();
                inner.ledger.set_lineage(store.read(write)?.unwrap_or_default());
                inner.windows.clear();
            }
            Kind::Unsettled if is_own => {}
            Kind::Unsettled => {
                let all = &mut self.inner.lock().unsettled_elsewhere;
                match store.read(write)? {
                    Some(theirs) => all.insert(write.id.clone(), theirs),
                    None => all.remove(&write.id),
                };
                self.settled.notify_waiters();
            }
            _ => {
                let definitions = store.read::<Definitions>(write)?;
                self.change_agreement(|agreement| match definitions {
                    own if is_own => agreement.own = own.unwrap_or_default(),
                    Some(theirs) => _ = agreement.others.insert(write.id.clone(), theirs),
                    None => _ = agreement.others.remove(&write.id),
                });
            }
        }
        Ok(())
    }

    /// Publishes the operations that this host can serve now, and puts their limits in force.
    pub async fn agree(&self) -> Result<(), StoreError> {
        let Some(cluster) = self.store.cluster().filter(|_| self.needs_agreement()) else {
            return Ok(());
        };
        let turn = cluster.turn().await?;
        let (own, store) = (self.agreement.lock().possible(), &self.store);
        let mut writes = vec![store.put(Kind::Definitions, &cluster.run.0, Timestamp::MAX, &own)];
        {
            let others = &self.agreement.lock().others;
            let all = || others.values().chain([&own]);
            let limits = BTreeMap::from_iter(all().flat_map(|it| &it.limits));
            let names = all().flat_map(|it| it.operations.keys()).map(OperationName::as_str);
            // On a copy, since memory follows only once this is stored.
            let mut ledger = self.inner.lock().ledger.clone();
            writes.extend(ledger.apply(
                &Vec::from_iter(limits.into_values()),
                &names.collect(),
                store,
            ));
        }
        let stored = store.commit_if(store.unchanged(Kind::Limits, &[]), writes);
        drop(turn);
        stored.await
    }

    pub fn disputed(&self) -> Vec<OperationName> {
        let mut all = Vec::from_iter(self.disputed.load().iter().cloned());
        all.sort();
        all
    }

    pub(super) fn propose(&self, manifest: &Manifest) {
        let digest = manifest.outline.digest();
        if self.agreement.lock().wanted.1 != digest {
            let wanted = (Definitions::of(manifest, &self.store), digest);
            self.change_agreement(|agreement| agreement.wanted = wanted);
        }
    }

    /// A host that lacks a limit must not let its calls go uncounted, so this is for every call.
    pub(super) fn check_agreed(&self, draft: &Draft) -> Result<(), Refusal> {
        if self.store.cluster().is_none() || draft.caller().is_daemon() {
            return Ok(());
        }
        let disputed = self.disputed.load();
        let mut names = draft.matches().map(|found| &found.operation.name);
        names.find(|name| disputed.contains(*name)).map_or(Ok(()), |name| {
            Err(Code::StateUnavailable.because(format!(
                "this host's limits on {name} differ from those of the other hosts, so nothing was \
                 sent; the operator can run `enigmagent cluster status`"
            )))
        })
    }

    /// So that another host's call waits for these to settle, as one of ours does.
    pub(super) fn share_unsettled(&self, unsettled: &foldhash::HashMap<Key, u128>) {
        let Some(run) = self.store.run() else { return };
        let row =
            self.store.put(Kind::Unsettled, &run.0, Timestamp::MAX, &Vec::from_iter(unsettled));
        drop(self.store.commit(vec![row], Durability::Crash));
    }

    fn needs_agreement(&self) -> bool {
        let agreement = &mut *self.agreement.lock();
        agreement.is_settled = agreement.is_settled || agreement.possible() == agreement.own;
        !agreement.is_settled
    }

    fn change_agreement(&self, change: impl FnOnce(&mut Agreement)) {
        let agreement = &mut *self.agreement.lock();
        change(agreement);
        agreement.is_settled = false;
        self.disputed.store(agreement.disputed().into());
    }
}
