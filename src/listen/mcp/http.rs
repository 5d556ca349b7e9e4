//! `POST /mcp`: streamable HTTP with no sessions, so each request stands on its own token.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http_body_util::{BodyExt, Full};
use hyper::header::{ACCEPT, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tokio::runtime::Builder;

use super::server::Server;
use super::{Backend, Question, Told};
use crate::broker::{Answered, Broker};
use crate::identity::Bearer;
use crate::listen::authenticated::Authenticated;
use crate::listen::described::{self, Described};
use crate::listen::http::{self, Answer, Handled};
use crate::model::Call;
use crate::schedule::{is_on_worker, offload};

/// Room for JSON-RPC around the arguments.
const ENVELOPE: usize = 64 << 10;
/// The library parses the whole message, which can then take this many times its text.
const GROWTH: usize = 60;
/// Most clients give up on a call after a minute.
const USUAL_WAIT: Duration = Duration::from_secs(50);

#[derive(serde::Deserialize)]
struct Message {
    method: String,
}

#[derive(Clone)]
struct Direct {
    broker: Arc<Broker>,
    bearer: Bearer,
    idempotency_key: Option<String>,
    /// Of the whole message.
    size: usize,
}

pub async fn answer(agent: Authenticated, mut head: Parts, body: Body) -> Handled {
    accept_both(&mut head.headers);
    let limit = agent.max_request() + ENVELOPE;
    let (body, mut memory) = agent.read(body, None, limit).await?;
    let parsed = memory.as_mut().map_or(Ok(()), |memory| memory.grow(body.len() * GROWTH));
    parsed.map_err(|refusal| agent.refuse(refusal))?;
    let backend = Arc::new(Direct {
        broker: agent.broker.clone(),
        bearer: agent.bearer.clone(),
        idempotency_key: http::idempotency_key(&head.headers).map(str::to_owned),
        size: body.len(),
    });
    // `Host` and `Origin` have been checked, as for every route.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(limit);
    let server = move || Ok(Server { backend: backend.clone(), changes: None });
    let service =
        StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config);

    let _serving = agent.client.serve();
    offload(body.len()).await;
    let is_listing =
        serde_json::from_slice(&body).is_ok_and(|Message { method }| method == "tools/list");
    let handling = async move {
        let (head, body) =
            service.handle(Request::from_parts(head, Full::new(body))).await.into_parts();
        let Ok(whole) = body.collect().await;
        Answer::from_parts(head, whole.to_bytes().into())
    };
    if !is_listing {
        return Ok(handling.await);
    }
    agent.offload_listing().await;
    // The library answers in tasks of its own, which a runtime of their own keeps on this worker.
    // A list needs no I/O.
    match is_on_worker().then(|| Builder::new_current_thread().enable_time().build()) {
        Some(Ok(runtime)) => Ok(runtime.block_on(handling)),
        _ => Ok(handling.await),
    }
}

/// The library wants a client to name both, and answers in JSON all the same.
fn accept_both(headers: &mut HeaderMap) {
    let listed = headers.get_all(ACCEPT).iter().filter_map(|it| it.to_str().ok());
    let mut kinds = listed.flat_map(|it| it.split([',', ';'])).map(|it| it.trim().to_lowercase());
    let takes_json =
        kinds.any(|kind| ["*/*", "application/*", "application/json"].contains(&&*kind));
    if takes_json || !headers.contains_key(ACCEPT) {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    }
}

impl Backend for Direct {
    async fn operations(&self) -> Result<Vec<Described>, String> {
        Described::all(&self.broker, &self.bearer)
            .map_err(|refused| refused.refusal().message.to_string())
    }

    /// The library runs this in a task of its own, so it joins the agent's lane anew.
    async fn ask(&self, question: Question) -> Told {
        let answering = Box::pin(self.clone().answer(question));
        self.broker.schedule(self.bearer.root_id(), answering).await
    }
}

impl Direct {
    async fn answer(self, question: Question) -> Told {
        let (broker, bearer) = (&self.broker, &self.bearer);
        let told = |answered| match answered {
            Answered::Done(result) => Told::Ended { ok: result.ok(), json: result.into_json() },
            Answered::Held(pending) => Told::Held(pending.approval),
        };
        let result = match question {
            Question::Call { operation, arguments, idempotency_key } => {
                offload(self.size).await;
                let arguments = Value::from(arguments).to_string();
                let idempotency_key =
                    idempotency_key.as_deref().or(self.idempotency_key.as_deref());
                let call = Call {
                    operation: &operation,
                    arguments: arguments.as_bytes(),
                    idempotency_key,
                    is_tool_call: true,
                };
                broker.call(bearer, call).await.map(told)
            }
            Question::Approval(id) => {
                broker.await_approval(bearer, &id.to_string(), patience(broker)).await.map(told)
            }
            Question::List => described::secrets(broker, bearer)
                .map(|all| Told::Ended { json: all.to_string(), ok: true }),
            Question::Resolve(_) => unreachable!("this backend does not resolve"),
        };
        result.unwrap_or_else(|refused| Told::Ended {
            json: serde_json::json!(refused.refusal()).to_string(),
            ok: false,
        })
    }
}

/// How long a tool call waits for an approval.
pub fn patience(broker: &Broker) -> Duration {
    broker.manifest().policy.approvals.wait.unwrap_or(USUAL_WAIT)
}
