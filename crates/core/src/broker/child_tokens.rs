//! Making child tokens, and ending them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::mpsc;

use super::pipeline::Admitted;
use super::recorder::{Recorder, Refused};
use super::state::RuntimeState;
use super::{Broker, Incident, details};
use crate::audit::Event;
use crate::gate::{QuotaPermit, taint};
use crate::identity::{Bearer, Child, ChildTokenRequest, Token};
use crate::model::{ChildId, Code, Refusal, RequestContext};
use crate::schedule::offload;
use crate::store::{Durability, StoreError};

/// About what it costs to hold a request's patterns against one operation, in bytes of JSON.
const COST_PER_OPERATION: usize = 256;

/// What one token can do with those below it.
#[derive(Clone, Copy)]
pub struct ChildTokens<'a> {
    pub broker: &'a Arc<Broker>,
    pub bearer: &'a Bearer,
}

#[derive(Serialize)]
pub struct Delegated {
    token: Token,
    id: ChildId,
    expires: Timestamp,
}

/// Keeps a tethered token alive. To drop it before [`Tether::next`] has ended revokes the token.
pub struct Tether {
    broker: Arc<Broker>,
    /// `None` once we have let go, and not the holder.
    child: Option<ChildId>,
    context: RequestContext,
    incidents: mpsc::Receiver<Incident>,
    _waiting: QuotaPermit,
}

impl ChildTokens<'_> {
    pub async fn create(&self, body: &[u8]) -> Result<Delegated, Refused> {
        let Self { broker, bearer } = *self;
        offload(broker.manifest().operations.len() * COST_PER_OPERATION + 64 * body.len()).await;
        let state = broker.state.load_full();
        let attempt = async {
            let admitted = broker.admit(&state, bearer)?;
            let (caller, RuntimeState { children, store, agent_states, .. }) =
                (&admitted.caller, admitted.runtime());
            let wanted = ChildTokenRequest::parse(body)?;
            store.refresh().await?;
            let (token, child) = wanted.fulfil(caller, &state.manifest)?;
            let (id, expires, allow) = (child.id(), child.expires(), wanted.allow.patterns());
            children.check_room(&child)?;
            let is_launcher = caller.agent().launcher && caller.child().is_none();
            if wanted.task.is_some() && !is_launcher && agent_states.of(caller).tainted {
                return Err(Code::OperationNotAllowed.because(
                    "you have read untrusted text, so you cannot give a task; the operator can use \
                     a token from `enigmagent agent add NAME --launcher`, or run `enigmagent agent untaint`",
                ));
            }
            let name = wanted.name.as_deref().filter(|name| !details::has_key(name));
            admitted.inspect(None, name.map(str::as_bytes)).map(drop)?;
            let event = Event::Delegate {
                who: caller.who(),
                to: id,
                allow,
                expires,
                task: wanted.task.is_some(),
                tethered: wanted.tethered,
                name,
            };
            broker.recorder.record_action(caller, &event)?;
            let (task, storing) = (child.task(caller.agent()), children.add(child, store)?);
            let values = wanted.task.as_deref().map(taint::phrases).unwrap_or_default();
            let learnt = agent_states.learn(caller.agent(), task, values);
            let stored = storing.await.map_err(Refusal::from).and(learnt.wait().await);
            stored.inspect_err(|_| store.discard(children.revoke(id, store)))?;
            Ok(Delegated { token, id, expires })
        };
        attempt.await.map_err(|refusal| broker.refuse(bearer, None, refusal))
    }

    /// A token can revoke itself and those below it.
    pub async fn revoke(&self, id: &str) -> Result<(), Refused> {
        let (Self { broker, bearer }, state) = (*self, self.broker.state.load_full());
        let attempt = async {
            let admitted = broker.admit(&state, bearer)?;
            if own_child(&admitted, id).is_err() {
                admitted.runtime().store.refresh().await?;
            }
            let child = own_child(&admitted, id)?.id();
            let ending = end(child, bearer.context(), admitted.runtime(), &broker.recorder);
            broker.watchers.end(child);
            ending.await.map_err(|_| {
                Code::StateUnavailable.because(
                    "the token is revoked, but that could not be stored, so it may work again \
                     after a restart; tell the operator",
                )
            })
        };
        attempt.await.map_err(|refusal| broker.refuse(bearer, None, refusal))
    }

    pub fn tether(&self, id: &str) -> Result<Tether, Refused> {
        self.broker.consult(self.bearer, None, |admitted| {
            let child = own_child(admitted, id)?;
            if !child.is_tethered() || admitted.caller.token_id() == child.id() {
                return Err(Code::OperationNotAllowed.because(
                    "only a token made with \"tethered\":true has a tether, for its parent to hold",
                ));
            }
            if child.tethered_elsewhere(&admitted.runtime().store).is_some() {
                let why = "another host made this token, so its tether must be held there";
                return Err(Code::OperationNotAllowed.because(why));
            }
            Ok(Tether {
                broker: self.broker.clone(),
                child: Some(child.id()),
                context: *self.bearer.context(),
                _waiting: self.broker.gate.let_wait(&admitted.caller)?,
                incidents: self.broker.watchers.watch(child.id()),
            })
        })
    }
}

/// For once a second. Ends the tokens that have expired, or whose tether is gone for good.
pub(super) fn tend(runtime: &RuntimeState, recorder: &Recorder) {
    let rows = runtime.children.expire(&runtime.store);
    if !rows.is_empty() {
        drop(runtime.store.commit(rows, Durability::Crash));
    }
    // While calls are refused, nobody can take a tether up again.
    if runtime.store.check().is_err() {
        return;
    }
    for adrift in runtime.children.adrift(&runtime.store) {
        drop(end(adrift.id(), &RequestContext::local(), runtime, recorder));
    }
}

/// Takes effect at once, even if the log or the store cannot be written.
fn end(
    child: ChildId,
    context: &RequestContext,
    runtime: &RuntimeState,
    recorder: &Recorder,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let rows = runtime.children.revoke(child, &runtime.store);
    if !rows.is_empty() {
        recorder.note(&Event::Revoke { context, child });
    }
    runtime.store.commit(rows, Durability::PowerLoss)
}

fn own_child(admitted: &Admitted, id: &str) -> Result<Arc<Child>, Refusal> {
    let child = id.parse().ok().and_then(|id| admitted.runtime().children.get(id));
    (child.filter(|child| child.is_within(admitted.caller.token_id())))
        .ok_or_else(|| Code::NotFound.because("you have no child token with this id"))
}

impl Tether {
    /// What the token's calls have met next. `None` once it has ended, or when the daemon stops.
    pub async fn next(&mut self) -> Option<Incident> {
        let (broker, second) = (&self.broker, Duration::from_secs(1));
        let find = |id| broker.state.load().tokens.children().get(id);
        while let Some(child) = self.child.and_then(find) {
            child.feel_tether();
            tokio::select! {
                biased;
                () = broker.stopping.cancelled() => break,
                incident = self.incidents.recv() => match incident {
                    Some(incident) => return Some(incident),
                    None => break,
                },
                () = tokio::time::sleep(second) => {}
            }
        }
        self.child = None;
        self.incidents.try_recv().ok()
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // While the vault is locked, nothing can be stored. The token then lapses after the unlock.
        if let (Some(child), Some(unlocked)) = (self.child, &self.broker.state.load().unlocked) {
            drop(end(child, &self.context, &unlocked.runtime, &self.broker.recorder));
        }
    }
}
