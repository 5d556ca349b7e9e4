//! Which signed messages have been verified, so that none is verified twice.

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::model::{AgentName, Code, MessageId, Refusal};
use crate::store::{Kind, Store, StoreError};

const MOST_RECEIPTS_PER_AGENT: usize = 100_000;

/// For each agent, the messages that it has verified, until they expire.
pub struct Receipts(Mutex<HashMap<AgentName, HashMap<MessageId, Timestamp>>>);

impl Receipts {
    pub fn load(store: &Store) -> Result<Self, StoreError> {
        let mut all = HashMap::<AgentName, HashMap<_, _>>::default();
        // In a cluster the rows themselves decide, and this only counts.
        let rows = store.cluster().is_none().then(|| store.all(Kind::Receipt)).transpose()?;
        for (agent, id, expires) in rows.into_iter().flatten() {
            all.entry(agent).or_default().insert(id, expires);
        }
        Ok(Self(all.into()))
    }

    pub fn add(&self, agent: &AgentName, id: MessageId, expires: Timestamp) -> Result<(), Refusal> {
        let all = &mut *self.0.lock();
        let own = all.entry(agent.clone()).or_default();
        if own.len() >= MOST_RECEIPTS_PER_AGENT {
            return Err(Code::LimitExceeded
                .because("you have verified 100,000 messages that have yet to expire"));
        }
        match own.insert(id, expires) {
            None => Ok(()),
            Some(_) => Err(verified_before()),
        }
    }

    pub fn remove(&self, agent: &AgentName, id: MessageId) {
        self.0.lock().get_mut(agent).map(|own| own.remove(&id));
    }

    /// It is `now` at least.
    pub fn tend(&self, now: Timestamp) {
        self.0.lock().retain(|_, own| {
            own.retain(|_, expires| now < *expires);
            !own.is_empty()
        });
    }
}

pub fn verified_before() -> Refusal {
    Code::InvalidMessage.because("this message has been verified before")
}
