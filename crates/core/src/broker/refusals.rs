//! Letting a request in or turning it away, and the record of the latter.

use super::recorder::{Failure, Refused};
use super::state::Unlocked;
use super::tracker::{self, Tracker};
use super::{Broker, Incident, details};
use crate::audit::{Alarm, Event, Who};
use crate::gate::Denier;
use crate::identity::{Bearer, TokenDigest};
use crate::model::{ApprovalId, ChildId, Code, Refusal, RequestContext};
use crate::request::PassthroughRequest;
use crate::store::{ClusterError, StoreError};

/// What a refused request was, as far as that is known.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt<'a> {
    pub operation: Option<&'a str>,
    pub request: Option<&'a PassthroughRequest<'a>>,
    /// If it had been held.
    pub approval: Option<ApprovalId>,
    pub is_dry_run: bool,
}

impl<'a> Attempt<'a> {
    pub fn of(operation: Option<&'a str>) -> Self {
        Self { operation, ..Self::default() }
    }
}

impl Broker {
    /// With `within`, only that token and those made from it are good.
    pub fn authenticate(
        &self,
        token: &[u8],
        context: RequestContext,
        within: Option<ChildId>,
    ) -> Result<Bearer, Refused> {
        let state = self.state.load();
        let tokens = &state.tokens;
        let bearer = tokens.authenticate(token, context).and_then(|bearer| {
            let is_inside = within.is_none_or(|id| tokens.is_within(&bearer, id));
            is_inside.then_some(bearer).ok_or_else(Refusal::unauthorized)
        });
        bearer.map_err(|refusal| {
            // The token may be one that this host has yet to hear of.
            let is_behind = state.cluster().is_some_and(|cluster| !cluster.is_confirmed());
            let behind = || StoreError::from(ClusterError::Unconfirmed).into();
            self.refuse_stranger(&context, if is_behind { behind() } else { refusal })
        })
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
        self.refuse_attempt(bearer, Attempt::of(operation), refusal)
    }

    /// The same for a passthrough request whose operation is not known.
    pub fn refuse_request(
        &self,
        bearer: &Bearer,
        request: &PassthroughRequest,
        refusal: Refusal,
    ) -> Refused {
        self.refuse_attempt(
            bearer,
            Attempt { request: Some(request), ..Attempt::default() },
            refusal,
        )
    }

    pub(super) fn refuse_attempt(
        &self,
        bearer: &Bearer,
        Attempt { operation, request, approval, is_dry_run: dry_run }: Attempt,
        refusal: Refusal,
    ) -> Refused {
        let state = self.state.load();
        let Ok(caller) = state.tokens.identify(bearer) else {
            return self.refuse_stranger(bearer.context(), refusal);
        };
        let (Who { context, agent, child }, manifest) = (caller.who(), &state.manifest);
        let known = operation.and_then(|name| manifest.operation(name));
        let operation = known.map(|operation| &operation.name);
        let tracker = |runtime| Tracker { caller: &caller, runtime, recorder: &self.recorder };
        // A locked daemon cannot tell whether a text holds a secret.
        let details = &state.unlocked.as_ref().map_or_else(Default::default, |unlocked| {
            let (tracker, detector) =
                (tracker(&unlocked.runtime), unlocked.custody.leak_detector());
            let has_secret = |text: &[u8]| tracker.inspect(&detector, known, [text]).is_err();
            details::of(&refusal, request, known, manifest, has_secret)
        });
        let (agent, error, rule) = (Some(agent), refusal.code, refusal.rule.as_deref());
        let mut parameters = known.iter().flat_map(|it| &it.params).map(|it| it.name.as_str());
        let parameter = parameters.find(|name| Some(*name) == refusal.parameter.as_deref());
        let event = Event::Refused {
            context,
            agent,
            child,
            operation,
            approval,
            dry_run,
            error,
            rule,
            parameter,
            details,
        };
        let _ = self.recorder.record_query(&caller, &event);
        let incident = || Incident::Refused {
            error,
            operation: operation.filter(|it| caller.agent_holds(it.as_str())).cloned(),
            details: details.clone(),
        };
        self.watchers.tell(&caller, incident);
        // Honest clients try hosts and routes that they can do without, at every launch.
        let is_denial = matches!(error, Code::DeniedByRule | Code::SensitiveArgument)
            || error == Code::OperationNotAllowed && request.is_none();
        if let Some(Unlocked { runtime, .. }) = state.unlocked.as_ref().filter(|_| is_denial) {
            tracker(runtime).count_denial(Denier::Policy, manifest.policy.suspend);
        }
        self.recorder.counted(refusal)
    }

    /// The same for a request from no known agent.
    pub fn refuse_stranger(&self, context: &RequestContext, refusal: Refusal) -> Refused {
        self.recorder.refuse_stranger(context, refusal)
    }

    /// For a request whose token was no good. The agent that the decoy was planted on is suspended.
    pub fn inspect_keys<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a [u8]>,
        context: &RequestContext,
    ) {
        let state = self.state.load();
        let Some(Unlocked { custody, runtime }) = &state.unlocked else { return };
        let detector = custody.leak_detector();
        let Some((name, decoy)) = keys.into_iter().find_map(|key| detector.decoy_in(key)) else {
            return;
        };
        let (cause, secret, agent) = (Alarm::DecoyAsToken, Some(name), decoy.agent.as_ref());
        let alarm = Event::Alarm { context, agent, child: None, operation: None, cause, secret };
        self.recorder.raise(&alarm);
        let holder = agent.and_then(|name| custody.agent(name));
        if let Some(agent) = holder.filter(|agent| !runtime.agent_states.is_suspended(agent)) {
            tracker::suspend(agent, "the use of its decoy as a token", runtime, &self.recorder);
        }
    }

    pub(super) fn account(&self, bearer: &Bearer, attempt: Attempt, failure: Failure) -> Refused {
        match failure {
            Failure::Unrecorded(refusal) => self.refuse_attempt(bearer, attempt, refusal),
            Failure::Recorded(refused) => refused,
        }
    }
}
