//! Sending a message to an MCP server, with the service's credentials.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response};
use serde_json::{Value, json};

use super::link::Link;
use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::egress::{Download, Lease, Progress};
use crate::custody::response::{check_redirect, discard};
use crate::gate::MemoryPermit;
use crate::manifest::Operation;
use crate::model::Refusal;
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
