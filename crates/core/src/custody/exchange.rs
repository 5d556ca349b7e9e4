//! A call by name: the request is sent, and its answer is read whole and filtered.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::Encoding;
use http::header::{CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderValue, StatusCode, Version};
use hyper::body::Body as _;

use super::authenticated::AuthenticatedClient;
use super::egress::Progress;
use super::filter::scrub::Needles;
use super::filter::{self, Body, Screened, failure};
use super::range::RangeRequest;
use super::response::{check_redirect, discard};
use super::secrets::deposit::values_at;
use super::{Custody, Deposit};
use crate::manifest::{Capture, FailureTest, Operation, Returns};
use crate::model::{Code, Refusal};
use crate::request::{self, Draft};
use crate::scan::Checks;
use crate::schedule::offload;

/// What an answer holds for the agent, and what for the vault. A secret that the API has made is
/// kept even if the agent gets an error.
pub struct Processed {
    pub data: Result<Screened, Refusal>,
    pub deposits: Vec<Deposit>,
    /// What the manifest says of an answer that is a failure in spite of its status.
    pub failure: Option<Arc<str>>,
}

struct Filter<'a> {
    authenticated: &'a AuthenticatedClient,
    returns: &'a Returns,
    captures: &'a [Capture],
    failures: &'a [FailureTest],
    checks: Checks,
    /// The part of the body that the agent asked for, if more was fetched.
    shown: Option<Range<u64>>,
    /// By the answer's label, unless that is UTF-8.
    charset: Option<&'static Encoding>,
    /// Those that the agent gets.
    headers: BTreeMap<&'a str, String>,
}

pub async fn exchange(
    custody: &Custody,
    draft: &Draft<'_>,
    authenticated: &AuthenticatedClient,
    progress: &mut Progress,
) -> Result<Processed, Refusal> {
    let operation = draft.operation();
    let credentials = authenticated.credentials(operation);
    let range = RangeRequest::of(draft, || authenticated.scrubber().reach())?;
    let request = || credentials.attach(draft).map(|outgoing| range.widen(outgoing));
    let mut sent = authenticated.send(request, progress).await?;
    if operation.follows_redirects && sent.0.status().is_redirection() {
        sent = Box::pin(custody.follow(sent, (draft, authenticated), request, progress)).await?;
    }
    let (response, lease) = sent;
    let (mut head, body) = response.into_parts();
    progress.status = Some(head.status.as_u16());
    if let Err(refusal) = check_redirect(head.status) {
        discard(body, lease, &authenticated.upstream);
        return Err(refusal);
    }

    let tests = if head.status.is_success() { &operation.failures[..] } else { &[] };
    let failure = failure::in_headers(tests, &head.headers);
    let needs_body = operation.returns.has_data()
        || !operation.captures.is_empty()
        || progress.usage.is_some()
        || tests.iter().any(FailureTest::reads_body);
    if !needs_body {
        discard(body, lease, &authenticated.upstream);
        return Ok(Processed { data: Ok(Screened::default()), deposits: Vec::new(), failure });
    }

    let is_framed = head.version == Version::HTTP_2
        || body.size_hint().exact().is_some()
        || head.headers.contains_key(TRANSFER_ENCODING);
    let shown = range.narrow(&mut head)?;
    progress.status = Some(head.status.as_u16());
    let limit = operation.max_response + range.extra_bytes();
    let bytes = filter::read_body(&head.headers, body, limit, &mut progress.memory).await?;
    lease.release();
    shown.iter().try_for_each(|part| part.check_length(bytes.len() as u64))?;
    if let Some(reader) = &mut progress.usage {
        reader.begin(head.status, &head.headers);
        reader.push(Bytes::copy_from_slice(&bytes));
        reader.finish();
    }
    let body = Body {
        bytes,
        is_success: head.status.is_success() && failure.is_none(),
        is_labelled_json: filter::is_labelled_json(&head.headers),
        is_unframed: !is_framed,
    };
    let filter = Filter {
        charset: filter::charset(&head.headers, &body.bytes).filter(|_| shown.is_none()),
        shown: shown.map(|part| part.shown),
        headers: filter::chosen(&head.headers, &operation.returned_headers),
        ..Filter::of(draft, authenticated)
    };
    let processed = filter.run(body).await;
    Ok(Processed { failure: failure.or(processed.failure), ..processed })
}

/// What the agent and the vault get of a whole answer.
pub async fn filter(
    body: Body,
    draft: &Draft<'_>,
    authenticated: &AuthenticatedClient,
) -> Result<Processed, Refusal> {
    Ok(Filter::of(draft, authenticated).run(body).await)
}

