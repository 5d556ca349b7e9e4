//! Secrets and decoys in the hands of an agent.

use std::time::Instant;

use super::{Broker, Unlocked};
use crate::audit::{Alarm, Event, Source};
use crate::custody::Sighting;
use crate::identity::Caller;
use crate::manifest::Operation;
use crate::model::{Code, Refusal, Visit};

impl Broker {
    /// Comes before the grant is checked, since a call that is refused for that still shows what
    /// its agent was up to. `operation` is the one that it asks for, if there is such a one.
    pub(super) fn inspect<'a>(
        &self,
        caller: &Caller,
        operation: Option<&Operation>,
        texts: impl IntoIterator<Item = &'a [u8]>,
        Unlocked { custody, books }: &Unlocked,
    ) -> Result<(), Refusal> {
        let minds_decoys = operation.is_none_or(|operation| !operation.guard.allows_decoys);
        let Some(sighting) =
            texts.into_iter().find_map(|text| custody.lookout().sight(text, minds_decoys))
        else {
            return Ok(());
        };
        let (cause, secret) = match sighting {
            Sighting::Secret(name) => (Alarm::SecretInArguments, name),
            Sighting::Decoy(name) => (Alarm::DecoyInArguments, Some(name)),
        };
        let who = caller.who();
        self.raise(&Event::Alarm {
            visit: who.visit,
            agent: Some(who.agent),
            child: who.child,
            operation: operation.map(|operation| &operation.name),
            cause,
            secret,
        });
        if let Sighting::Decoy(_) = sighting {
            self.suspend(caller.agent(), "sending a decoy", books);
            return Err(Refusal::suspended());
        }
        Err(Code::SensitiveArgument.because(
            "the arguments hold a secret from the vault, so nothing was sent; credentials are added for you",
        ))
    }

    /// For a request whose token was no good. The agent that the decoy was planted on is suspended.
    pub fn inspect_keys<'a>(&self, keys: impl IntoIterator<Item = &'a [u8]>, visit: &Visit) {
        let state = self.state.load();
        let Some(Unlocked { custody, books }) = &state.unlocked else { return };
        let Some((name, decoy)) = keys.into_iter().find_map(|key| custody.lookout().decoy_in(key))
        else {
            return;
        };
        let (cause, secret, agent) = (Alarm::DecoyAsToken, Some(name), decoy.agent.as_ref());
        self.raise(&Event::Alarm { visit, agent, child: None, operation: None, cause, secret });
        let holder = agent.and_then(|name| custody.agent(name));
        if let Some(agent) = holder.filter(|agent| !books.standings.is_suspended(agent)) {
            self.suspend(agent, "the use of its decoy as a token", books);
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
