//! Agreeing on a revision of the protocol, and keeping the session that the older ones have.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::answer::{Said, failed};
use super::client::Client;
use super::link::{Link, STATELESS, client_info};
use crate::identity::Agent;
use crate::model::{AgentName, Refusal};

/// The revisions that begin with `initialize`, newest first.
const WITH_HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const LARGEST_GREETING: usize = 1 << 20;
const LONGEST_IDLE: Duration = Duration::from_secs(3600);

/// What a server says of itself, in either kind of revision.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Greeting {
    supported_versions: Vec<String>,
    protocol_version: String,
    instructions: Option<String>,
}

/// A server may keep state in a session, so no two agents share one.
#[derive(Default)]
pub struct Links(Mutex<foldhash::HashMap<Holder, (Instant, Arc<Slot>)>>);

/// After a reload or a change to the vault, the same names may stand for another server, account
/// or agent.
#[derive(PartialEq, Eq, Hash)]
struct Holder {
    service: String,
    /// Of the address and the credentials.
    access: [u8; 32],
    agent: AgentName,
    issued: Timestamp,
}

#[derive(Default)]
pub struct Slot(tokio::sync::Mutex<Option<Arc<Link>>>);

impl Link {
    /// Also returns the server's instructions for a model.
    pub async fn open(client: Client<'_>) -> Result<(Self, Option<String>), Refusal> {
        let link = Self::stateless();
        let answer = client.ask(&link, "server/discover", &json!({}), LARGEST_GREETING).await?;
        if let Said::Result(result) = &answer.said
            && let Ok(greeting) = serde_json::from_str::<Greeting>(result.get())
            && greeting.supported_versions.iter().any(|version| version == STATELESS)
        {
            return Ok((link, greeting.instructions));
        }
        // Older servers turn that down in many ways, but these say nothing of their age.
        if matches!(answer.status, StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS) {
            answer.into_result("its revisions")?;
        }
        Self::initialize(client).await
    }

    async fn initialize(client: Client<'_>) -> Result<(Self, Option<String>), Refusal> {
        let offer = async |revision: &str| {
            let params = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client_info() });
            client.ask(&Self::default(), "initialize", &params, LARGEST_GREETING).await
        };
        let mut answer = offer(WITH_HANDSHAKE[0]).await?;
        // A server should name its own revision. Some refuse a newer one instead.
        for older in &WITH_HANDSHAKE[1..] {
            if answer.status == StatusCode::BAD_REQUEST
                || matches!(answer.said, Said::Error(_)) && answer.status.is_success()
            {
                answer = offer(older).await?;
            }
        }
        let session = answer.session.take();
        let greeting: Greeting =
            serde_json::from_str(answer.into_result("a session")?.get()).unwrap_or_default();
        let revision = (WITH_HANDSHAKE.into_iter())
            .find(|known| *known == greeting.protocol_version)
            .ok_or_else(|| failed("named an unknown revision of MCP", "a session"))?;
        let link = Self { revision: Some(revision), session };
        let ready = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        client.tell(&link, Method::POST, Some(ready)).await?;
        Ok((link, greeting.instructions))
    }

    /// A server need not allow this, so it cannot fail.
    pub async fn close(&self, client: Client<'_>) {
        if self.session.is_some() {
            let _ = client.tell(self, Method::DELETE, None).await;
        }
    }
}

impl Links {
    pub fn slot(&self, client: Client, agent: &Agent) -> Result<Arc<Slot>, Refusal> {
        let Client { authenticated, operation, target, .. } = client;
        let request =
            authenticated.credentials(operation).request(operation, target, Bytes::new())?;
        let mut access = Sha256::new_with_prefix(authenticated.upstream.key)
            .chain_update(request.target.as_str());
        request.headers.values().for_each(|value| access.update(Sha256::digest(value)));
        let holder = Holder {
            service: operation.service.name.clone(),
            access: access.finalize().into(),
            agent: agent.name.clone(),
            issued: agent.issued,
        };
        let (mut all, now) = (self.0.lock(), Instant::now());
        let (used, slot) = all.entry(holder).or_insert_with(|| (now, Arc::default()));
        *used = now;
        Ok(slot.clone())
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, (used, _)| used.elapsed() < LONGEST_IDLE);
    }
}

impl Slot {
    /// However many calls find a link `expired` at once, one new one is opened.
    pub async fn get(
        &self,
        client: Client<'_>,
        expired: Option<&Arc<Link>>,
    ) -> Result<Arc<Link>, Refusal> {
        let mut held = self.0.lock().await;
        held.take_if(|link| expired.is_some_and(|expired| Arc::ptr_eq(link, expired)));
        match &*held {
            Some(link) => Ok(link.clone()),
            None => Ok(held.insert(Arc::new(Link::open(client).await?.0)).clone()),
        }
    }
}
