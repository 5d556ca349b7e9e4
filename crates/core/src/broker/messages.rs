//! Signed messages between agents.
//!
//! A message is sealed as well as signed. Its recipient can read it only by verifying it, and so
//! cannot have the text without the sender's taint.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::pipeline::Admitted;
use super::recorder::Recorder;
use super::state::{RuntimeState, State};
use crate::audit::Event;
use crate::gate::{AgentState, Mark, verified_before};
use crate::identity::{Caller, StoredCaller};
use crate::model::{AgentName, BuiltIn, Code, Id, MessageId, Refusal, json_object};
use crate::store::{Kind, StoreError, Version};
use crate::sys;

const PREFIX: &str = "ems_";
const PURPOSE: &[u8] = b"signed message";
const LONGEST_TEXT: usize = 256 << 10;
const USUAL_TTL: u32 = 300;
const LONGEST_TTL: u32 = 86_400;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sign {
    to: AgentName,
    text: String,
    ttl: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Verify {
    message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Message {
    id: MessageId,
    from: StoredCaller,
    to: AgentName,
    signed: Timestamp,
    expires: Timestamp,
    tainted: bool,
    flagged: bool,
    /// The groups whose private data its sender had read.
    #[serde(default)]
    private: Vec<String>,
    text: String,
}

/// What one caller can do with messages.
pub(super) struct Messages<'a> {
    caller: &'a Caller<'a>,
    state: &'a State,
    runtime: &'a RuntimeState,
    recorder: &'a Recorder,
}

impl<'a> Messages<'a> {
    pub fn of(admitted: &'a Admitted<'a>) -> Self {
        let Admitted { broker, state, caller, .. } = admitted;
        Self { caller, state, runtime: admitted.runtime(), recorder: &broker.recorder }
    }

    pub async fn sign(self, arguments: &[u8]) -> Result<String, Refusal> {
        let Self { caller, state, runtime, recorder } = self;
        let shape = "send {\"to\":\"AGENT\",\"text\":\"...\"}, with at most 256 KiB of text, and perhaps a \"ttl\" of 1 to 86400 seconds";
        let Sign { to, text, ttl } = json_object(arguments, shape)?;
        let ttl = ttl.unwrap_or(USUAL_TTL);
        if text.len() > LONGEST_TEXT || !(1..=LONGEST_TTL).contains(&ttl) {
            return Err(Code::InvalidArguments.because(shape));
        }
        runtime.store.refresh().await?;
        let (AgentState { tainted, flagged, private, .. }, id, signed) =
            (runtime.agent_states.of(caller), Id(sys::random()), runtime.store.now());
        let expires = signed + SignedDuration::from_secs(ttl.into());

        let message = Message {
            id,
            from: caller.asker().root(),
            to,
            signed,
            expires,
            tainted,
            flagged,
            private: private.iter().map(ToString::to_string).collect(),
            text,
        };
        let sealed = BASE64_URL_SAFE_NO_PAD.encode(runtime.store.seal(PURPOSE, &message));
        let answer =
            json!({ "message": format!("{PREFIX}{sealed}"), "expires": expires }).to_string();
        if answer.len() > state.manifest.listen.max_request {
            return Err(Code::InvalidArguments.because(
                "once signed, this text would be over `max_request`, so nobody could verify it; shorten it",
            ));
        }
        recorder
            .record_action(caller, &Event::Signed { who: caller.who(), message: id, tainted })?;
        Ok(answer)
    }

    pub async fn verify(self, arguments: &[u8]) -> Result<String, Refusal> {
        let Self { caller, state, runtime, recorder } = self;
        let Verify { message } = json_object(arguments, "send {\"message\":\"ems_...\"}")?;
        let refuse = |why| Code::InvalidMessage.because(why);
        let (agent, clock) = (caller.agent(), runtime.store.clock());
        let corrected = |time: Timestamp| time - clock.correction(time).unwrap_or_default();
        let Message { id, from, signed, expires, tainted, flagged, private, text, .. } = (message
            .trim()
            .strip_prefix(PREFIX))
        .and_then(|sealed| {
            runtime.store.unseal(PURPOSE, &BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?)
        })
        .filter(|message: &Message| {
            message.to == agent.name
                && agent.added.is_none_or(|added| corrected(added) <= corrected(message.signed))
        })
        .ok_or_else(|| refuse("this message has been altered, or was not signed here for you"))?;
        if clock.has_passed(expires, Some(signed)) {
            return Err(refuse("this message has expired"));
        }
        if runtime.store.recovery().is_some_and(|recovery| signed <= recovery.at) {
            return Err(refuse(
                "the daemon has lost its records since this message was signed, so it may have been verified before",
            ));
        }
        let bearer = from.bearer();
        let (sender, _) = (state.admit(&bearer)).map_err(|_| {
            refuse("the sender of this message is suspended, or its token has ended")
        })?;
        let from = &sender.agent().name;

        runtime.store.refresh().await?;
        let unreceived = runtime.store.unchanged(Kind::Receipt, &id.0);
        if unreceived.iter().any(Version::exists) {
            return Err(verified_before());
        }
        runtime.receipts.add(&agent.name, id, expires)?;
        let delivering = async {
            let marks = [
                tainted.then_some(Mark::Tainted(BuiltIn::Verify.name())),
                flagged.then_some(Mark::Flagged),
            ];
            for mark in
                marks.into_iter().flatten().chain(private.iter().map(|it| Mark::Private(it)))
            {
                runtime.agent_states.mark(caller, mark).0.wait().await?;
            }
            recorder.record_action(
                caller,
                &Event::Verified { who: caller.who(), message: id, from, tainted },
            )?;
            let row = runtime.store.put(Kind::Receipt, &id.0, expires, &(&agent.name, id, expires));
            match runtime.store.commit_if(unreceived, vec![row]).await {
                Err(StoreError::Conflict) => Err(verified_before()),
                stored => Ok(stored?),
            }
        };
        delivering.await.inspect_err(|_: &Refusal| runtime.receipts.remove(&agent.name, id))?;
        Ok(json!({ "from": from, "tainted": tainted, "text": text }).to_string())
    }
}
