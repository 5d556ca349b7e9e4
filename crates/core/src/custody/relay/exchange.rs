//! One passthrough request, and its answer on the way to the client.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, Method, StatusCode};
use hyper::body::Body;
use hyper_util::rt::TokioIo;

use super::monitor::Monitor;
use super::responder::{Relayed, ResponseSender};
use super::socket::{self, Handshake};
use super::tickets::Issuer;
use super::{SCRUBBING_SPEED, head, lfs, s3};
use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::egress::{Activity, Download, Outgoing, Progress, Upload};
use crate::custody::filter::scrub::Pace;
use crate::custody::filter::{self, BodyError};
use crate::custody::range::{RangeRequest, Slice};
use crate::custody::response::check_redirect;
use crate::manifest::{Auth, Effect, Protocol};
use crate::model::{Code, Compression, Refusal};
use crate::schedule::offload;

/// An answer that states a shorter length is no stream: it goes out whole, with its count of masks.
const SHORT_ANSWER: u64 = 128 << 10;

pub struct Exchange<'a, M> {
    pub authenticated: &'a AuthenticatedClient,
    pub range: RangeRequest,
    pub issuer: Issuer,
    pub passes_redirects: bool,
    pub creates_unasked: bool,
    pub activity: &'a Activity,
    pub progress: &'a mut Progress,
    pub monitor: &'a M,
    pub responder: &'a mut ResponseSender,
}

/// What an answer's head says of its body.
struct Expected {
    /// How many bytes will come, if that is known.
    length: Option<u64>,
    slice: Option<Slice>,
    is_text: bool,
    is_short: bool,
    pace: Pace,
}

