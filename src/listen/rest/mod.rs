//! The agents' routes, on the Unix socket and the TCP port.

mod approvals;
mod built_in;
mod calls;
mod listings;
mod openapi;
mod tokens;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::routing::{any, delete, get, post};
use futures_util::future::OptionFuture;
use hyper::Method;
use hyper::body::{Body, Incoming};
use tower::ServiceExt;

use super::authenticated::Authenticated;
use super::clients::Client;
use super::http::{self, Answer, Handled};
use super::server::Door;
use super::{mcp, origin, proxy};
use crate::broker::Broker;
use crate::gate::MemoryPermit;
use crate::manifest::Manifest;
use crate::model::{BuiltIn, Code, RequestContext};

pub struct Rest {
    broker: Arc<Broker>,
    router: Router,
}

impl Door for Rest {
    fn manifest(&self) -> Arc<Manifest> {
        self.broker.manifest()
    }

    /// The token is checked first, then the request joins its agent's lane, and only then is it
    /// routed. A call by name skips the router: docs/performance.md has what that saves.
    async fn answer(
        &self,
        mut request: hyper::Request<Incoming>,
        context: RequestContext,
        client: &Arc<Client>,
    ) -> Answer {
        let broker = &self.broker;
        let tokens = || proxy::tokens(request.headers(), client);
        OptionFuture::from(broker.confirmation(tokens, context)).await;
        if proxy::is_for_real_url(&request, client) || request.uri().path().starts_with("/proxy/") {
            return Box::pin(proxy::answer(broker, request, context, client)).await;
        }
        let token = http::bearer_token(request.headers());
        let agent = match origin::admit(broker, &request, token, context, client) {
            Ok(bearer) => Authenticated { broker: broker.clone(), bearer, client: client.clone() },
            Err(refused) => return http::refusal(refused),
        };
        let (lane, is_post) = (agent.bearer.root_id(), request.method() == Method::POST);
        if is_post && request.uri().path().starts_with("/operations/") {
            let calling = Box::pin(async move {
                let answer = calls::by_name(&agent, request).await.unwrap_or_else(http::refusal);
                charged(answer, &agent, true)
            });
            return broker.schedule(lane, calling).await;
        }
        request.extensions_mut().insert(agent.clone());
        let routed = self.router.clone().oneshot(request);
        let answering = Box::pin(async move {
            let Ok(answer) = routed.await;
            charged(answer, &agent, is_post)
        });
        broker.schedule(lane, answering).await
    }
}

impl Rest {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker, router: router() })
    }
}

fn router() -> Router {
    let built_in = |which| post(move |agent, body| built_in::call(which, agent, body));
    let without_query = Router::new()
        .route("/secrets", post(built_in::deposit))
        .route("/scan", built_in(BuiltIn::ScanInput))
        .route("/scan/input", built_in(BuiltIn::ScanInput))
        .route("/scan/output", built_in(BuiltIn::ScanOutput))
        .route("/messages/sign", built_in(BuiltIn::Sign))
        .route("/messages/verify", built_in(BuiltIn::Verify))
        .route("/mcp", any(mcp::answer))
        .route("/tokens", post(tokens::create))
        .route("/tokens/{id}", delete(tokens::revoke))
        .route("/tokens/{id}/tether", get(tokens::tether))
        .route("/confine", post(tokens::confine))
        .route_layer(from_fn(refuse_query));
    Router::new()
        .route("/execute", post(calls::execute))
        .route("/operations", get(listings::operations))
        .route("/operations/{*name}", any(not_by_post))
        .route("/describe/{*name}", get(listings::describe))
        .route("/openapi.json", get(listings::openapi))
        .route("/proxy", get(listings::services))
        .route("/list", get(listings::secrets))
        .route("/status", get(listings::status))
        .route("/metrics", get(listings::metrics))
        .route("/approvals/{*id}", get(approvals::result))
        .route("/resolve", any(no_raw_values))
        .merge(without_query)
        .method_not_allowed_fallback(not_found)
        .fallback(not_found)
}

/// A large answer counts against its agent's memory until it has been read.
fn charged(answer: Answer, agent: &Authenticated, may_have_acted: bool) -> Answer {
    match answer.body().size_hint().lower() as usize {
        ..=MemoryPermit::FREE => answer,
        bytes => (agent.broker.let_answer(&agent.bearer, bytes, may_have_acted))
            .map_or_else(http::refusal, |permit| http::holding(answer, permit)),
    }
}

/// These routes have no dry run, and asking for one must not change anything.
async fn refuse_query(agent: Authenticated, request: Request, next: Next) -> Handled {
    match request.uri().query() {
        None => Ok(next.run(request).await),
        Some(_) => {
            let why = "this route takes no query; a dry run is POST /operations/NAME?dry_run=true";
            Err(agent.refuse(Code::InvalidArguments.because(why)).into())
        }
    }
}

async fn not_by_post(agent: Authenticated) -> Answer {
    let why = "an operation is called with POST, whatever its API's method is";
    http::refusal(agent.refuse(Code::MethodNotAllowed.because(why)))
}

async fn no_raw_values(agent: Authenticated) -> Answer {
    let why = "no secret's value is given out here; call an operation";
    http::refusal(agent.refuse(Code::RawResolveDisabled.because(why)))
}

async fn not_found(agent: Authenticated) -> Answer {
    http::refusal(agent.refuse(Code::NotFound.because(
        "there is no such route; GET /operations lists your operations, and \
         POST /operations/NAME calls one",
    )))
}
