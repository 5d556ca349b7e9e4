//! The checks on a passthrough call that is under way. A stream can last for hours, and must not
//! outlast the facts that it was allowed on.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::internal::{UNJUDGED, prose};
use super::{Broker, Unlocked};
use crate::custody::Monitor;
use crate::gate::{self, AgentState, Denier, Held};
use crate::identity::{Bearer, Caller, Granted};
use crate::manifest::{Classifier, Manifest, Operation};
use crate::model::{Code, Refusal};
use crate::request::{Draft, PassthroughRequest, Routes};
use crate::scan::{Checks, Kinds, Sign};

/// How long a stream may go on once the daemon has been told to stop.
const LAST_SECONDS: u32 = 20;
const SECOND: Duration = Duration::from_secs(1);
/// The classifier gets so much of the text before each piece too, since a sentence can lie across two.
const CONTEXT: usize = 1 << 10;

pub(super) struct StreamMonitor<'a> {
    broker: &'a Broker,
    bearer: &'a Bearer,
    request: PassthroughRequest<'a>,
    approved: Option<Arc<Held>>,
    // These are as they were when the call began.
    caller: &'a Caller<'a>,
    operation: &'a Operation,
    manifest: &'a Manifest,
    unlocked: &'a Unlocked,
    refused_kinds: Kinds,
    is_untrusted: bool,
    /// What the rules were last asked with.
    checked: Mutex<(Weak<Manifest>, AgentState)>,
    answer: Mutex<Reviewed>,
}

/// How far the answer has been searched for signs of injection.
#[derive(Default)]
struct Reviewed {
    bytes: usize,
    context: String,
    /// A sign has been found, after which there is nothing more to learn.
    is_flagged: bool,
}

impl<'a> StreamMonitor<'a> {
    pub fn new(
        broker: &'a Broker,
        bearer: &'a Bearer,
        request: PassthroughRequest<'a>,
        draft: &Draft<'a>,
        approved: Option<Arc<Held>>,
        manifest: &'a Arc<Manifest>,
        unlocked: &'a Unlocked,
    ) -> Self {
        let agent_state = unlocked.runtime.agent_states.of(draft.caller());
        Self {
            caller: draft.caller(),
            operation: draft.operation(),
            refused_kinds: draft.refused_kinds(),
            is_untrusted: draft.is_untrusted(),
            checked: Mutex::new((Arc::downgrade(manifest), agent_state)),
            answer: Mutex::default(),
            broker,
            bearer,
            request,
            approved,
            manifest,
            unlocked,
        }
    }

    /// Fails once the token, grant or secret has gone, or the call would no longer be allowed.
    fn may_go_on(&self) -> Result<(), Refusal> {
        let state = self.broker.state.load();
        let (caller, unlocked) = match state.admit(self.bearer) {
            // `lock` has a grace of its own.
            Err(refusal) if refusal.code == Code::VaultLocked => return Ok(()),
            admitted => admitted?,
        };
        let current =
            Granted::find(&caller, &state.manifest, self.operation.name.as_str())?.operation();
        unlocked.custody.fingerprints(current)?;
        let now = unlocked.runtime.agent_states.of(&caller);
        if self.is_untrusted && !now.tainted {
            let why = "the operator has cleared your taint, which ends your untrusted streams";
            return Err(Code::OperationFailed.because(why));
        }

        let (manifest, agent_state) = &mut *self.checked.lock();
        // Any other request was written before the agent read what it has read since.
        let now = if self.request.is_websocket { now } else { *agent_state };
        let is_same = (now.tainted, now.flagged, now.trust)
            == (agent_state.tainted, agent_state.flagged, agent_state.trust);
        if !is_same || manifest.as_ptr() != Arc::as_ptr(&state.manifest) {
            self.check_again(&caller, &state.manifest, now)?;
            (*manifest, *agent_state) = (Arc::downgrade(&state.manifest), now);
        }
        Ok(())
    }

    fn check_again(
        &self,
        caller: &Caller,
        manifest: &Manifest,
        agent_state: AgentState,
    ) -> Result<(), Refusal> {
        let draft =
            Routes::find(caller, manifest, &self.request)?.draft(&self.request, manifest)?;
        let (was, is) = (&self.operation.service, &draft.operation().service);
        let is_same_call = draft.operation().name == self.operation.name
            && (was.endpoint.origin(), &was.url) == (is.endpoint.origin(), &is.url)
            && self.refused_kinds.union(draft.refused_kinds()) == self.refused_kinds
            && draft.is_untrusted() <= self.is_untrusted;
        if !is_same_call {
            return Err(Code::OperationFailed
                .because("the operator has changed this operation; connect again"));
        }
        gate::check_again(&draft, agent_state, self.approved.as_deref())
    }

