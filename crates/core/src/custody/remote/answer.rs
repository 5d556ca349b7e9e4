//! One JSON-RPC request, and finding its answer in a JSON body or among the events of a stream.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sse_stream::SseByteStream;

use super::client::Client;
use super::link::{Link, SESSION};
use crate::custody::egress::{Download, Lease, Progress};
use crate::custody::filter::{self, Body, BodyError};
use crate::gate::MemoryPermit;
use crate::model::{Code, Compression, Refusal, without_bom};
use crate::schedule::offload;

/// How long the end of a stream is waited for after its answer, to save the connection.
const LINGER: Duration = Duration::from_millis(20);
const SHORTEST_RETRY: Duration = Duration::from_millis(100);
/// Each takes a request of ours to turn down.
const MOST_QUESTIONS: usize = 100;

pub struct Answer {
    pub status: StatusCode,
    pub session: Option<HeaderValue>,
    pub said: Said,
}

pub enum Said {
    Result(Box<RawValue>),
    Error(Box<RawValue>),
    /// Not the answer in JSON-RPC. A gateway's error, say.
    Other(Body),
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// An answer that comes in events, perhaps over several connections.
struct Events<'a> {
    client: Client<'a>,
    link: &'a Link,
    id: u64,
    limit: usize,
    received: usize,
    questions: usize,
    last_event: Option<HeaderValue>,
    retry: Duration,
}

impl Client<'_> {
    /// `params` is a JSON object.
    pub async fn request(
        self,
        link: &Link,
        method: &'static str,
        params: &[u8],
        mut headers: HeaderMap,
        limit: usize,
        progress: &mut Progress,
    ) -> Result<Answer, Refusal> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
        let mut message =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":"#).into_bytes();
        message.extend_from_slice(params);
        if link.is_stateless() {
            headers.insert("mcp-method", HeaderValue::from_static(method));
            message.pop();
            let comma = if params == b"{}" { "" } else { "," };
            message.extend(format!(r#"{comma}"_meta":{}}}"#, link.envelope()).bytes());
        }
        message.push(b'}');
        let sent = self.send(link, Method::POST, headers, message.into(), progress).await?;
        read(self, link, id, sent, limit, &mut progress.memory).await
    }

    /// A request that changes nothing, so it is repeated if a kept connection turns out dead.
    pub async fn ask(
        self,
        link: &Link,
        method: &'static str,
        params: &Value,
        limit: usize,
    ) -> Result<Answer, Refusal> {
        let (params, mut is_first) = (params.to_string().into_bytes(), true);
        loop {
            let headers = HeaderMap::new();
            let mut progress = Progress { memory: self.memory.another(), ..Progress::default() };
            match self.request(link, method, &params, headers, limit, &mut progress).await {
                Err(_) if is_first && progress.sent && progress.status.is_none() => {
                    is_first = false
                }
                answer => return answer,
            }
        }
    }
}

impl Answer {
    /// The result of a step that comes before a call. `asked_for` ends a sentence.
    pub fn into_result(self, asked_for: &str) -> Result<Box<RawValue>, Refusal> {
        let why = match (self.said, self.status) {
            (Said::Result(result), status) if status.is_success() => return Ok(result),
            (_, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => "wanted other credentials",
            (Said::Other(_), _) => "did not answer in MCP over streamable HTTP",
            _ => "answered with an error",
        };
        Err(Refusal { status: Some(self.status.as_u16()), ..failed(why, asked_for) })
    }
}

pub fn failed(why: &str, asked_for: &str) -> Refusal {
    Code::OperationFailed.because(format!("the server {why} when it was asked for {asked_for}"))
}

async fn read(
    client: Client<'_>,
    link: &Link,
    id: u64,
    (response, lease): (Response<Download>, Lease),
    limit: usize,
    memory: &mut MemoryPermit,
) -> Result<Answer, Refusal> {
    let (status, session) = (response.status(), response.headers().get(SESSION).cloned());
    if is_stream(response.headers()) {
        // The stream that opens a session is resumed in that session.
        let (link, retry) = (&link.or_session(session.clone()), Duration::from_secs(1));
        let events =
            Events { client, link, id, limit, received: 0, questions: 0, last_event: None, retry };
        return Ok(Answer { status, session, said: events.follow(response, lease, memory).await? });
    }
    let (head, body) = response.into_parts();
    let bytes = filter::read_body(&head.headers, body, limit, memory).await?;
    lease.release();
    offload(bytes.len()).await;
    let said = match serde_json::from_slice(without_bom(&bytes)) {
        // A request that is turned away unread gets an error with no id, or a made-up one.
        Ok(Message { error: Some(error), .. }) => Some(Said::Error(error.to_owned())),
        Ok(message) => message.answering(id),
        Err(_) => None,
    };
    let is_labelled_json = filter::is_labelled_json(&head.headers);
    let other = Body { bytes, is_success: false, is_labelled_json, is_unframed: false };
    Ok(Answer { status, session, said: said.unwrap_or(Said::Other(other)) })
}

impl Message<'_> {
    fn answering(&self, id: u64) -> Option<Said> {
        let is_ours = self.id.map(|own| own.get().parse() == Ok(id));
        match (is_ours, self.error, self.result) {
            (Some(true) | None, Some(error), _) => Some(Said::Error(error.to_owned())),
            (Some(true), None, Some(result)) => Some(Said::Result(result.to_owned())),
            _ => None,
        }
    }
}

