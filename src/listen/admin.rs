//! The operator's door: commands, approvals and the console's overview, on a socket of its own.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Extension, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::{get, post};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::{StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::json;
use tower::{ServiceBuilder, ServiceExt};

use super::clients::Client;
use super::http::{self, Answer, Handled};
use super::server::Door;
use crate::broker::Broker;
use crate::manifest::Manifest;
use crate::model::{Code, Peer, RequestContext};
use crate::operator::{Operator, OperatorError, Order, Reply};
use crate::schedule::{OPERATORS_LANE, offload};
use crate::sys;

const LARGEST_ORDER: usize = 64 << 20;

pub struct Admin {
    broker: Arc<Broker>,
    router: Router,
}

#[derive(Clone)]
struct Daemon {
    broker: Arc<Broker>,
    operator: Arc<Mutex<Operator>>,
}

type Context = Extension<RequestContext>;

impl Door for Admin {
    fn manifest(&self) -> Arc<Manifest> {
        self.broker.manifest()
    }

    async fn answer(
        &self,
        mut request: hyper::Request<Incoming>,
        mut context: RequestContext,
        client: &Arc<Client>,
    ) -> Answer {
        if let Peer::Socket { uid, pid } = context.peer {
            context.peer = Peer::Admin { uid, pid };
        }
        request.extensions_mut().insert(context);
        request.extensions_mut().insert(client.clone());
        let guarded = ServiceBuilder::new()
            .layer(from_fn_with_state(self.broker.clone(), authenticate))
            .service(self.router.clone());
        let Ok(answer) = self
            .broker
            .schedule(OPERATORS_LANE, Box::pin(guarded.oneshot(request.map(Body::new))))
            .await;
        if self.broker.is_unlocked() {
            sys::wipe_stack()
        } else {
            sys::wipe_deep_stack()
        }
        http::close_after(answer)
    }
}

impl Admin {
    pub fn new(broker: Arc<Broker>, operator: Arc<Mutex<Operator>>) -> Arc<Self> {
        let router = Router::new()
            .route("/command", post(command))
            .route("/overview", get(overview))
            .route("/interventions", post(intervene))
            .route("/approvals", get(approvals))
            .route("/approvals/{id}", get(approval).post(decide))
            .route("/tools/{operation}", get(tools))
            .method_not_allowed_fallback(not_found)
            .fallback(not_found)
            .layer(DefaultBodyLimit::disable())
            .with_state(Daemon { broker: broker.clone(), operator });
        Arc::new(Self { broker, router })
    }
}

impl Daemon {
    /// In a cluster, it returns once a change holds on every host.
    fn carry_out(
        &self,
        order: impl FnOnce(&mut Operator) -> Result<Reply, OperatorError>,
    ) -> Answer {
        let mut operator = self.operator.lock();
        let (result, wait) = (order(&mut operator), operator.wait_for_others());
        drop(operator);
        wait();
        result.map_or_else(|error| failure(&error.to_string()), |reply| http::json(&reply))
    }
}

/// The outermost layer. It reads the body only once the token has passed.
async fn authenticate(
    State(broker): State<Arc<Broker>>,
    Extension(context): Context,
    Extension(client): Extension<Arc<Client>>,
    request: Request,
    next: Next,
) -> Handled {
    broker.authenticate_operator(http::bearer_token(request.headers()), &context)?;
    client.welcome();
    let (head, body) = request.into_parts();
    let body = http::read_body(body, LARGEST_ORDER, Duration::from_secs(10), None).await;
    let body = body.map_err(|refusal| broker.refuse_stranger(&context, refusal))?;
    let _serving = client.serve();
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

async fn command(State(daemon): State<Daemon>, Extension(context): Context, body: Bytes) -> Answer {
    blocking(move || {
        let Ok(order) = serde_json::from_slice::<Order>(&body) else {
            return failure(
                "the daemon does not know this command; restart it if it is an older version",
            );
        };
        daemon.carry_out(|operator| operator.execute(&order, &context))
    })
    .await
}

async fn intervene(daemon: State<Daemon>, context: Context, body: Bytes) -> Answer {
    let Ok(wanted) = serde_json::from_slice(&body) else { return not_found(daemon, context).await };
    blocking(move || daemon.carry_out(|operator| operator.intervene(wanted, &context))).await
}

async fn overview(State(daemon): State<Daemon>) -> Answer {
    blocking(move || http::json(&daemon.operator.lock().overview())).await
}

async fn approvals(State(daemon): State<Daemon>, Extension(context): Context) -> Handled {
    offload(usize::MAX).await;
    Ok(http::json(&daemon.broker.approval_requests(&context).await?))
}

async fn approval(State(daemon): State<Daemon>, Extension(context): Context, uri: Uri) -> Handled {
    let id = http::after_first_segment(&uri);
    Ok(http::json(&daemon.broker.approval_request(id, &context).await?))
}

async fn decide(daemon: State<Daemon>, context: Context, uri: Uri, body: Bytes) -> Handled {
    let Ok(decision) = serde_json::from_slice(&body) else {
        return Ok(not_found(daemon, context).await);
    };
    let id = http::after_first_segment(&uri);
    Ok(http::json(&daemon.broker.settle(id, decision, &context).await?))
}

async fn tools(State(daemon): State<Daemon>, Extension(context): Context, uri: Uri) -> Handled {
    Ok(http::json(&daemon.broker.tools(http::after_first_segment(&uri), &context).await?))
}

async fn not_found(State(daemon): State<Daemon>, Extension(context): Context) -> Answer {
    let refusal = Code::NotFound.because("this socket is for the CLI");
    http::refusal(daemon.broker.refuse_stranger(&context, refusal))
}

async fn blocking(work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    sys::spawn_wiped(work).await.unwrap_or_else(|| failure("the daemon failed; see its log"))
}

fn failure(message: &str) -> Answer {
    let mut answer = http::json(&json!({ "error": "command_failed", "message": message }));
    *answer.status_mut() = StatusCode::CONFLICT;
    answer
}
