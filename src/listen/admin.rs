//! The operator's door: commands, approvals and the console's overview, on a socket of its own.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use parking_lot::Mutex;
use serde_json::json;

use super::clients::Client;
use super::http::{self, Answer};
use super::server::Door;
use crate::broker::{Broker, Refused};
use crate::manifest::Manifest;
use crate::model::{Code, Peer, RequestContext};
use crate::operator::{Operator, Order};
use crate::sys;

const LARGEST_ORDER: usize = 64 << 20;

pub struct Admin {
    broker: Arc<Broker>,
    operator: Arc<Mutex<Operator>>,
}

impl Door for Admin {
    fn manifest(&self) -> Arc<Manifest> {
        self.broker.manifest()
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        context: RequestContext,
        client: &Arc<Client>,
    ) -> Answer {
        let context = match context.peer {
            Peer::Socket { uid, pid } => {
                RequestContext { peer: Peer::Admin { uid, pid }, ..context }
            }
            _ => context,
        };
        let answer = self.obey(request, context, client).await.unwrap_or_else(http::refusal);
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
        Arc::new(Self { broker, operator })
    }

    async fn obey(
        &self,
        request: Request<Incoming>,
        context: RequestContext,
        client: &Arc<Client>,
    ) -> Result<Answer, Refused> {
        self.broker.authenticate_operator(http::bearer_token(request.headers()), &context)?;
        client.welcome();
        let refuse = |refusal| self.broker.refuse_stranger(&context, refusal);
        let (head, body) = request.into_parts();
        let body = http::read_body(body, LARGEST_ORDER, Duration::from_secs(10), None)
            .await
            .map_err(refuse)?;

        let _serving = client.serve();
        let (operator, path) = (self.operator.clone(), head.uri.path());
        let answer = match (&head.method, path, path.strip_prefix("/approvals/")) {
            (&Method::POST, "/command", _) => {
                sys::spawn_wiped(move || execute(&operator, &body, &context)).await
            }
            (&Method::GET, "/overview", _) => {
                sys::spawn_wiped(move || http::json(&operator.lock().overview())).await
            }
            (&Method::GET, "/approvals", _) => {
                Some(http::json(&self.broker.approval_requests(&context)?))
            }
            (&Method::GET, ..) if let Some(operation) = path.strip_prefix("/tools/") => {
                Some(http::json(&self.broker.tools(operation, &context).await?))
            }
            (&Method::POST, _, Some(id)) if let Ok(decision) = serde_json::from_slice(&body) => {
                Some(http::json(&self.broker.settle(id, decision, &context).await?))
            }
            _ => return Err(refuse(Code::NotFound.because("this socket is for the CLI"))),
        };
        Ok(answer.unwrap_or_else(|| failure("the daemon failed; see its log")))
    }
}

fn execute(operator: &Mutex<Operator>, body: &[u8], context: &RequestContext) -> Answer {
    let Ok(order) = serde_json::from_slice::<Order>(body) else {
        return failure(
            "the daemon does not know this command; restart it if it is an older version",
        );
    };
    match operator.lock().execute(&order, context) {
        Ok(reply) => http::json(&reply),
        Err(error) => failure(&error.to_string()),
    }
}

fn failure(message: &str) -> Answer {
    let mut answer = http::json(&json!({ "error": "command_failed", "message": message }));
    *answer.status_mut() = StatusCode::CONFLICT;
    answer
}