impl<M: Monitor> Exchange<'_, M> {
    pub async fn send(self, request: Outgoing, upload: Option<Upload>) -> Result<(), Refusal> {
        if self.is_s3() {
            Box::pin(s3::check_copy(self.authenticated, &request)).await?;
        }
        let request = || {
            let mut outgoing = request.clone();
            if let Some(upload) = &upload {
                outgoing.stream(upload)?;
            }
            Ok(outgoing)
        };
        let (response, lease) = self.authenticated.send(request, self.progress).await?;
        self.pass_on(response).await?;
        if upload.is_none_or(|upload| upload.is_complete()) {
            lease.release();
        }
        Ok(())
    }

    pub async fn converse(
        self,
        mut outgoing: Outgoing,
        largest: [usize; 2],
    ) -> Result<(), Refusal> {
        let handshake = Handshake::offer(&mut outgoing.headers);
        let (mut response, _lease) =
            self.authenticated.send_upgrade(outgoing, self.progress).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return self.pass_on(response).await;
        }
        self.progress.status = Some(response.status().as_u16());
        let upgraded = hyper::upgrade::on(&mut response).await.ok();
        let api =
            (upgraded.filter(|_| handshake.is_accepted(response.headers()))).ok_or_else(|| {
                Code::OperationFailed.because("the API's WebSocket handshake is not valid")
            })?;
        let (scrubber, (client, far_end)) =
            (self.authenticated.scrubber(), tokio::io::duplex(64 << 10));
        self.responder.set_head(head::scrubbed(&response.into_parts().0, &scrubber));
        self.progress.masked = scrubber.masked();
        self.responder.begin(Relayed::Socket(far_end));
        let Self { authenticated, monitor, progress, activity, .. } = self;
        socket::pump(client, TokioIo::new(api), authenticated, monitor, largest, progress, activity)
            .await
    }

    async fn pass_on(self, response: http::Response<Download>) -> Result<(), Refusal> {
        let (mut head, body) = response.into_parts();
        self.progress.status = Some(head.status.as_u16());
        self.activity.note();
        if !self.passes_redirects {
            check_redirect(head.status)?;
        }
        if self.creates_unasked && self.is_s3() && head.status == StatusCode::PRECONDITION_FAILED {
            return Err(s3::exists());
        }
        if self.issuer.operation.protocol() == Some(Protocol::GitLfs) && head.status.is_success() {
            return Box::pin(self.pass_on_batch(head, body)).await;
        }
        // The answer to a HEAD names an encoding and has no body.
        let encoding = match Compression::of_answer(&head.headers) {
            Err(_) if body.is_end_stream() => None,
            found => found?,
        };
        if head.status.is_informational() {
            return Err(BodyError::UnknownEncoding.into());
        }
        let slice = self.range.narrow(&mut head)?;
        let scrubber = self.authenticated.scrubber();
        let mut scrubbed = head::scrubbed(&head, &scrubber);
        self.progress.masked = scrubber.masked();
        self.hand_out_location(&scrubbed);
        // To S3, the encoding is a label on the object, and no part of the transfer.
        let label = head.headers.get(CONTENT_ENCODING).filter(|_| self.is_s3());
        scrubbed.headers_mut().extend(encoding.and(label).map(|it| (CONTENT_ENCODING, it.clone())));
        // Scrubbing keeps the length. Beside a transfer encoding, a stated one means nothing.
        let length = body.size_hint().exact().filter(|_| encoding.is_none() || label.is_some());
        self.progress.usage.iter_mut().for_each(|it| it.begin(head.status, &head.headers));
        let is_shortened = self.progress.usage.as_ref().is_some_and(|reader| reader.shortens());
        let stated = head.headers.get(CONTENT_LENGTH).filter(|_| length.is_some() && !is_shortened);
        let stated = stated.and_then(|stated| stated.to_str().ok()?.parse::<u64>().ok());
        scrubbed.headers_mut().extend(stated.map(|length| (CONTENT_LENGTH, length.into())));
        self.responder.set_head(scrubbed);
        let is_short = body.size_hint().exact().is_some_and(|length| length < SHORT_ANSWER);
        let expected = Expected {
            length,
            slice,
            is_text: is_text(&head.headers),
            is_short,
            pace: self.pace(&head.headers),
        };
        if let Some(encoding) = label.and(encoding) {
            let reviewer = (self.monitor, expected.is_text);
            let chunks = s3::as_stored(encoding, body, scrubber.stream(), reviewer);
            return Box::pin(self.pump(chunks, Expected { is_text: false, ..expected })).await;
        }
        self.pump(filter::plain_chunks(encoding, body), expected).await
    }

    fn is_s3(&self) -> bool {
        matches!(&self.issuer.operation.service.auth, Some(Auth::Aws(aws)) if aws.is_s3())
    }

    /// Only where the client will follow it with a read.
    fn hand_out_location(&self, answer: &http::Response<()>) {
        let method = match (answer.status().as_u16(), &self.issuer.operation.method) {
            (301..=303 | 307 | 308, method @ (&Method::GET | &Method::HEAD)) => method,
            (301..=303, _) => &Method::GET,
            _ => return,
        };
        if let Some(url) = answer.headers().get(LOCATION).and_then(|url| url.to_str().ok()) {
            let tickets = &self.authenticated.upstream.session.tickets;
            self.issuer.hand_out(tickets, method, url, HeaderMap::new());
        }
    }

    async fn pass_on_batch(
        self,
        head: http::response::Parts,
        body: Download,
    ) -> Result<(), Refusal> {
        let (operation, memory) = (&self.issuer.operation, &mut self.progress.memory);
        let body = filter::read_body(&head.headers, body, operation.max_response, memory).await?;
        offload(body.len()).await;
        let (mut batch, scrubber) = (lfs::Batch::parse(&body)?, self.authenticated.scrubber());
        if operation.effect == Effect::Read {
            batch.keep_downloads();
        }
        // Some servers repeat our own credential, which no other host may get.
        let has_no_secret = |text: &str| scrubber.scrub(text.as_bytes()) == text.as_bytes();
        let tickets = &self.authenticated.upstream.session.tickets;
        for (method, action) in batch.actions().filter(|(_, action)| has_no_secret(&action.href)) {
            self.issuer.hand_out(tickets, &method, &action.href, action.headers(has_no_secret));
        }
        self.responder.set_head(head::scrubbed(&head, &scrubber));
        let body = Bytes::from(batch.for_agent());
        let expected = Expected {
            length: Some(body.len() as u64),
            slice: None,
            is_text: true,
            is_short: true,
            pace: Pace::Lines,
        };
        self.pump(futures_util::stream::iter([Ok(body)]), expected).await
    }

    fn pace(&self, headers: &HeaderMap) -> Pace {
        let label = headers.get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        match label.starts_with(b"application/vnd.amazon.eventstream") {
            true => Pace::Frames,
            // Each piece is judged alone, and one word shows no injection.
            false if self.monitor.is_judging() && is_text(headers) => Pace::Lines,
            false => Pace::Words,
        }
    }

    async fn pump(
        self,
        chunks: impl Stream<Item = Result<Bytes, BodyError>>,
        Expected { length, slice, is_text, is_short, pace }: Expected,
    ) -> Result<(), Refusal> {
        let shown = slice.as_ref().map_or(0..u64::MAX, |slice| slice.shown.clone());
        let (mut chunks, mut scrubbing) =
            (pin!(chunks), self.authenticated.scrubber().stream().showing(shown));
        let (mut ready, mut received, in_head) = (Vec::new(), 0, self.progress.masked);
        while length != Some(received) {
            let next = chunks.next().now_or_never();
            let has_paused = next.is_none() && !is_short;
            if has_paused {
                scrubbing.release_finished(pace, &mut ready);
            }
            if has_paused || !ready.is_empty() {
                self.progress.masked = in_head + scrubbing.masked();
                self.monitor.review(&ready, is_text).await?;
                self.responder.send(std::mem::take(&mut ready)).await;
            }
            let next = match next {
                Some(next) => next,
                None => chunks.next().await,
            };
            let Some(chunk) = next.transpose()? else { break };
            self.activity.note();
            offload(chunk.len() / SCRUBBING_SPEED).await;
            scrubbing.set_scrubber(self.authenticated.scrubber());
            received += chunk.len() as u64;
            let chunk = match &mut self.progress.usage {
                Some(reader) => reader.push(chunk),
                None => chunk,
            };
            scrubbing.push(&chunk, &mut ready);
        }
        self.progress
            .usage
            .iter_mut()
            .for_each(|reader| scrubbing.push(&reader.finish(), &mut ready));
        slice.iter().try_for_each(|slice| slice.check_length(received))?;
        scrubbing.finish(&mut ready);
        self.progress.masked = in_head + scrubbing.masked();
        self.monitor.review(&ready, is_text).await?;
        self.responder.set_tail(ready, self.progress.masked);
        Ok(())
    }
}

/// With no label, it may be.
fn is_text(headers: &HeaderMap) -> bool {
    let has = |label: &[u8], word: &str| {
        label.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    let label = headers.get(CONTENT_TYPE).map(|label| label.as_bytes());
    label.is_none_or(|label| ["text", "json", "xml"].iter().any(|word| has(label, word)))
}
