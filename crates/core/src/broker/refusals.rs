//! Letting a request in or turning it away, and the record of the latter.

use std::time::Instant;

use super::Broker;
use crate::audit::{Event, Source, Who};
use crate::gate::Denier;
use crate::identity::{Bearer, TokenDigest};
use crate::model::{ChildId, Code, Peer, Refusal, RequestContext};

/// A refusal that has been through the audit log. A door can answer with no other kind.
pub struct Refused(pub(super) Refusal);

pub(super) enum Failure {
    /// Nothing was sent, and the log has yet to hear of it.
    Unrecorded(Refusal),
    /// The log has it as a call's outcome.
    Recorded(Refused),
}

impl Broker {
    /// With `within`, only that token and those made from it are good.
    pub fn authenticate(
        &self,
        token: &[u8],
        context: RequestContext,
        within: Option<ChildId>,
    ) -> Result<Bearer, Refused> {
        let tokens = &self.state.load().tokens;
        let bearer = tokens.authenticate(token, context).and_then(|bearer| {
            let is_inside = within.is_none_or(|id| tokens.is_within(&bearer, id));
            is_inside.then_some(bearer).ok_or_else(Refusal::unauthorized)
        });
        bearer.map_err(|refusal| self.refuse_stranger(&context, refusal))
    }

    pub fn authenticate_operator(
        &self,
        token: &[u8],
        context: &RequestContext,
    ) -> Result<(), Refused> {
        let matches =
            subtle::ConstantTimeEq::ct_eq(&TokenDigest::of(token), &self.state.load().operator);
        if matches.into() {
            Ok(())
        } else {
            Err(self.refuse_stranger(context, Refusal::unauthorized()))
        }
    }

    /// Records the refusal of a request that had a good token, unless there is a flood of those.
    pub fn refuse(&self, bearer: &Bearer, operation: Option<&str>, refusal: Refusal) -> Refused {
        let state = self.state.load();
        let Ok(caller) = state.tokens.identify(bearer) else {
            return self.refuse_stranger(bearer.context(), refusal);
        };
        let Who { context, agent, child } = caller.who();
        let operation = operation.and_then(|name| Some(&state.manifest.operations.get(name)?.name));
        let (agent, error, rule) = (Some(agent), refusal.code, refusal.rule.as_deref());
        let _ = self.record_query(
            &caller,
            &Event::Refused { context, agent, child, operation, error, rule },
        );
        if let (
            Code::OperationNotAllowed | Code::DeniedByRule | Code::SensitiveArgument,
            Some(unlocked),
        ) = (refusal.code, &state.unlocked)
        {
            self.count_denial(caller.agent(), Denier::Policy, &state.manifest, &unlocked.runtime);
        }
        self.counted(refusal)
    }

    /// The same for a request from no known agent.
    pub fn refuse_stranger(&self, context: &RequestContext, refusal: Refusal) -> Refused {
        let source = if matches!(context.peer, Peer::Admin { .. }) {
            Source::OperatorSocket
        } else {
            Source::Stranger
        };
        if self.refusals.admit(source, Instant::now()) {
            let error = refusal.code;
            let event = Event::Refused {
                context,
                agent: None,
                child: None,
                operation: None,
                error,
                rule: None,
            };
            let _ = self.audit.write(&event);
        }
        self.counted(refusal)
    }

    pub(super) fn account(
        &self,
        bearer: &Bearer,
        operation: Option<&str>,
        failure: Failure,
    ) -> Refused {
        match failure {
            Failure::Unrecorded(refusal) => self.refuse(bearer, operation, refusal),
            Failure::Recorded(refused) => refused,
        }
    }

    pub(super) fn counted(&self, refusal: Refusal) -> Refused {
        self.metrics.count_refusal(refusal.code);
        Refused(refusal)
    }
}

impl Refused {
    pub fn refusal(&self) -> &Refusal {
        &self.0
    }
}

impl Failure {
    pub fn refusal(&self) -> &Refusal {
        match self {
            Self::Unrecorded(refusal) | Self::Recorded(Refused(refusal)) => refusal,
        }
    }
}

impl<T: Into<Refusal>> From<T> for Failure {
    fn from(refusal: T) -> Self {
        Self::Unrecorded(refusal.into())
    }
}
