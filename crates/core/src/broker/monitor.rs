//! The checks on a passthrough call that is under way. A stream can last for hours, and must not
//! outlast the facts that it was allowed on.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Broker;
use super::internal::{UNJUDGED, prose};
use super::state::RuntimeState;
use super::tracker::Tracker;
use crate::custody::{Monitor, Session};
use crate::gate::taint::Vouching;
use crate::gate::{self, AgentState, Allowed, Denier, Held, Reading};
use crate::identity::{Bearer, Caller, Granted, OwnedCaller};
use crate::manifest::{Manifest, Operation};
use crate::model::{Code, Refusal};
use crate::request::protocol::git::{self, Push};
use crate::request::{Destination, PassthroughRequest, Routes};
use crate::scan::{Checks, Kinds, Sign};
use crate::schedule::offload;

/// How long a stream may go on once the daemon has been told to stop.
const GRACE: Duration = Duration::from_secs(20);
/// A call that begins late in that time still gets this long.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);
/// The classifier gets so much of the text before each piece too, since a sentence can lie across two.
const CONTEXT: usize = 1 << 10;
/// Twice what the commands of a push may take. A longer answer vouches for nothing.
const LONGEST_KEPT: usize = 2 * git::LONGEST_HEAD;

pub(super) struct StreamMonitor<'a> {
    broker: &'a Broker,
    bearer: &'a Bearer,
    request: PassthroughRequest<'a>,
    approved: Option<Arc<Held>>,
    session: &'a Session,
    runtime: &'a RuntimeState,
    // These are as they were when the call began.
    caller: OwnedCaller,
    operation: Arc<Operation>,
    refused_kinds: Kinds,
    reading: Reading,
    vouching: Option<Box<Vouching>>,
    /// With its repository.
    push: Option<(String, Push)>,
    /// For a call to a model: cancelled once its client has left.
    pub unheard: Option<CancellationToken>,
    /// What the rules were last asked with.
    checked: Mutex<(Weak<Manifest>, AgentState)>,
    answer: Mutex<Reviewed>,
    _before_stop: Option<TaskTrackerToken>,
}

/// How far the answer has been searched for signs of injection.
#[derive(Default)]
struct Reviewed {
    bytes: usize,
    context: String,
    /// A sign has been found, after which there is nothing more to learn.
    is_flagged: bool,
    /// The answer itself, if it has the report on a push or fields that are vouched for.
    kept: Vec<u8>,
}

impl<'a> StreamMonitor<'a> {
    pub fn new(
        broker: &'a Broker,
        bearer: &'a Bearer,
        request: PassthroughRequest<'a>,
        (allowed, manifest): (&Allowed, &Arc<Manifest>),
        approved: Option<Arc<Held>>,
        session: &'a Session,
        runtime: &'a RuntimeState,
    ) -> Self {
        let (draft, agent_state) = (allowed.draft(), allowed.agent_state().clone());
        Self {
            caller: draft.caller().to_owned(),
            operation: draft.operation().clone(),
            refused_kinds: draft.refused_kinds(),
            reading: Reading::of(draft),
            vouching: Vouching::of(draft),
            push: draft.repository().zip(draft.push().cloned()),
            unheard: None,
            checked: Mutex::new((Arc::downgrade(manifest), agent_state)),
            answer: Mutex::default(),
            _before_stop: broker.stopping_since.get().is_none().then(|| broker.streams.token()),
            broker,
            bearer,
            request,
            approved,
            session,
            runtime,
        }
    }

    /// Comes before the client has the end of its answer. `status` is that of a whole one.
    pub async fn settle(&self, status: Option<u16>) {
        if self.push.is_none() && self.vouching.is_none() {
            return;
        }
        let (caller, kept) = (self.caller.borrow(), std::mem::take(&mut self.answer.lock().kept));
        if let Some(vouching) = &self.vouching {
            Box::pin(vouching.learn(status, &kept, &caller, &self.runtime.agent_states)).await;
        }
        if let Some((repository, push)) = &self.push {
            offload(kept.len()).await;
            // If this is not stored, the agent's next push asks for an approval.
            let _ =
                self.runtime.branches.settle(caller.agent(), repository, push, &kept).wait().await;
        }
    }

