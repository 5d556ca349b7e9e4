//! The MCP backend that asks a daemon over its socket.
//!
//! Each request has a connection of its own, so a restart of the daemon breaks nothing, and no
//! request is ever in doubt because an idle connection had died.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::ensure;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cli::client::{Request, Response};
use crate::cli::link::Link;
use crate::cli::output::say;
use crate::listen::mcp::{Backend, FOR_TOOL, Question, Told};
use crate::listen::{Described, EDITION};
use crate::model::{Code, OperationName, Refusal};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Each look with a revoked token is a line in the audit log.
const LOOK_WHILE_REFUSED: Duration = Duration::from_secs(30);

pub struct Bridge {
    link: Link,
    known: Mutex<Known>,
    changes: watch::Sender<()>,
}

/// The tools stay as they were while the daemon is away or locked. A call then says why it fails.
#[derive(Default)]
struct Known {
    edition: Option<HeaderValue>,
    operations: Vec<Described>,
}

impl Bridge {
    pub fn new(link: Link) -> (Self, watch::Receiver<()>) {
        let (changes, announced) = watch::channel(());
        (Self { link, known: Mutex::default(), changes }, announced)
    }

    /// A daemon that is not there yet is worth waiting for, and one that refuses the token is not.
    pub async fn begin(&self) -> anyhow::Result<()> {
        match self.look().await {
            Ok((status, _)) => ensure!(
                status != StatusCode::UNAUTHORIZED,
                "the daemon does not accept this token; `enigmagent agent list` shows the agents"
            ),
            Err(error) => say!("There are no tools yet: {error:#}"),
        }
        Ok(())
    }

    pub async fn follow(&self) -> Infallible {
        let mut pause = LOOK_EVERY;
        loop {
            tokio::time::sleep(pause).await;
            let looked = self.look_and_announce().await;
            pause = if looked == Some(StatusCode::UNAUTHORIZED) {
                LOOK_WHILE_REFUSED
            } else {
                LOOK_EVERY
            };
        }
    }

    async fn look_and_announce(&self) -> Option<StatusCode> {
        let (status, has_changed) = self.look().await.ok()?;
        if has_changed {
            self.changes.send_replace(());
        }
        Some(status)
    }

    /// Brings the known operations up to date, and says whether they changed.
    async fn look(&self) -> anyhow::Result<(StatusCode, bool)> {
        #[derive(Deserialize)]
        struct Listing {
            operations: Vec<Described>,
        }

        let get = async |path| {
            let request = Request::new(Method::GET, path, &self.link.token, Vec::new())?;
            self.link.connect()?.0.exchange(request).await
        };
        let status = get("/status").await?;
        let edition = status.headers.get(EDITION).cloned();
        let is_unlocked = status.parse::<Value>().is_ok_and(|status| status["unlocked"] == true);
        if !is_unlocked || self.link.resolves() || self.known.lock().edition == edition {
            return Ok((status.status, false));
        }
        let Listing { operations } = get("/operations").await?.parse()?;
        let mut known = self.known.lock();
        let has_changed = known.operations != operations;
        *known = Known { edition, operations };
        Ok((status.status, has_changed))
    }

    async fn send(&self, question: Question) -> Result<Response, Refusal> {
        let (method, path, body, key) = match question {
            Question::Call { operation, arguments, idempotency_key } => {
                // Encoded unless it is a name, so that it cannot bring a query or another route.
                let name = match operation.parse::<OperationName>() {
                    Ok(name) => name.to_string(),
                    Err(_) => utf8_percent_encode(&operation, NON_ALPHANUMERIC).take(65).collect(),
                };
                (Method::POST, format!("/operations/{name}"), Some(arguments), idempotency_key)
            }
            Question::Approval(id) => (Method::GET, format!("/approvals/{id}"), None, None),
            Question::List => (Method::GET, "/list".into(), None, None),
            Question::Resolve(arguments) => {
                (Method::POST, "/resolve".into(), Some(arguments), None)
            }
        };
        let unsent = |error: anyhow::Error| {
            Code::OperationFailed.because(format!("nothing was sent: {error}"))
        };
        let body = body.map(|body| Value::from(body).to_string().into_bytes()).unwrap_or_default();
        let mut request = Request::new(method, &path, &self.link.token, body).map_err(unsent)?;
        request.set_header(FOR_TOOL, HeaderValue::from_static("1"));
        if let Some(key) = key {
            request
                .set_header("idempotency-key", key.parse().unwrap_or(HeaderValue::from_static("")));
        }
        let client = self.link.connect_patiently().await.map_err(unsent)?;
        let lost = |error: anyhow::Error| Refusal {
            sent: true,
            ..Code::OperationFailed.because(error.to_string())
        };
        client.exchange(request).await.map_err(lost)
    }
}

impl Backend for Bridge {
    async fn operations(&self) -> Result<Vec<Described>, String> {
        self.look_and_announce().await;
        Ok(self.known.lock().operations.clone())
    }

    async fn ask(&self, question: Question) -> Told {
        match self.send(question).await {
            Ok(response) if let Some(id) = response.approval() => Told::Held(id),
            Ok(response) => Told::Ended {
                ok: response.is_ok().unwrap_or(false),
                json: String::from_utf8_lossy(response.body.trim_ascii_end()).into_owned(),
            },
            Err(refusal) => Told::Ended { json: json!(refusal).to_string(), ok: false },
        }
    }

    fn resolves(&self) -> bool {
        self.link.resolves()
    }
}
