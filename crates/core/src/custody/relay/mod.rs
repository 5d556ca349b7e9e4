//! Passthrough calls: the API's own status, headers and body, scrubbed as they stream.

mod exchange;
mod head;
mod lfs;
mod monitor;
mod responder;
mod s3;
mod socket;
mod tickets;
mod upload;

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{OptionFuture, poll_immediate};
use tokio_util::sync::CancellationToken;

pub use monitor::Monitor;
pub use responder::{Flow, Relayed, ResponseReceiver, ResponseSender};
pub use tickets::Tickets;
pub use upload::RequestBody;

use super::authenticated::AuthenticatedClient;
use super::egress::{Activity, Outgoing, Progress};
use super::range::RangeRequest;
use super::{Custody, Inspected, Session};
use crate::audit::Recorded;
use crate::gate::{Marked, MemoryPermit};
use crate::manifest::Paths;
use crate::model::{Changes, Code, Refusal, Report};
use crate::request::protocol::usage::UsageReader;
use exchange::Exchange;
use tickets::Issuer;
use upload::Searched;

/// Scrubbing is about so many times quicker than reading JSON.
const SCRUBBING_SPEED: usize = 2;

/// A passthrough call with its credentials, ready to leave. It borrows no manifest and no vault.
pub struct Relay {
    authenticated: AuthenticatedClient,
    request: Outgoing,
    range: RangeRequest,
    issuer: Issuer,
    /// The client's next request comes to us too, wherever it goes.
    passes_redirects: bool,
    creates_unasked: bool,
    /// For a WebSocket, the largest message of the client and of the API.
    websocket: Option<[usize; 2]>,
    silence: Duration,
    memory: MemoryPermit,
    usage: Option<Box<UsageReader>>,
}

impl Custody {
    /// It takes the proofs of every earlier step.
    pub async fn relay(
        &self,
        call: Recorded<Marked<'_>>,
        _: Inspected,
        responder: &ResponseSender,
        monitor: &impl Monitor,
    ) -> Result<Relay, Refusal> {
        let permit = call.into_inner();
        let (draft, operation) = (permit.draft(), permit.draft().operation());
        let silence = operation.passthrough.as_ref().map_or(operation.timeout, |own| own.silence);
        let mut opening = pin!(self.authenticated(operation));
        // Mostly there is nothing to wait for, and so nothing to watch.
        let authenticated = match poll_immediate(&mut opening).await {
            Some(opened) => opened,
            None => {
                let watch =
                    Watch { session: &self.session, monitor, activity: &Activity::new(), silence };
                Box::pin(watch.over(responder.unwanted(), opening)).await
            }
        };
        let authenticated = authenticated?.read_by(&draft.caller().agent().name);
        let range = RangeRequest::of(draft, || authenticated.scrubber().reach())?;
        let mut request = range.widen(authenticated.credentials(operation).attach(draft)?);
        if operation.paths() == Paths::HandedOut {
            let ticket = self.session.tickets.redeem(draft, monitor.agent_state());
            let expired =
                || Code::OperationNotAllowed.because("this URL has expired; ask for it again");
            authenticated.add_headers(&ticket.ok_or_else(expired)?.headers, &mut request);
        }
        let (issuer, passes_redirects) = (
            Issuer::new(draft.caller(), operation, monitor.agent_state()),
            draft.is_for_real_url(),
        );
        let largest = [self.manifest.listen.max_request, operation.max_response];
        let (websocket, memory) =
            (draft.is_websocket().then_some(largest), permit.memory_for_answer());
        Ok(Relay {
            authenticated,
            request,
            range,
            issuer,
            passes_redirects,
            creates_unasked: s3::creates_unasked(draft),
            websocket,
            silence,
            memory,
            usage: draft.usage_reader(),
        })
    }
}

impl Relay {
    /// Makes the call. Its answer goes to `responder` as it arrives.
    pub async fn run(
        self,
        upload: Option<RequestBody>,
        responder: &mut ResponseSender,
        monitor: &impl Monitor,
    ) -> (Report, Result<(), Refusal>) {
        let Self {
            authenticated,
            request,
            range,
            issuer,
            passes_redirects,
            creates_unasked,
            websocket,
            silence,
            memory,
            usage,
        } = self;
        let (authenticated, activity, mut unwanted) =
            (&authenticated, &Activity::new(), responder.unwanted());
        // A model goes on after a hang-up, and only the end of its answer says what that has cost.
        if usage.is_some() && !unwanted.is_cancelled() {
            unwanted = CancellationToken::new();
        }
        let mut progress = Progress { memory, usage, ..Progress::default() };
        let work = async {
            let progress = &mut progress;
            let exchange = Exchange {
                authenticated,
                range,
                issuer,
                passes_redirects,
                creates_unasked,
                activity,
                progress,
                monitor,
                responder,
            };
            if let Some(largest) = websocket {
                return Box::pin(exchange.converse(request, largest)).await;
            }
            let begun = upload.map(|body| Box::pin(Searched::begin(body, monitor, activity)));
            let (mut rest, upload) = OptionFuture::from(begun).await.transpose()?.unzip();
            tokio::select! {
                biased;
                Some(refusal) = OptionFuture::from(rest.as_mut().map(Searched::refusal)) => Err(refusal),
                result = exchange.send(request, upload) => result,
            }
        };
        let watch = Watch { session: &authenticated.upstream.session, monitor, activity, silence };
        let result = watch.over(unwanted, pin!(work)).await;
        let Progress { sent, status, masked, usage, .. } = progress;
        let usage = usage.and_then(|reader| reader.reported()).map(Box::new);
        let changes = Changes { masked, ..Changes::default() };
        let report = Report { status, changes, failure: None, usage };
        (report, result.map_err(|refusal| Refusal { sent, status, ..refusal }))
    }
}

/// All that can end a call early.
struct Watch<'a, M> {
    session: &'a Session,
    monitor: &'a M,
    activity: &'a Activity,
    silence: Duration,
}

impl<M: Monitor> Watch<'_, M> {
    /// The work comes late, or a busy stream would use up each turn before the others were asked.
    /// It comes before the silence, since what has arrived counts even if the daemon is late.
    async fn over<T>(
        self,
        unwanted: CancellationToken,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            () = self.session.locking.notified() => Err(Refusal::locked()),
            () = unwanted.cancelled() => Err(Code::OperationFailed.because("the agent hung up")),
            refusal = self.monitor.withdrawal() => Err(refusal),
            result = work => result,
            () = self.activity.silence(self.silence) => Err(Code::OperationTimeout.because(format!(
                "nothing moved for {}",
                humantime::format_duration(self.silence)
            ))),
        }
    }
}