/// Sends a JSON body of the daemon's own, and returns the status of the answer.
pub async fn post(
    operation: &Operation,
    body: Bytes,
    authenticated: &AuthenticatedClient,
) -> Result<StatusCode, Refusal> {
    let credentials = authenticated.credentials(operation);
    let target = request::fixed_target(operation)?;
    let request = || {
        let mut outgoing = credentials.request(operation, &target, body.clone())?;
        outgoing
            .headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        Ok(outgoing)
    };
    let (response, lease) = authenticated.send(request, &mut Progress::default()).await?;
    let status = response.status();
    discard(response.into_body(), lease, &authenticated.upstream);
    Ok(status)
}

impl<'a> Filter<'a> {
    fn of(draft: &Draft<'a>, authenticated: &'a AuthenticatedClient) -> Self {
        let Operation { returns, captures, failures, guard, .. } = &**draft.operation();
        let checks = Checks { redact: guard.redact, injection: draft.is_untrusted() };
        Self {
            authenticated,
            returns,
            captures,
            failures,
            checks,
            shown: None,
            charset: None,
            headers: BTreeMap::new(),
        }
    }

    async fn run(self, body: Body) -> Processed {
        let cost = if self.checks.is_empty() { 1 } else { Checks::COST };
        offload(body.bytes.len() * cost).await;
        self.process(body)
    }

    fn process(&self, mut body: Body) -> Processed {
        let as_it_came = self.charset.map(|charset| {
            let text = filter::decoded(&body.bytes, charset);
            std::mem::replace(&mut body.bytes, text)
        });
        let failure =
            body.is_success.then(|| failure::in_body(self.failures, &body.bytes)).flatten();
        let found: Vec<_> = self.captures.iter().map(|capture| values_at(capture, &body)).collect();
        let upstream = &self.authenticated.upstream;
        if !found.is_empty() {
            upstream.session.minted.add(&upstream.service.endpoint.host, found.iter().flatten());
        }
        let (mut deposits, mut missed) = (Vec::new(), None);
        let has_succeeded = body.is_success && failure.is_none();
        for (capture, found) in self.captures.iter().zip(&found).filter(|_| has_succeeded) {
            match Deposit::captured(capture, found) {
                Some(deposit) => deposits.push(deposit),
                None => missed = Some(&capture.secret),
            }
        }
        let data = match missed {
            // The secret may stand somewhere else in this answer, so none of it is returned.
            Some(name) => Err(Code::OperationFailed
                .because(format!("the API's answer has no single string to capture as {name}"))),
            None if !self.returns.has_data() => Ok(Screened::default()),
            None => {
                // Other captures may have displaced these from the upstream's values already.
                let values = found.iter().flatten().map(|value| value.as_str());
                let captured = (!found.is_empty()).then(|| Needles::of_sent(values));
                self.data(body, as_it_came, captured)
            }
        };
        Processed { data, deposits, failure }
    }

    fn data(
        &self,
        mut body: Body,
        as_it_came: Option<Vec<u8>>,
        captured: Option<Needles>,
    ) -> Result<Screened, Refusal> {
        let mut masked_in_part = 0;
        if let Some(shown) = self.shown.clone() {
            let (mut stream, mut part) =
                (self.authenticated.scrubber().stream().showing(shown), Vec::new());
            stream.push(&body.bytes, &mut part);
            stream.finish(&mut part);
            (body.bytes, masked_in_part) = (part, stream.masked());
        }
        let scrubber = self.authenticated.scrubber_with(captured);
        // A wrong label would turn a secret into other characters, which the agent could turn back.
        if let Some((bytes, charset)) = as_it_came.zip(self.charset) {
            // Its zero bytes stay, so that stars in UTF-16 are still stars.
            let masked = scrubber.scrub(&bytes).into_iter().zip(&bytes);
            let masked = Vec::from_iter(masked.map(|(new, old)| if *old == 0 { 0 } else { new }));
            body.bytes = filter::decoded(&masked, charset);
        }
        let data = filter::data(body, self.returns, &scrubber)?;
        let is_exact = matches!(self.returns, Returns::Text);
        let mut screened = filter::screen(data, self.checks, is_exact, &scrubber);
        if !self.headers.is_empty() {
            screened.add_headers(&self.headers, self.checks, &scrubber);
        }
        Ok(Screened { masked: masked_in_part + scrubber.masked(), ..screened })
    }
}
