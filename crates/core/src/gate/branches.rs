//! Which branches each agent has created, and where it left them.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::saved::Saved;
use crate::identity::Agent;
use crate::request::Draft;
use crate::request::protocol::git::{Action, Push};
use crate::store::{Durability, Kind, Store, StoreError, Write};

/// After its last push. A branch that is merged is mostly deleted on the server, unseen by us.
const OWNED_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);
/// For each agent. It does not own those that it creates beyond that.
const MOST_BRANCHES: usize = 10_000;

/// As the store names it.
type Id = [u8; 16];

pub struct Branches {
    store: Arc<Store>,
    /// By the agent, and then by the repository with the branch.
    all: Mutex<HashMap<Id, HashMap<Id, Branch>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Branch {
    tip: String,
    expires: Timestamp,
}

impl Branches {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, all: Mutex::default() }
    }

    /// Takes in a stored row.
    pub fn absorb(&self, write: &Write) -> Result<(), StoreError> {
        let ([owner, id], mut all) = (write.id.as_chunks().0, self.all.lock()) else {
            return Ok(());
        };
        let own = all.entry(*owner).or_default();
        match self.store.read(write)? {
            Some(branch) => own.insert(*id, branch),
            None => own.remove(id),
        };
        Ok(())
    }

    /// Says of each ref in a push whether it is the agent's own.
    pub fn mark(&self, draft: &mut Draft) {
        let Some(repository) = draft.repository() else { return };
        let (all, now) = (self.all.lock(), self.store.now());
        let Some(own) = all.get(&self.owner(draft.caller().agent())) else { return };
        let find = |name: &str| own.get(&self.id(&repository, name));
        draft
            .mark_owned(|name, old| find(name).is_some_and(|it| it.tip == old && now < it.expires));
    }

    /// `answer` is the server's. An approval to move a branch does not make it the agent's.
    pub fn settle(&self, agent: &Agent, repository: &str, push: &Push, answer: &[u8]) -> Saved {
        let accepted = push.accepted(answer);
        // Git says `ok` to the creation of a symbolic ref if the same push names its target, and fails that.
        let is_whole = accepted.len() == push.refs.len();
        // A client can ask for no report, so a delete counts whatever the answer.
        let deleted = push.refs.iter().filter(|it| it.action == Action::Delete);
        let changed = accepted.into_iter().chain(deleted);
        let (mut all, owner, mut rows) = (self.all.lock(), self.owner(agent), Vec::new());
        let own = all.entry(owner).or_default();
        for pushed in changed.filter(|it| it.name.starts_with("refs/heads/")) {
            let id = self.id(repository, &pushed.name);
            let (row, was_known) = ([owner, id].concat(), own.remove(&id).is_some());
            let is_own = match pushed.action {
                Action::Create => is_whole && own.len() < MOST_BRANCHES,
                Action::Update => pushed.owned,
                Action::Delete => false,
            };
            if is_own {
                let branch =
                    Branch { tip: pushed.new.clone(), expires: self.store.now() + OWNED_FOR };
                rows.push(self.store.put(Kind::Branch, &row, branch.expires, &branch));
                own.insert(id, branch);
            } else if was_known {
                rows.push(self.store.delete(Kind::Branch, &row));
            }
        }
        if rows.is_empty() {
            Saved::default()
        } else {
            Saved::of(&self.store, rows, Durability::Crash)
        }
    }

    pub fn tend(&self) {
        let earliest = self.store.clock().earliest();
        self.all.lock().retain(|_, own| {
            own.retain(|_, branch| earliest < branch.expires);
            !own.is_empty()
        });
    }

    /// A new agent of an old name begins afresh.
    fn owner(&self, agent: &Agent) -> Id {
        self.store.name(json!([agent.name, agent.added]).to_string().as_bytes())
    }

    fn id(&self, repository: &str, name: &str) -> Id {
        self.store.name(json!([repository, name]).to_string().as_bytes())
    }
}
