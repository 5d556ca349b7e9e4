//! One JSON-RPC request to an MCP server, with the service's credentials.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::answer::{self, Answer, Said};
use super::link::Link;
use crate::custody::response::{check_redirect, discard};

use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::egress::{Download, Lease, Progress};
use crate::gate::MemoryPermit;
use crate::manifest::Operation;
use crate::model::{Code, Refusal};
use crate::request::Wire;

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub authenticated: &'a AuthenticatedClient,
    pub operation: &'a Operation,
    pub target: &'a Wire<'a>,
    /// Whose memory the answers to its own questions take.
    pub memory: &'a MemoryPermit,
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
        answer::read(self, link, id, sent, limit, &mut progress.memory).await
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

    /// Sends a message that gets no answer.
    pub async fn tell(
        self,
        link: &Link,
        method: Method,
        message: Option<Value>,
    ) -> Result<(), Refusal> {
        let body = message.map(|message| message.to_string()).unwrap_or_default().into();
        let (response, lease) =
            self.send(link, method, HeaderMap::new(), body, &mut Progress::default()).await?;
        discard(response.into_body(), lease, &self.authenticated.upstream);
        Ok(())
    }

    /// A server that asked for a model, a person or a file would otherwise wait until the timeout.
    pub async fn decline(self, link: &Link, id: &Value, method: &str) -> Result<(), Refusal> {
        let (key, value) = match method {
            "ping" => ("result", json!({})),
            _ => ("error", json!({ "code": -32601, "message": "Method not found" })),
        };
        self.tell(link, Method::POST, Some(json!({ "jsonrpc": "2.0", "id": id, key: value }))).await
    }

    pub async fn send(
        self,
        link: &Link,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
        progress: &mut Progress,
    ) -> Result<(Response<Download>, Lease), Refusal> {
        link.add_headers(&mut headers);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let credentials = self.authenticated.credentials(self.operation);
        let request = || {
            let mut outgoing = credentials.request(self.operation, self.target, body.clone())?;
            if body.is_empty() {
                [CONTENT_LENGTH, CONTENT_TYPE]
                    .iter()
                    .for_each(|h| drop(outgoing.headers.remove(h)));
            }
            outgoing.method = method.clone();
            outgoing.headers.extend(headers.clone());
            Ok(outgoing)
        };
        let (response, lease) = self.authenticated.send(request, progress).await?;
        progress.status = Some(response.status().as_u16());
        check_redirect(response.status())?;
        Ok((response, lease))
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
