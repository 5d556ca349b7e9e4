//! What the doors share: reading a token and a body, and writing an answer.

use std::time::Duration;

use axum::body::Body as Content;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use hyper::header::{
    ALLOW, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER,
    WWW_AUTHENTICATE,
};
use hyper::{HeaderMap, Response, StatusCode, Uri};
use tokio::time::Instant;

use crate::broker::Refused;
use crate::gate::{MemoryPermit, QuotaPermit};
use crate::model::{Code, Refusal};
use crate::schedule::{COPYING_SPEED, offload};

pub type Answer = Response<Content>;
/// What a route returns.
pub type Handled = Result<Answer, Rejection>;

pub struct Rejection(Refused);

impl From<Refused> for Rejection {
    fn from(refused: Refused) -> Self {
        Self(refused)
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Answer {
        refusal(self.0)
    }
}

/// A client that sends this many bytes of a body is given another second.
const SLOWEST: usize = 256 << 10;

/// The token that a request carries. A missing or doubled header counts as an empty token, which
/// goes through the same check as any other.
pub fn bearer_token(headers: &HeaderMap) -> &[u8] {
    let parts = only(headers, AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    match parts {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii(),
        _ => b"",
    }
}

/// A header's value, if it has exactly one.
pub fn only(headers: &HeaderMap, name: HeaderName) -> Option<&HeaderValue> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())
}

/// A doubled or unreadable header counts as an empty key, which is refused.
pub fn idempotency_key(headers: &HeaderMap) -> Option<&str> {
    const NAME: HeaderName = HeaderName::from_static("idempotency-key");
    headers
        .contains_key(NAME)
        .then(|| only(headers, NAME).and_then(|key| key.to_str().ok()).unwrap_or_default())
}

/// As it was sent. Names and ids need no escape, so one that has any is unknown.
pub fn after_first_segment(uri: &Uri) -> &str {
    uri.path().splitn(3, '/').nth(2).unwrap_or_default()
}

/// `memory` grows with the body.
pub async fn read_body(
    mut body: impl Body<Data = Bytes> + Unpin,
    limit: usize,
    patience: Duration,
    mut memory: Option<&mut QuotaPermit>,
) -> Result<Bytes, Refusal> {
    if body.size_hint().lower() > limit as u64 {
        return Err(Refusal::too_large(limit));
    }
    let (mut whole, began) = (Vec::new(), Instant::now());
    while !body.is_end_stream() {
        let deadline = began + patience + Duration::from_secs((whole.len() / SLOWEST) as u64);
        let Ok(frame) = tokio::time::timeout_at(deadline, body.frame()).await else {
            let patience = humantime::format_duration(patience);
            return Err(
                Code::RequestTimeout.because(format!("the body did not arrive within {patience}"))
            );
        };
        let cut = |_| Code::InvalidJson.because("the body ended before it was complete");
        let Some(Ok(chunk)) = frame.transpose().map_err(cut)?.map(Frame::into_data) else { break };
        if whole.len() + chunk.len() > limit {
            return Err(Refusal::too_large(limit));
        }
        memory.as_mut().map_or(Ok(()), |memory| memory.grow(chunk.len()))?;
        // A buffer that grows is copied whole.
        let must_grow = whole.capacity() - whole.len() < chunk.len();
        offload((chunk.len() + if must_grow { whole.len() } else { 0 }) / COPYING_SPEED).await;
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.into())
}

/// For an answer that is whole. `permit` is given back when the last byte has been written.
pub fn holding(answer: Answer, permit: MemoryPermit) -> Answer {
    struct Held {
        bytes: Bytes,
        _permit: MemoryPermit,
    }

    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let (head, body) = answer.into_parts();
    let collected = body.collect().now_or_never().and_then(Result::ok);
    let bytes = collected.expect("the answer is whole").to_bytes();
    Answer::from_parts(head, Bytes::from_owner(Held { bytes, _permit: permit }).into())
}

pub fn json(value: &impl serde::Serialize) -> Answer {
    json_bytes(serde_json::to_vec(value).expect("answers are plain data"))
}

pub fn json_bytes(mut body: Vec<u8>) -> Answer {
    // Doubling would take memory that no agent is charged for.
    body.reserve_exact(1);
    body.push(b'\n');
    labelled("application/json", body)
}

pub fn labelled(content_type: &'static str, body: Vec<u8>) -> Answer {
    let mut answer = Response::new(body.into());
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}

/// A connection's buffers are wiped when it closes, so one that carried a key is not kept.
pub fn close_after(mut answer: Answer) -> Answer {
    answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    answer
}

pub fn refusal(refused: Refused) -> Answer {
    refusal_as(&refused, json(refused.refusal()))
}

/// Gives `answer`, which tells of the refusal, its status and headers.
pub fn refusal_as(refused: &Refused, mut answer: Answer) -> Answer {
    let refusal = refused.refusal();
    *answer.status_mut() = status_of(refusal.code);
    match refusal.code {
        Code::Unauthorized => {
            answer.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
        }
        Code::LimitExceeded => {
            answer.headers_mut().insert(RETRY_AFTER, refusal.retry_after.unwrap_or(60).into())
        }
        Code::MethodNotAllowed => {
            answer.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"))
        }
        Code::BrokerBusy => answer.headers_mut().insert(RETRY_AFTER, 1.into()),
        _ => None,
    };
    answer
}

pub fn status_of(code: Code) -> StatusCode {
    match code {
        Code::InvalidJson | Code::InvalidArguments => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::OperationNotAllowed
        | Code::DeniedByRule
        | Code::ApprovalDenied
        | Code::AgentSuspended
        | Code::SensitiveArgument
        | Code::InvalidMessage
        | Code::InvalidHost
        | Code::BrowserOriginNotAllowed
        | Code::RawResolveDisabled
        | Code::NoDomainBinding => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        Code::IdempotencyConflict => StatusCode::CONFLICT,
        Code::ObjectExists => StatusCode::PRECONDITION_FAILED,
        Code::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        // On this status, clients that tried a WebSocket first go on without one.
        Code::WebsocketNotAllowed => StatusCode::UPGRADE_REQUIRED,
        Code::LimitExceeded => StatusCode::TOO_MANY_REQUESTS,
        Code::VaultLocked => StatusCode::LOCKED,
        Code::DestinationNotAllowed
        | Code::RedirectNotAllowed
        | Code::ToolChanged
        | Code::OperationFailed
        | Code::OperationResponseTooLarge => StatusCode::BAD_GATEWAY,
        Code::SecretUnavailable
        | Code::DomainMismatch
        | Code::AuditUnavailable
        | Code::VaultUnavailable
        | Code::StateUnavailable
        | Code::BrokerBusy => StatusCode::SERVICE_UNAVAILABLE,
        Code::OperationTimeout => StatusCode::GATEWAY_TIMEOUT,
    }
}