    fn check(&self, bytes: &[u8], refused_kinds: Kinds) -> Result<(), Refusal> {
        self.may_go_on()?;
        let Self { broker, caller, unlocked, .. } = self;
        let checked = broker.inspect(caller, Some(self.operation), [bytes], unlocked);
        checked.and_then(|()| gate::check_part(refused_kinds, bytes)).inspect_err(|refusal| {
            if refusal.code == Code::SensitiveArgument {
                broker.count_denial(
                    caller.agent(),
                    Denier::Policy,
                    self.manifest,
                    &unlocked.runtime,
                );
            }
        })
    }

    async fn classify(
        &self,
        classifier: &Classifier,
        piece: &[u8],
        text: &str,
    ) -> Option<&'static str> {
        // A piece can begin and end within a character.
        if piece.utf8_chunks().map(|chunk| chunk.invalid().len()).sum::<usize>() > 6 {
            return Some(UNJUDGED);
        }
        let text = {
            let context = &mut self.answer.lock().context;
            let text = std::mem::take(context) + &prose(text);
            *context =
                text[text.floor_char_boundary(text.len().saturating_sub(CONTEXT))..].to_owned();
            text
        };
        self.broker.classify(classifier, text, self.manifest, self.unlocked).await
    }
}

impl Monitor for StreamMonitor<'_> {
    async fn withdrawal(&self) -> Refusal {
        let (mut seconds_left, mut tick) = (LAST_SECONDS, Instant::now() + SECOND);
        // Not one message may follow a taint, and one may have come since the rules were asked.
        let mut is_due = self.request.is_websocket;
        while seconds_left > 0 {
            let news = self.request.is_websocket.then(|| self.broker.tainted.notified());
            if let Some(Err(refusal)) =
                std::mem::replace(&mut is_due, true).then(|| self.may_go_on())
            {
                return refusal;
            }
            tokio::select! {
                Some(()) = OptionFuture::from(news) => {}
                () = tokio::time::sleep_until(tick) => {
                    tick = Instant::now() + SECOND;
                    seconds_left -= u32::from(self.broker.stopping.is_cancelled());
                }
            }
        }
        Code::OperationFailed.because("the daemon stopped before the answer had ended")
    }

    /// A body that `refuse` applies to never streams.
    fn check_upload(&self, bytes: &[u8]) -> Result<(), Refusal> {
        self.check(bytes, Kinds::NONE)
    }

    fn settled(&self, bytes: &[u8]) -> usize {
        self.unlocked.custody.leak_detector().settled(bytes, &self.caller.agent().name)
    }

    fn check_message(&self, bytes: &[u8]) -> Result<(), Refusal> {
        self.check(bytes, self.refused_kinds)
    }

    /// It changes nothing, since an SDK may check every byte.
    async fn review(&self, piece: &[u8], is_text: bool) -> Result<(), Refusal> {
        if !self.is_untrusted || piece.is_empty() {
            return Ok(());
        }
        let is_read = {
            let mut answer = self.answer.lock();
            if answer.is_flagged {
                return Ok(());
            }
            answer.bytes += piece.len();
            answer.bytes - piece.len() < self.operation.max_response
        };
        let classifier = self.manifest.policy.classifier.as_ref();
        let text =
            (is_read && (is_text || classifier.is_some())).then(|| String::from_utf8_lossy(piece));
        let detect =
            |text: &str| Checks { injection: true, ..Checks::default() }.json_or_text(text).signs();
        let found = text.as_deref().filter(|_| is_text).map(detect).unwrap_or_default();
        let mut signs: Vec<_> = found.iter().map(Sign::to_string).collect();
        let verdict = match (classifier, &text) {
            (Some(classifier), Some(text)) => {
                Box::pin(self.classify(classifier, piece, text)).await
            }
            (Some(_), None) => Some(UNJUDGED),
            (None, _) => None,
        };
        signs.extend(verdict.map(str::to_owned));
        self.answer.lock().is_flagged = !signs.is_empty();
        self.broker.flag(self.caller, self.operation, &signs, &self.unlocked.runtime).wait().await
    }
}
