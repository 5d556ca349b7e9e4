//! What an agent's calls do to its state: taint, flags, alarms and suspension.

use super::recorder::Recorder;
use super::state::RuntimeState;
use crate::audit::{Alarm, Event};
use crate::custody::{Filtered, Inspected, Leak, LeakDetector};
use crate::gate::{Denier, Mark, Reading, Saved};
use crate::identity::{Agent, Caller};
use crate::manifest::{Burst, Operation};
use crate::model::{Code, Refusal};

/// Keeps track of one caller.
#[derive(Clone, Copy)]
pub(super) struct Tracker<'a> {
    pub caller: &'a Caller<'a>,
    pub runtime: &'a RuntimeState,
    pub recorder: &'a Recorder,
}

impl Tracker<'_> {
    /// Raises the alarm for a secret or a decoy, and suspends the sender of a decoy. The daemon only
    /// passes on what an API has sent, so a decoy is no sign against it.
    pub fn inspect<'t>(
        self,
        detector: &LeakDetector,
        operation: Option<&Operation>,
        texts: impl IntoIterator<Item = &'t [u8]>,
    ) -> Result<Inspected, Refusal> {
        let minds_decoys = !self.caller.is_daemon()
            && operation.is_none_or(|operation| !operation.guard.allows_decoys);
        let inspected = detector.inspect(texts, &self.caller.agent().name, minds_decoys);
        inspected.map_err(|leak| self.react(&leak, operation))
    }

    /// Comes before the caller can see a stored result.
    pub async fn mark_again(self, operation: &Operation, result: &Filtered) -> Result<(), Refusal> {
        let reading = Reading {
            is_untrusted: result.reading().is_untrusted || operation.guard.is_untrusted,
            is_private: result.reading().is_private || operation.labels.is_private,
        };
        let event = Event::Tainted { who: self.caller.who(), operation: &operation.name };
        let on_taint = || self.recorder.note(&event);
        self.runtime.agent_states.note_reading(self.caller, operation, reading, on_taint).await?;
        self.flag(operation, result.signs()).wait().await
    }

    /// Holds at once, if there are any signs.
    pub fn flag(self, operation: &Operation, signs: &[String]) -> Saved {
        if signs.is_empty() {
            return Saved::default();
        }
        let (saved, is_news) = self.runtime.agent_states.mark(self.caller, Mark::Flagged);
        let event = Event::Flagged { who: self.caller.who(), operation: &operation.name, signs };
        // A stored result can be fetched again and again.
        match is_news {
            true => self.recorder.note(&event),
            false => drop(self.recorder.record_query(self.caller, &event)),
        }
        saved
    }

    pub fn count_denial(self, by: Denier, burst: Option<Burst>) {
        let agent = self.caller.agent();
        if self.runtime.agent_states.denied(agent, by, burst) {
            suspend(agent, "a burst of denials", self.runtime, self.recorder);
        }
    }

    fn react(self, leak: &Leak, operation: Option<&Operation>) -> Refusal {
        let (cause, secret) = match leak {
            Leak::Secret(name) => (Alarm::SecretInArguments, name.as_ref()),
            Leak::Decoy(name) => (Alarm::DecoyInArguments, Some(name)),
        };
        let who = self.caller.who();
        self.recorder.raise(&Event::Alarm {
            context: who.context,
            agent: Some(who.agent),
            child: who.child,
            operation: operation.map(|operation| &operation.name),
            cause,
            secret,
        });
        if let Leak::Decoy(_) = leak {
            suspend(self.caller.agent(), "sending a decoy", self.runtime, self.recorder);
            return Refusal::suspended();
        }
        Code::SensitiveArgument.because(
            "the request holds a secret from the vault, which was not sent; credentials are added for you",
        )
    }
}

pub(super) fn suspend(
    agent: &Agent,
    cause: &'static str,
    runtime: &RuntimeState,
    recorder: &Recorder,
) {
    runtime.agent_states.suspend(agent);
    tracing::warn!(
        "{0} is suspended for {cause}; `enigmagent agent resume {0}` ends that",
        agent.name
    );
    recorder.note(&Event::Suspended { agent: &agent.name, cause });
}
