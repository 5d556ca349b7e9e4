//! What a git client needs of this door, whichever operation takes its push.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::{Body, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use tokio::time::{Instant, timeout};

use crate::broker::Refused;
use crate::custody::RequestBody;
use crate::gate::QuotaPermit;
use crate::listen::authenticated::Authenticated;
use crate::listen::http::{self, Answer};
use crate::model::{Code, Refusal};
use crate::request::PassthroughRequest;
use crate::request::protocol::git::{LONGEST_HEAD, Push, Unreadable};
use crate::schedule::{COPYING_SPEED, offload};

const RESULT: &str = "application/x-git-receive-pack-result";
/// A client that pauses for this long after its commands is building its pack.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a client may go on sending a pack that was refused.
const LONGEST_DRAIN: Duration = Duration::from_secs(300);

/// The first part of a push's body.
pub struct Start {
    pub bytes: Bytes,
    pub is_whole: bool,
    pub memory: QuotaPermit,
}

pub fn is_push(head: &Parts) -> bool {
    let label = head.headers.get(CONTENT_TYPE);
    head.method == Method::POST
        && label.is_some_and(|it| it == "application/x-git-receive-pack-request")
}

/// Reads as much as the commands can take. A short push is then whole, so a hang-up is seen while it waits.
pub async fn read_start(agent: &Authenticated, body: &mut Incoming) -> Result<Start, Refused> {
    let mut memory = agent.broker.let_buffer(&agent.bearer, None)?;
    let deadline = Instant::now() + agent.broker.listen(|listen| listen.client_timeout);
    let (mut bytes, mut is_whole) = (BytesMut::new(), body.is_end_stream());
    while !is_whole && bytes.len() <= LONGEST_HEAD && Instant::now() < deadline {
        let Ok(frame) = timeout(PAUSE, body.frame()).await else {
            offload(bytes.len()).await;
            match Push::parse(&bytes) {
                Err(Unreadable::Unfinished) => continue,
                _ => break,
            }
        };
        let broken = |_| agent.refuse(Code::OperationFailed.because("your upload broke off"));
        let chunk = frame.transpose().map_err(broken)?.and_then(|frame| frame.into_data().ok());
        is_whole = chunk.is_none() || body.is_end_stream();
        let chunk = chunk.unwrap_or_default();
        memory.grow(chunk.len()).map_err(|refusal| agent.refuse(refusal))?;
        offload(chunk.len() / COPYING_SPEED).await;
        bytes.extend_from_slice(&chunk);
    }
    agent.client.set_unread(!is_whole);
    Ok(Start { bytes: bytes.freeze(), is_whole, memory })
}

/// The probe changes nothing, and must not take an approval of its own.
pub fn answer_probe() -> Answer {
    http::labelled(RESULT, Vec::new())
}

/// Git shows no reason for an HTTP error, and then says "Everything up-to-date". So a refusal becomes
/// a report that rejects each ref. Git reads that once it has sent its whole pack.
pub async fn reject(
    request: &PassthroughRequest<'_>,
    refusal: &Refusal,
    unread: Option<RequestBody>,
) -> Option<Answer> {
    let push = request.push().ok().filter(|_| !refusal.sent)?;
    let report = push.rejection(&format!("enigmagent: {}", refusal.message))?;
    if let Some(mut body) = unread {
        let drain = async {
            while let Some(Ok(frame)) = body.frame().await {
                offload(frame.data_ref().map_or(0, Bytes::len) / COPYING_SPEED).await;
            }
        };
        timeout(LONGEST_DRAIN, drain).await.ok()?;
    }
    let mut answer = http::labelled(RESULT, report);
    answer.headers_mut().insert(super::ERROR, refusal.code.name().parse().ok()?);
    Some(answer)
}