    fn tracker<'c>(&'c self, caller: &'c Caller) -> Tracker<'c> {
        Tracker { caller, runtime: self.runtime, recorder: &self.broker.recorder }
    }

    /// Fails once the token, grant or secret has gone, or the call would no longer be allowed.
    /// `is_sending` says that the agent has yet to send some of its request.
    fn may_go_on(&self, is_sending: bool) -> Result<(), Refusal> {
        let state = self.broker.state.load();
        let (caller, unlocked) = match state.admit(self.bearer) {
            // `lock` has a grace of its own.
            Err(refusal) if refusal.code == Code::VaultLocked => return Ok(()),
            admitted => admitted?,
        };
        let name = match self.request.destination {
            Destination::HandedOut { by, .. } => by,
            _ => self.operation.name.as_str(),
        };
        let current = Granted::find(&caller, &state.manifest, name)?.operation();
        unlocked.custody.fingerprints(current)?;
        let now = unlocked.runtime.agent_states.of(&caller);
        let was_cleared = caller.agent().clearances != self.caller.borrow().agent().clearances;
        if self.reading != Reading::default() && was_cleared
            || self.reading.is_untrusted && !now.tainted
        {
            let why = "the operator has cleared your taint, which ends your untrusted and private streams";
            return Err(Code::OperationFailed.because(why));
        }

        let (manifest, then) = &mut *self.checked.lock();
        // What has been sent was written before the agent read what it has read since.
        let has_changed = is_sending && now.has_read_since(then)
            || self.request.is_websocket && now.trust != then.trust;
        if has_changed || manifest.as_ptr() != Arc::as_ptr(&state.manifest) {
            let now = if is_sending { now } else { then.clone() };
            self.check_again(&caller, &state.manifest, &now)?;
            (*manifest, *then) = (Arc::downgrade(&state.manifest), now);
        }
        Ok(())
    }

    fn check_again(
        &self,
        caller: &Caller,
        manifest: &Manifest,
        agent_state: &AgentState,
    ) -> Result<(), Refusal> {
        let mut draft =
            Routes::find(caller, manifest, &self.request)?.draft(&self.request, manifest)?;
        self.runtime.branches.mark(&mut draft);
        let (was, is) = (&self.operation.service, &draft.operation().service);
        let is_same_call = draft.operation().name == self.operation.name
            && (was.endpoint.origin(), &was.url) == (is.endpoint.origin(), &is.url)
            && self.refused_kinds.union(draft.refused_kinds()) == self.refused_kinds
            && draft.is_untrusted() <= self.reading.is_untrusted
            && draft.is_private() <= self.reading.is_private;
        if !is_same_call {
            return Err(Code::OperationFailed
                .because("the operator has changed this operation; connect again"));
        }
        gate::check_again(&draft, agent_state, self.approved.as_deref())
    }

    fn check(&self, bytes: &[u8], refused_kinds: Kinds) -> Result<(), Refusal> {
        self.may_go_on(true)?;
        let caller = self.caller.borrow();
        let (tracker, detector) = (self.tracker(&caller), self.session.leak_detector());
        let checked = tracker.inspect(&detector, Some(&self.operation), [bytes]);
        checked.and_then(|_| gate::check_part(refused_kinds, bytes)).inspect_err(|refusal| {
            if refusal.code == Code::SensitiveArgument {
                tracker.count_denial(Denier::Policy, self.broker.manifest().policy.suspend);
            }
        })
    }

