//! Making child tokens, and ending them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{Broker, Refused, RuntimeState, State};
use crate::audit::Event;
use crate::gate::QuotaPermit;
use crate::identity::{Bearer, Child, ChildTokenRequest, Token};
use crate::model::{ChildId, Code, Refusal, RequestContext};
use crate::store::{Durability, StoreError};

#[derive(Serialize)]
pub struct Delegated {
    token: Token,
    id: ChildId,
    expires: Timestamp,
}

/// Keeps a tethered token alive. To drop it before [`Tether::hold`] returns revokes the token.
pub struct Tether {
    broker: Arc<Broker>,
    /// `None` once we have let go, and not the holder.
    child: Option<ChildId>,
    context: RequestContext,
    _waiting: QuotaPermit,
}

impl Broker {
    pub async fn delegate(&self, bearer: &Bearer, body: &[u8]) -> Result<Delegated, Refused> {
        let state = self.state.load_full();
        let attempt = async {
            let (caller, unlocked) = state.admit(bearer)?;
            let (wanted, RuntimeState { children, store, .. }) =
                (ChildTokenRequest::parse(body)?, &*unlocked.runtime);
            let (token, child) = wanted.fulfil(&caller, &state.manifest, children)?;
            let (id, expires, allow) = (child.id(), child.expires(), wanted.allow.patterns());
            self.record_action(
                &caller,
                &Event::Delegate { who: caller.who(), to: id, allow, expires },
            )?;
            // In the table before the wait, so that it goes if its parent is revoked meanwhile.
            children.insert(child.clone());
            let stored = store.commit(vec![child.row(store)], Durability::PowerLoss).await;
            stored.inspect_err(|_| drop(children.revoke(id, store)))?;
            Ok(Delegated { token, id, expires })
        };
        attempt.await.map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    /// A token can revoke itself and those below it.
    pub async fn revoke(&self, bearer: &Bearer, id: &str) -> Result<(), Refused> {
        let state = self.state.load_full();
        let attempt = async {
            let (child, runtime) = own_child(&state, bearer, id)?;
            self.end_child(child.id(), runtime, bearer.context()).await.map_err(|_| {
                Code::StateUnavailable.because(
                    "the token is revoked, but that could not be stored, so it may work again \
                     after a restart; tell the operator",
                )
            })
        };
        attempt.await.map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    pub fn tether(self: &Arc<Self>, bearer: &Bearer, id: &str) -> Result<Tether, Refused> {
        let state = self.state.load();
        let attempt = || {
            let ((child, _), caller) = (own_child(&state, bearer, id)?, state.admit(bearer)?.0);
            if !child.is_tethered() || caller.token_id() == child.id() {
                return Err(Code::OperationNotAllowed.because(
                    "only a token made with \"tethered\":true has a tether, for its parent to hold",
                ));
            }
            let (child, context) = (Some(child.id()), *bearer.context());
            Ok(Tether {
                broker: self.clone(),
                child,
                context,
                _waiting: self.gate.let_wait(&caller)?,
            })
        };
        attempt().map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    pub(super) fn tend_children(&self, runtime: &RuntimeState) {
        let rows = runtime.children.expire(&runtime.store);
        if !rows.is_empty() {
            drop(runtime.store.commit(rows, Durability::Crash));
        }
        for adrift in runtime.children.adrift() {
            drop(self.end_child(adrift.id(), runtime, &RequestContext::local()));
        }
    }

    /// Takes effect at once, even if the log or the store cannot be written.
    fn end_child(
        &self,
        child: ChildId,
        runtime: &RuntimeState,
        context: &RequestContext,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let rows = runtime.children.revoke(child, &runtime.store);
        if !rows.is_empty() {
            let _ = self.audit.write(&Event::Revoke { context, child });
        }
        runtime.store.commit(rows, Durability::PowerLoss)
    }
}

fn own_child<'a>(
    state: &'a State,
    bearer: &'a Bearer,
    id: &str,
) -> Result<(Arc<Child>, &'a RuntimeState), Refusal> {
    let (caller, unlocked) = state.admit(bearer)?;
    let child = id.parse().ok().and_then(|id| unlocked.runtime.children.get(id));
    (child.filter(|child| child.is_within(caller.token_id())))
        .map(|child| (child, &*unlocked.runtime))
        .ok_or_else(|| Code::NotFound.because("you have no child token with this id"))
}

impl Tether {
    /// Returns when the token has ended, or when the daemon stops.
    pub async fn hold(mut self) {
        let (broker, second) = (&self.broker, Duration::from_secs(1));
        while let Some(child) =
            self.child.and_then(|id| broker.state.load().tokens.children().get(id))
        {
            child.feel_tether();
            if tokio::time::timeout(second, broker.stopping.cancelled()).await.is_ok() {
                break;
            }
        }
        self.child = None;
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        // While the vault is locked, nothing can be stored. The token then lapses after the unlock.
        if let (Some(child), Some(unlocked)) = (self.child, &self.broker.state.load().unlocked) {
            drop(self.broker.end_child(child, &unlocked.runtime, &self.context));
        }
    }
}
