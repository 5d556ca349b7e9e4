//! Looking at a server that is in no manifest yet, through the same guarded client as any call.

use std::sync::Arc;

use bytes::Bytes;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;

use super::Listing;
use super::client::Client;
use super::link::Link;
use crate::custody::egress::{Handshake, Progress};
use crate::custody::vault::{Content, Entry, Version};
use crate::custody::{Custody, Entered, Secret, Session, filter};
use crate::manifest::{Manifest, Operation, SecretUse};
use crate::model::{Code, Refusal};
use crate::request;

const LARGEST_DOCUMENT: usize = 1 << 20;

/// It has no vault, but only the values that the operator has handed it.
pub struct Survey {
    custody: Custody,
    operation: Arc<Operation>,
}

/// It has been scrubbed.
pub struct Fetched {
    pub status: StatusCode,
    /// Each `WWW-Authenticate` header, joined with commas.
    pub challenge: String,
    pub body: Vec<u8>,
}

impl Survey {
    /// Each value goes only to the host of its use.
    pub fn new(
        manifest: Manifest,
        operation: Arc<Operation>,
        values: Vec<(&SecretUse, Entered)>,
    ) -> Result<Self, Refusal> {
        let (mut content, now) = (Content::new(), Timestamp::now());
        for (wanted, value) in values {
            let value =
                Secret::try_from(&value).map_err(|why| Code::SecretUnavailable.because(why.0))?;
            let current = Version::new(Arc::new(value), vec![wanted.host.clone()], None, now);
            let metadata = Default::default();
            let entry = Entry {
                current,
                previous: None,
                created: now,
                depositor: None,
                metadata,
                decoy: None,
            };
            content.secrets.insert(wanted.name.clone(), entry);
        }
        let session = Session::new(&content);
        Ok(Self {
            custody: Custody::new(Arc::new(content), Arc::new(manifest), session),
            operation,
        })
    }

    pub async fn tools(&self) -> Result<Listing, Refusal> {
        self.custody.tools(&self.operation).await
    }

    /// `None` for plain HTTP. The error has every cause, so it is for the operator only.
    pub async fn handshake(&self) -> Result<Option<Handshake>, String> {
        let upstream = self.custody.local_upstream(&self.operation.service);
        upstream.map_err(|refusal| refusal.message)?.pool.dialer().inspect().await
    }

    /// What the server says to the first request of a client.
    pub async fn knock(&self) -> Result<Fetched, Refusal> {
        let (link, method, mut headers) = (Link::stateless(), "server/discover", HeaderMap::new());
        headers.insert("mcp-method", HeaderValue::from_static(method));
        let params = json!({ "_meta": link.envelope() });
        let message = json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": params });
        self.fetch(&link, Method::POST, headers, message.to_string().into()).await
    }

    /// The document at the service's own URL.
    pub async fn get(&self) -> Result<Fetched, Refusal> {
        self.fetch(&Link::default(), Method::GET, HeaderMap::new(), Bytes::new()).await
    }

    async fn fetch(
        &self,
        link: &Link,
        method: Method,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Fetched, Refusal> {
        let Self { custody, operation } = self;
        let target = &request::fixed_target(operation)?;
        let exchange = async {
            let authenticated = &custody.authenticated(operation).await?;
            let client = Client { authenticated, operation, target, memory: &Default::default() };
            let (response, _lease) =
                client.send(link, method, headers, body, &mut Progress::default()).await?;
            let (head, body) = response.into_parts();
            let body = match filter::is_labelled_json(&head.headers) {
                true => {
                    filter::read_body(
                        &head.headers,
                        body,
                        LARGEST_DOCUMENT,
                        &mut Default::default(),
                    )
                    .await?
                }
                false => Vec::new(),
            };
            let challenges =
                head.headers.get_all(WWW_AUTHENTICATE).iter().map(HeaderValue::as_bytes);
            let scrubber = authenticated.scrubber();
            let challenge = scrubber.scrub(&Vec::from_iter(challenges).join(&b", "[..]));
            let challenge = String::from_utf8_lossy(&challenge).into_owned();
            Ok(Fetched { status: head.status, challenge, body: scrubber.scrub(&body) })
        };
        custody.bounded(operation, exchange).await
    }
}
