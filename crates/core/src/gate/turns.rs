//! One at a time, for each key.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub type Turn = tokio::sync::OwnedMutexGuard<()>;

pub struct Turns<K>(Mutex<std::collections::HashMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash> Turns<K> {
    pub fn queue(&self, key: K) -> Arc<tokio::sync::Mutex<()>> {
        let mut all = self.0.lock();
        let queue = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&queue));
        queue
    }

    /// Forgets the keys that nobody holds or waits for.
    pub fn tend(&self) {
        self.0.lock().retain(|_, queue| queue.strong_count() > 0);
    }
}
