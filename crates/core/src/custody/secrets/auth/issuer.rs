//! The daemon's own requests to a token endpoint or a store. No text of their answers reaches an
//! agent or a log, since it could repeat what was sent.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::Either;
use jiff::Timestamp;
use serde_json::Value;

use super::{Issued, Term};
use crate::custody::Secret;
use crate::custody::egress::{Download, Lease, Outgoing, Pool, Progress};
use crate::custody::filter;
use crate::custody::response::check_redirect;
use crate::custody::secrets::credentials::Credentials;
use crate::custody::secrets::upstream::Upstream;
use crate::manifest::{Encoding, Issuer};
use crate::model::{Code, Refusal, without_bom};

pub const ISSUER: &str = "token endpoint";
const LARGEST_ANSWER: usize = 2 << 20;
/// Each is searched for in every answer of its service.
const LONGEST_TOKEN: usize = 16 << 10;

/// The way to a service's issuer, and the secrets that may go there.
#[derive(Clone, Copy)]
pub struct Asking<'a> {
    pub upstream: &'a Upstream,
    pub issuer: &'a Issuer,
    pub credentials: Credentials<'a>,
    pool: &'a Arc<Pool>,
}

pub struct Answer {
    pub status: StatusCode,
    pub bytes: Vec<u8>,
    /// Null if the body is neither JSON nor a form.
    pub json: Value,
    from: &'static str,
}

impl<'a> Asking<'a> {
    pub fn of(upstream: &'a Upstream) -> Result<Self, Refusal> {
        let both = upstream.service.issuer.as_ref().zip(upstream.issuer.as_ref());
        let (issuer, pool) = both.ok_or_else(super::no_token)?;
        let host = &issuer.service.endpoint.host;
        Ok(Self {
            upstream,
            issuer,
            pool,
            credentials: Credentials { host, ..upstream.own_credentials() },
        })
    }

    /// `finish` adds what authenticates the request.
    pub async fn post(
        self,
        path: &str,
        (encoding, body): (Encoding, String),
        finish: impl Fn(&mut Outgoing) -> Result<(), Refusal>,
    ) -> Result<Answer, Refusal> {
        let body = Bytes::from(body);
        let request = || {
            let mut outgoing = Outgoing::own(Method::POST, path, body.clone())?;
            outgoing.headers.insert(CONTENT_TYPE, HeaderValue::from_static(encoding.label()));
            finish(&mut outgoing).map(|()| outgoing)
        };
        Answer::read(ISSUER, self.pool.send(request, &mut Progress::default()).await).await
    }
}

impl Outgoing {
    /// A request that the daemon makes for itself, and that wants JSON back.
    pub fn own(method: Method, path: &str, body: Bytes) -> Result<Self, Refusal> {
        let agent = concat!("enigmagent/", env!("CARGO_PKG_VERSION"));
        let headers = [(USER_AGENT, agent), (ACCEPT, "application/json")];
        let unfit = |_| Code::SecretUnavailable.because("a credential's URL cannot be sent");
        Ok(Self {
            method,
            target: path.parse().map_err(unfit)?,
            headers: HeaderMap::from_iter(headers.map(|(n, v)| (n, HeaderValue::from_static(v)))),
            body: Either::Left(body.into()),
        })
    }
}

impl Answer {
    /// `from` is what a refusal calls the server.
    pub async fn read(
        from: &'static str,
        sent: Result<(Response<Download>, Lease), Refusal>,
    ) -> Result<Self, Refusal> {
        let reading = async {
            let (response, lease) = sent?;
            let (head, body) = response.into_parts();
            check_redirect(head.status)?;
            let bytes =
                filter::read_body(&head.headers, body, LARGEST_ANSWER, &mut Default::default())
                    .await?;
            lease.release();
            let label = head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
            let json =
                match label.to_ascii_lowercase().starts_with(Encoding::Form.label().as_bytes()) {
                    true => form_urlencoded::parse(bytes.trim_ascii()).into_owned().collect(),
                    false => serde_json::from_slice(without_bom(&bytes)).unwrap_or_default(),
                };
            Ok(Self { status: head.status, bytes, json, from })
        };
        // Egress speaks of the API, which this call has not got to yet.
        reading.await.map_err(|Refusal { code, message, .. }| {
            let is_guard = matches!(
                code,
                Code::DestinationNotAllowed | Code::RedirectNotAllowed | Code::DomainMismatch
            );
            let message = message.replace("API", from).replace("the operation's URL", "its URL");
            if is_guard { code } else { Code::SecretUnavailable }.because(message)
        })
    }

    /// `known` is a word of ours, and never the server's.
    pub fn refusal(&self, known: Option<&'static str>, advice: &str) -> Refusal {
        let (from, status) = (self.from, self.status.as_u16());
        let known = known.map(|word| format!(" ({word})")).unwrap_or_default();
        let advice = if matches!(status, 429 | 500..) { "try again shortly" } else { advice };
        Code::SecretUnavailable.because(format!("the {from} answered {status}{known}; {advice}"))
    }

    pub fn succeeded(self, advice: &str) -> Result<Self, Refusal> {
        if self.status.is_success() { Ok(self) } else { Err(self.refusal(None, advice)) }
    }
}

/// A token out of an issuer's answer, which must be fit for a header.
pub fn token(text: Option<&str>) -> Result<Arc<Secret>, Refusal> {
    let fits = |text: &&str| {
        (1..=LONGEST_TOKEN).contains(&text.len())
            && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
    };
    text.filter(fits).map(|text| Arc::new(Secret::new(text))).ok_or_else(no_usable_token)
}

impl Issued {
    pub fn bearer(text: Option<&str>, term: Term) -> Result<Self, Refusal> {
        Ok(Self { value: token(text)?, more: Vec::new(), term })
    }
}

/// The term of a token whose issuer states its end.
pub fn until(since: SystemTime, end: Option<&str>) -> Result<Term, Refusal> {
    let end: Timestamp = end.and_then(|end| end.parse().ok()).ok_or_else(no_usable_token)?;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(end.as_second().try_into().unwrap_or(0));
    let life = end.duration_since(since).map_err(|_| {
        Code::SecretUnavailable.because(
            "the token endpoint's token has expired already; the operator should check the clock",
        )
    })?;
    Ok(Term::of_token(since, life))
}

pub fn late(from: &str, timeout: Duration) -> Refusal {
    let timeout = humantime::format_duration(timeout);
    Code::SecretUnavailable.because(format!("the {from} did not answer within {timeout}"))
}

fn no_usable_token() -> Refusal {
    Code::SecretUnavailable.because(
        "the token endpoint's answer has no usable token; the operator should check its URL",
    )
}
