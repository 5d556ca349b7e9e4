//! The turns and the room that calls with an idempotency key take.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::quota::QuotaPermit;
use super::turns::{Turn, Turns};
use crate::model::{Code, Refusal};
use crate::store::{Kind, Store};

const MOST_BYTES: usize = 256 << 20;
const RECOUNT_AFTER: Duration = Duration::from_secs(60);

/// The agent's name and the key, each as the store names them.
type Id = [[u8; 16]; 2];

#[derive(Default)]
pub struct Replays {
    /// Calls with one key take turns.
    turns: Turns<Id>,
    /// For each agent, the bytes that it has in the store, and when they were last counted.
    usage: Mutex<HashMap<[u8; 16], (usize, Instant)>>,
}

impl Replays {
    pub async fn turn(
        &self,
        id: Id,
        leave_to_wait: impl FnOnce() -> Result<QuotaPermit, Refusal>,
    ) -> Result<Turn, Refusal> {
        let turn = self.turns.queue(id);
        if let Ok(guard) = turn.clone().try_lock_owned() {
            return Ok(guard);
        }
        let _waiting = leave_to_wait()?;
        Ok(turn.lock_owned().await)
    }

    pub async fn check_room(&self, agent: [u8; 16], store: &Store) -> Result<(), Refusal> {
        let known = self.usage.lock().get(&agent).copied();
        let bytes = match known.filter(|(_, counted)| counted.elapsed() < RECOUNT_AFTER) {
            Some((bytes, _)) => bytes,
            None => {
                let bytes = store.size(Kind::Result, &agent).await?;
                self.usage.lock().insert(agent, (bytes, Instant::now()));
                bytes
            }
        };
        (bytes < MOST_BYTES).then_some(()).ok_or_else(|| {
            Code::LimitExceeded.because(
                "your idempotency keys hold 256 MiB of results, and each is kept for 24 hours; \
                 use them for writes only",
            )
        })
    }

    pub fn count(&self, agent: [u8; 16], more: usize) {
        self.usage.lock().entry(agent).and_modify(|(bytes, _)| *bytes += more);
    }

    pub fn tend(&self) {
        self.turns.tend();
    }
}
