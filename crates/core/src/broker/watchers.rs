//! Telling the holder of a tether what its token's calls have met.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::audit::RefusalDetails;
use crate::identity::Caller;
use crate::model::{ApprovalId, ChildId, Code, OperationName};

/// If a holder is further behind than this, it misses some. The audit log has them.
const BACKLOG: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Incident {
    Refused {
        error: Code,
        operation: Option<OperationName>,
        #[serde(flatten)]
        details: RefusalDetails,
    },
    Held {
        approval: ApprovalId,
        operation: OperationName,
        reason: Option<String>,
    },
}

#[derive(Default)]
pub(super) struct Watchers(Mutex<foldhash::HashMap<ChildId, mpsc::Sender<Incident>>>);

impl Watchers {
    /// For the calls of this token and of those below it. An earlier watcher is told no more.
    pub fn watch(&self, token: ChildId) -> mpsc::Receiver<Incident> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        self.0.lock().insert(token, sender);
        receiver
    }

    pub fn tell(&self, caller: &Caller, incident: impl Fn() -> Incident) {
        let all = self.0.lock();
        let watchers = caller.child().into_iter().flat_map(|child| child.lineage_ids());
        let rooms = watchers.filter_map(|id| all.get(&id)?.try_reserve().ok());
        rooms.for_each(|room| room.send(incident()));
    }

    /// The watcher gets what it has yet to read, and then the end.
    pub fn end(&self, token: ChildId) {
        self.0.lock().remove(&token);
    }

    pub fn tend(&self) {
        self.0.lock().retain(|_, sender| !sender.is_closed());
    }
}