    async fn classify(&self, piece: &[u8], text: &str) -> Result<Option<&'static str>, Refusal> {
        // A piece can begin and end within a character.
        if piece.utf8_chunks().map(|chunk| chunk.invalid().len()).sum::<usize>() > 6 {
            return Ok(Some(UNJUDGED));
        }
        let text = {
            let context = &mut self.answer.lock().context;
            let text = std::mem::take(context) + &prose(text);
            *context =
                text[text.floor_char_boundary(text.len().saturating_sub(CONTEXT))..].to_owned();
            text
        };
        let state = self.broker.state.load_full();
        state.unlocked.as_ref().ok_or_else(Refusal::locked)?;
        Ok(self.broker.classify(&state, text).await)
    }
}

impl Monitor for StreamMonitor<'_> {
    fn agent_state(&self) -> AgentState {
        self.checked.lock().1.clone()
    }

    async fn withdrawal(&self) -> Refusal {
        let (began, mut tick) = (Instant::now(), Instant::now() + SECOND);
        let is_over =
            |since: &Instant| since.elapsed() >= GRACE && began.elapsed() >= SHORTEST_GRACE;
        // Not one message may follow a taint, and one may have come since the rules were asked.
        let mut is_due = self.request.is_websocket;
        while !self.broker.stopping_since.get().is_some_and(is_over) {
            let news = self.request.is_websocket.then(|| self.runtime.agent_states.next_mark());
            // Such a call is only read to its end, although its token may have ended with its `run`.
            is_due &= !self.unheard.as_ref().is_some_and(CancellationToken::is_cancelled);
            if let Some(Err(refusal)) = std::mem::replace(&mut is_due, true)
                .then(|| self.may_go_on(self.request.is_websocket))
            {
                return refusal;
            }
            tokio::select! {
                Some(()) = OptionFuture::from(news) => {}
                () = tokio::time::sleep_until(tick) => tick = Instant::now() + SECOND,
            }
        }
        Code::OperationFailed.because("the daemon stopped before the answer had ended")
    }

    async fn catch_up(&self) -> Result<(), Refusal> {
        Ok(self.runtime.agent_states.catch_up().await?)
    }

    /// A body that `refuse` applies to never streams.
    fn check_upload(&self, bytes: &[u8]) -> Result<(), Refusal> {
        self.check(bytes, Kinds::NONE)
    }

    fn settled(&self, bytes: &[u8]) -> usize {
        self.session.leak_detector().settled(bytes, &self.caller.borrow().agent().name)
    }

    fn check_message(&self, bytes: &[u8]) -> Result<(), Refusal> {
        self.check(bytes, self.refused_kinds)
    }

    fn is_judging(&self) -> bool {
        self.reading.is_untrusted
    }

    /// It changes nothing, since an SDK may check every byte.
    async fn review(&self, piece: &[u8], is_text: bool) -> Result<(), Refusal> {
        if self.push.is_some() || self.vouching.is_some() {
            let kept = &mut self.answer.lock().kept;
            kept.extend_from_slice(&piece[..piece.len().min(LONGEST_KEPT - kept.len())]);
        }
        if !self.reading.is_untrusted || piece.is_empty() {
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
        offload(if is_read { piece.len() * Checks::COST } else { 0 }).await;
        let has_classifier = self.broker.state.load().manifest.policy.classifier.is_some();
        let text = (is_read && (is_text || has_classifier)).then(|| String::from_utf8_lossy(piece));
        let detect =
            |text: &str| Checks { injection: true, ..Checks::default() }.json_or_text(text).signs();
        let found = text.as_deref().filter(|_| is_text).map(detect).unwrap_or_default();
        let mut signs: Vec<_> = found.iter().map(Sign::to_string).collect();
        let verdict = match &text {
            _ if !has_classifier => None,
            Some(text) => Box::pin(self.classify(piece, text)).await?,
            None => Some(UNJUDGED),
        };
        signs.extend(verdict.map(str::to_owned));
        if !signs.is_empty() {
            // After an `untaint`, the flag would count as cleared already.
            self.may_go_on(self.request.is_websocket)?;
            self.answer.lock().is_flagged = true;
        }
        let saved = self.tracker(&self.caller.borrow()).flag(&self.operation, &signs);
        saved.wait().await
    }
}