impl Events<'_> {
    /// Since 2025-11-25 a server may end a stream early, and expect to be asked for the rest.
    async fn follow(
        mut self,
        mut response: Response<Download>,
        mut lease: Lease,
        memory: &mut MemoryPermit,
    ) -> Result<Said, Refusal> {
        loop {
            if let Some(said) = self.search(response, lease, memory).await? {
                return Ok(said);
            }
            let last = self.last_event.clone().filter(|_| !self.link.is_stateless());
            let mut headers = HeaderMap::new();
            headers.insert("last-event-id", last.ok_or(BodyError::Cut)?);
            tokio::time::sleep(self.retry.max(SHORTEST_RETRY)).await;
            let progress = &mut Progress::default();
            (response, lease) =
                self.client.send(self.link, Method::GET, headers, Bytes::new(), progress).await?;
            if !response.status().is_success() || !is_stream(response.headers()) {
                return Err(BodyError::Cut.into());
            }
        }
    }

    /// Notifications, such as progress and log lines, are dropped.
    async fn search(
        &mut self,
        response: Response<Download>,
        lease: Lease,
        memory: &mut MemoryPermit,
    ) -> Result<Option<Said>, Refusal> {
        let (mut received, limit, mut excess) = (self.received, self.limit, None);
        let chunks =
            filter::plain_chunks(Compression::of_answer(response.headers())?, response.into_body());
        let counted = chunks.map(|chunk| {
            received += chunk.as_ref().map_or(0, Bytes::len);
            let too_large = (received > limit).then(|| BodyError::TooLarge(limit).into());
            excess = too_large.or_else(|| memory.receive(received).err());
            chunk
                .ok()
                .filter(|_| excess.is_none())
                .ok_or(io::Error::from(io::ErrorKind::InvalidData))
        });
        let mut events = Box::pin(SseByteStream::new(counted));
        while let Some(Ok(event)) = events.next().await {
            if let Some(id) = event.id {
                self.last_event = HeaderValue::try_from(id).ok().filter(|id| !id.is_empty());
            }
            self.retry = event.retry.map_or(self.retry, Duration::from_millis);
            let is_message = matches!(event.event.as_deref(), None | Some("" | "message"));
            let data = event.data.filter(|_| is_message).unwrap_or_default();
            offload(data.len()).await;
            let Ok(message) = serde_json::from_str::<Message>(&data) else { continue };
            if let (Some(id), Some(method)) = (message.id, &message.method) {
                self.decline(id, method).await?;
            } else if let Some(said) = message.answering(self.id) {
                if let Ok(None) = tokio::time::timeout(LINGER, events.next()).await {
                    lease.release();
                }
                return Ok(Some(said));
            }
        }
        drop(events);
        self.received = received;
        excess.map_or(Ok(None), Err)
    }

    async fn decline(&mut self, id: &RawValue, method: &str) -> Result<(), Refusal> {
        self.questions += 1;
        let is_sane = self.questions <= MOST_QUESTIONS && id.get().len() <= 1024;
        match is_sane.then(|| serde_json::from_str::<Value>(id.get())) {
            Some(Ok(id)) => self.client.decline(self.link, &id, method).await,
            _ => Err(Code::OperationFailed.because("the server kept asking, and did not answer")),
        }
    }
}

fn is_stream(headers: &HeaderMap) -> bool {
    let label = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    label.to_ascii_lowercase().starts_with(b"text/event-stream")
}
