//! What a stored value and its successors share. An issuer may replace a refresh token at each use.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::custody::Secret;

/// It begins when the operator stores a value, and follows that value through every revision of
/// the vault's content. So a call that holds an old revision still finds the newest successor, and
/// a successor never overwrites a value that the operator has stored since.
pub struct Lineage {
    pub id: u64,
    /// Held from reading the newest value until its successor is stored.
    pub turn: tokio::sync::Mutex<()>,
    newest: Mutex<Option<Arc<Secret>>>,
}

impl Lineage {
    pub fn new() -> Arc<Self> {
        let (turn, newest) = Default::default();
        Arc::new(Self { id: fastrand::u64(..), turn, newest })
    }

    /// `None` until there has been a successor.
    pub fn newest(&self) -> Option<Arc<Secret>> {
        self.newest.lock().clone()
    }

    pub(in crate::custody) fn advance(&self, successor: Arc<Secret>) {
        *self.newest.lock() = Some(successor);
    }
}
