//! What one call holds under its limits, from before it leaves until it has ended.

use super::{Budgets, Inner};
use crate::gate::bill::{self, Bill};
use crate::gate::ledger::Key;
use crate::manifest::Unit;
use crate::model::{Reported, Usage};
use crate::store::Durability;

/// It is given back on drop, unless it has been spent.
pub struct Reservation<'b> {
    pub(super) budgets: &'b Budgets,
    pub(super) parts: Vec<Part>,
    pub(super) bill: Option<Box<Bill>>,
    pub is_spent: bool,
}

/// What a call has reserved under one limit.
pub(super) struct Part {
    pub(super) key: Key,
    pub(super) lapses: i64,
    pub(super) reserved: u128,
    /// What it keeps if it is spent.
    pub(super) cost: u128,
    /// For a limit on usage, with its key in `unsettled`.
    pub(super) usage: Option<(Unit, Key)>,
}

impl Reservation<'_> {
    /// For a call to a model that may have been made: keeps only what it has used.
    pub fn settle(&mut self, reported: Option<&Reported>) -> Option<Usage> {
        let usage = self.bill.take().filter(|_| self.is_spent)?.settle(reported);
        for Part { cost, usage: unit, .. } in &mut self.parts {
            if let Some((unit, _)) = unit {
                *cost = bill::amount(*unit, usage.tokens.total(), usage.dollars).0;
            }
        }
        Some(usage)
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.parts.retain(|part| !self.is_spent || part.usage.is_some());
        if self.parts.is_empty() {
            return;
        }
        let (store, inner) = (&self.budgets.store, &mut *self.budgets.inner.lock());
        for Part { key, lapses, reserved, cost, usage } in &self.parts {
            let Inner { ledger, windows, latest, unsettled, .. } = inner;
            if let Some((_, key)) = usage {
                unsettled.entry(key.clone()).and_modify(|all| *all -= reserved);
                unsettled.retain(|_, all| *all > 0);
                self.budgets.settled.notify_waiters();
            }
            let cost = if self.is_spent { *cost } else { 0 };
            let amount = reserved.saturating_sub(cost);
            ledger.give_back(key, *lapses, amount);
            // The provider's own tools can use more than a request shows.
            if cost > *reserved {
                ledger.add(key, *lapses, cost - reserved);
                windows.clear();
            }
            if latest.get(key).is_some_and(|last| last.lapses == *lapses) {
                latest.remove(key);
            }
            let row = ledger.row(store, key, *lapses, ledger.held(key, *lapses));
            drop(store.commit(vec![row], Durability::Crash));
            inner.adjust_windows(key, *lapses, amount, 0);
        }
        if self.parts.iter().any(|part| part.usage.is_some()) {
            self.budgets.share_unsettled(&inner.unsettled);
        }
    }
}
