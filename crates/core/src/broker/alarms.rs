//! Secrets and decoys in the hands of an agent.

use std::time::Instant;

use super::{Broker, RuntimeState, Unlocked};
use crate::audit::{Alarm, Event, Source};
use crate::custody::Leak;
use crate::identity::Caller;
use crate::manifest::Operation;
use crate::model::{Code, Refusal, RequestContext};
use crate::request::{Content, PassthroughRequest};

/// A longer body is searched on another thread, so that it holds up no other call.
const SEARCH_INLINE: usize = 1 << 20;

impl Broker {
    /// Comes before the grant is checked, since a call that is refused for that still shows what
    /// its agent was up to. `operation` is the one that it asks for, if there is such a one.
    pub(super) fn inspect<'a>(
        &self,
        caller: &Caller,
        operation: Option<&Operation>,
        texts: impl IntoIterator<Item = &'a [u8]>,
        Unlocked { custody, runtime }: &Unlocked,
    ) -> Result<(), Refusal> {
        let (sender, minds_decoys) = (&caller.agent().name, minds_decoys(operation));
        let detector = custody.leak_detector();
        let leak = texts.into_iter().find_map(|text| detector.find(text, sender, minds_decoys));
        self.react(leak, caller, operation, runtime)
    }

    /// The same for all that has arrived of an SDK's request.
    pub(super) async fn inspect_passthrough(
        &self,
        caller: &Caller<'_>,
        operation: Option<&Operation>,
        request: &PassthroughRequest<'_>,
        unlocked: &Unlocked,
    ) -> Result<(), Refusal> {
        let body = match request.content {
            Content::Whole(body) if body.len() > SEARCH_INLINE => body.clone(),
            _ => return self.inspect(caller, operation, request.texts(), unlocked),
        };
        let head = PassthroughRequest { content: Content::Unread, ..*request };
        self.inspect(caller, operation, head.texts(), unlocked)?;
        let (detector, sender, minds_decoys) = (
            unlocked.custody.leak_detector(),
            caller.agent().name.clone(),
            minds_decoys(operation),
        );
        let leak = crate::sys::spawn_wiped(move || detector.find(&body, &sender, minds_decoys))
            .await
            .ok_or_else(|| Code::OperationFailed.because("the body could not be searched"))?;
        self.react(leak, caller, operation, &unlocked.runtime)?;
        // Its token may have ended meanwhile.
        self.state.load().admit(&caller.asker().bearer()).map(drop)
    }

    fn react(
        &self,
        leak: Option<Leak>,
        caller: &Caller,
        operation: Option<&Operation>,
        runtime: &RuntimeState,
    ) -> Result<(), Refusal> {
        let (cause, secret) = match &leak {
            None => return Ok(()),
            Some(Leak::Secret(name)) => (Alarm::SecretInArguments, name.as_ref()),
            Some(Leak::Decoy(name)) => (Alarm::DecoyInArguments, Some(name)),
        };
        let who = caller.who();
        self.raise(&Event::Alarm {
            context: who.context,
            agent: Some(who.agent),
            child: who.child,
            operation: operation.map(|operation| &operation.name),
            cause,
            secret,
        });
        if let Some(Leak::Decoy(_)) = leak {
            self.suspend(caller.agent(), "sending a decoy", runtime);
            return Err(Refusal::suspended());
        }
        Err(Code::SensitiveArgument.because(
            "the request holds a secret from the vault, which was not sent; credentials are added for you",
        ))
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
        self.raise(&Event::Alarm { context, agent, child: None, operation: None, cause, secret });
        let holder = agent.and_then(|name| custody.agent(name));
        if let Some(agent) = holder.filter(|agent| !runtime.agent_states.is_suspended(agent)) {
            self.suspend(agent, "the use of its decoy as a token", runtime);
        }
    }

    /// Each secret has an allowance of its own, so that no flood can hide an alarm.
    fn raise(&self, alarm: &Event) {
        let Event::Alarm { agent, cause, secret, .. } = alarm else { return };
        if self.refusals.admit(Source::Alarm(agent.cloned(), secret.cloned()), Instant::now()) {
            let (agent, secret) =
                (agent.map(|name| name.as_str()), secret.map(|name| name.as_str()));
            tracing::warn!(agent, secret, "alarm: {}", cause.describe());
            let _ = self.audit.write(alarm);
        }
    }
}

fn minds_decoys(operation: Option<&Operation>) -> bool {
    operation.is_none_or(|operation| !operation.guard.allows_decoys)
}
