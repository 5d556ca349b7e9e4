//! Short-lived values, each fetched once for all the calls that wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::custody::Secret;
use crate::model::{Code, Refusal};

/// A token is replaced this long before its end, or at half its life if that is later.
const EARLY: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// How long a call waits for a successor while the token that it has still works.
const PATIENCE: Duration = Duration::from_secs(2);
/// An agent that can provoke a 401 must not be able to make us mint without end.
const BETWEEN_GIVING_UP: Duration = Duration::from_secs(10);

/// A digest of all that the value depends on. Once a secret is rotated, nothing finds the old one.
pub type Key = [u8; 32];

pub struct Issued {
    pub value: Arc<Secret>,
    /// To be scrubbed too. For an AWS session token, the first two are its key's id and secret.
    pub more: Vec<Arc<Secret>>,
    pub term: Term,
}

/// By the wall clock, which goes on while the machine sleeps.
pub struct Term {
    since: SystemTime,
    fresh: Duration,
    usable: Duration,
}

#[derive(Default)]
pub struct Cache(Mutex<foldhash::HashMap<Key, Arc<Mutex<Slot>>>>);

type Fetched = Result<Arc<Issued>, Refusal>;

#[derive(Default)]
struct Slot {
    current: Option<Arc<Issued>>,
    /// Closed once its fetch has ended.
    flight: Option<watch::Receiver<Option<Fetched>>>,
    last_given_up: Option<Instant>,
}

impl Issued {
    pub fn values(&self) -> impl Iterator<Item = &Arc<Secret>> {
        self.more.iter().chain([&self.value])
    }
}

impl Term {
    pub fn of_token(since: SystemTime, life: Duration) -> Self {
        let usable = life.min(LONGEST_LIFE);
        Self { since, fresh: usable - EARLY.min(usable / 2), usable }
    }

    /// For a value that is neither replaced early nor used late.
    pub fn exactly(since: SystemTime, life: Duration) -> Self {
        Self { since, fresh: life, usable: life }
    }

    fn is_fresh(&self, now: SystemTime) -> bool {
        now.duration_since(self.since).is_ok_and(|age| age < self.fresh)
    }

    fn is_usable(&self, now: SystemTime) -> bool {
        now.duration_since(self.since).is_ok_and(|age| age < self.usable)
    }
}

impl Cache {
    /// The fetch is a task of its own, and must end by itself. Were it dropped with a call that
    /// gave up, the successor of a single-use refresh token would be lost.
    pub async fn get<F>(&self, key: &Key, fetch: impl FnOnce() -> F) -> Fetched
    where
        F: Future<Output = Result<Issued, Refusal>> + Send + 'static,
    {
        let shared = self.0.lock().entry(*key).or_default().clone();
        let mut flight = {
            let mut slot = shared.lock();
            if let Some(fresh) = slot.current.clone().filter(|t| t.term.is_fresh(SystemTime::now()))
            {
                return Ok(fresh);
            }
            slot.flight().unwrap_or_else(|| slot.flight.insert(launch(&shared, fetch())).clone())
        };
        let usable =
            || shared.lock().current.clone().filter(|old| old.term.is_usable(SystemTime::now()));
        let mut landed = std::pin::pin!(async {
            let fetched = flight.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
            fetched.unwrap_or_else(|| Err(Code::SecretUnavailable.because("an internal error")))
        });
        match tokio::time::timeout(PATIENCE, &mut landed).await {
            Ok(fetched) => fetched.or_else(|refusal| usable().ok_or(refusal)),
            Err(_) if let Some(old) = usable() => Ok(old),
            Err(_) => landed.await,
        }
    }

    /// Forgets a token that was turned down. Returns whether the next call gets another.
    pub fn give_up(&self, key: &Key, token: &Arc<Issued>) -> bool {
        let Some(slot) = self.0.lock().get(key).cloned() else { return true };
        let mut slot = slot.lock();
        if slot.current.as_ref().is_some_and(|current| Arc::ptr_eq(current, token)) {
            if slot.last_given_up.is_some_and(|then| then.elapsed() < BETWEEN_GIVING_UP) {
                return false;
            }
            (slot.current, slot.last_given_up) = (None, Some(Instant::now()));
        }
        true
    }

    /// Forgets what has expired.
    pub fn sweep(&self) {
        let now = SystemTime::now();
        self.0.lock().retain(|_, slot| {
            let mut slot = slot.lock();
            slot.current.take_if(|current| !current.term.is_usable(now));
            slot.last_given_up.take_if(|then| then.elapsed() >= BETWEEN_GIVING_UP);
            slot.current.is_some() || slot.flight().is_some() || slot.last_given_up.is_some()
        });
    }
}

impl Slot {
    fn flight(&self) -> Option<watch::Receiver<Option<Fetched>>> {
        self.flight.clone().filter(|flight| flight.has_changed().is_ok())
    }
}

fn launch(
    slot: &Arc<Mutex<Slot>>,
    fetch: impl Future<Output = Result<Issued, Refusal>> + Send + 'static,
) -> watch::Receiver<Option<Fetched>> {
    let ((landing, flight), slot) = (watch::channel(None), slot.clone());
    tokio::spawn(async move {
        let fetched = fetch.await.map(Arc::new);
        let mut slot = slot.lock();
        slot.flight = None;
        slot.current = fetched.clone().ok().or(slot.current.take());
        landing.send_replace(Some(fetched));
    });
    flight
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_replaced_early_by_at_most_half_its_life_and_never_used_after_it() {
        let (since, seconds) = (SystemTime::now(), Duration::from_secs);
        for (life, fresh) in [(2, 1), (60, 30), (120, 60), (3600, 3540)] {
            let term = Term::of_token(since, seconds(life));
            let moment = Duration::from_millis(1);
            assert!(term.is_fresh(since + seconds(fresh) - moment));
            assert!(!term.is_fresh(since + seconds(fresh)));
            assert!(term.is_usable(since + seconds(life) - moment));
            assert!(!term.is_usable(since + seconds(life)));
            assert!(!term.is_usable(since - moment), "a clock that was set back tells nothing");
        }
    }
}
