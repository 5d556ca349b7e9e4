//! The agents' routes, on the Unix socket and the TCP port.

mod approvals;
mod built_in;
mod calls;
mod openapi;
mod tokens;

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{Method, Request};
use serde_json::{Value, json};

use super::clients::Client;
use super::http::{self, Answer};
use super::server::Door;
use super::{Described, mcp, origin, proxy};
use crate::broker::{Broker, Refused};
use crate::gate::{MemoryPermit, QuotaPermit};
use crate::identity::Bearer;
use crate::manifest::Manifest;
use crate::model::{BuiltIn, Code, RequestContext};

/// On `/status`. It differs whenever the caller's operations may have changed.
pub const EDITION: &str = "enigmagent-edition";

pub struct Rest {
    broker: Arc<Broker>,
}

/// One request that has shown a good token.
#[derive(Clone, Copy)]
pub(super) struct Asked<'a> {
    pub broker: &'a Arc<Broker>,
    pub bearer: &'a Bearer,
    pub client: &'a Arc<Client>,
}

impl Door for Rest {
    fn manifest(&self) -> Arc<Manifest> {
        self.broker.manifest()
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        context: RequestContext,
        client: &Arc<Client>,
    ) -> Answer {
        let broker = &self.broker;
        if request.uri().path().starts_with("/proxy/") {
            return Box::pin(proxy::answer(broker, request, context, client)).await;
        }
        let answering = async {
            let token = http::bearer_token(request.headers());
            let bearer = &origin::admit(broker, &request, token, context, client)?;
            let may_act = request.method() == Method::POST;
            let answer = Asked { broker, bearer, client }.route(request).await?;
            match answer.body().size_hint().lower() as usize {
                ..=MemoryPermit::FREE => Ok(answer),
                bytes => Ok(http::holding(answer, broker.let_answer(bearer, bytes, may_act)?)),
            }
        };
        answering.await.unwrap_or_else(http::refusal)
    }
}

impl Rest {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker })
    }
}

impl Asked<'_> {
    async fn route(&self, request: Request<Incoming>) -> Result<Answer, Refused> {
        let (Self { broker, bearer, .. }, (head, body)) = (*self, request.into_parts());
        let path = &head.uri.path().get(1..).unwrap_or_default();
        let (first, rest) =
            path.split_once('/').map_or((*path, None), |(first, rest)| (first, Some(rest)));
        let refuse = |refusal| Err(broker.refuse(bearer, None, refusal));
        match (&head.method, first, rest) {
            (&Method::POST, "operations", name @ Some(_))
            | (&Method::POST, "execute", name @ None) => self.call(name, &head, body).await,
            (_, "mcp", None) => Box::pin(mcp::answer(self, head, body)).await,
            (&Method::GET, "describe", Some(name)) if let Some(which) = BuiltIn::named(name) => {
                broker
                    .check_grant(bearer, which)
                    .map(|()| http::json(&Described::of_built_in(which)))
            }
            (_, "operations", Some(_)) => refuse(
                Code::MethodNotAllowed
                    .because("an operation is called with POST, whatever its API's method is"),
            ),
            (&Method::GET, "describe", Some(name)) => {
                Ok(http::json(&Described::of(&*broker.operation(bearer, name)?)))
            }
            (&Method::GET, "operations", None) => {
                #[derive(serde::Serialize)]
                struct Listing {
                    operations: Vec<Described>,
                }
                Ok(http::json(&Listing { operations: Described::all(broker, bearer)? }))
            }
            (&Method::GET, "openapi.json", None) => {
                Ok(http::json(&openapi::document(&broker.operations(bearer)?)))
            }
            (&Method::GET, "proxy", None) => {
                Ok(http::json(&json!({ "services": broker.sdks(bearer)? })))
            }
            (&Method::GET, "approvals", Some(id)) => Box::pin(self.approval(id, &head)).await,
            (&Method::GET, "list", None) => Ok(http::json(&entries(broker, bearer)?)),
            (&Method::GET, "status", None) => Ok(status(broker, bearer)),
            // There is no dry run here, and asking for one must not change anything.
            (&Method::POST | &Method::DELETE, ..) | (_, "tokens", _)
                if head.uri.query().is_some() =>
            {
                refuse(Code::InvalidArguments.because("this route takes no query"))
            }
            (&Method::POST, "secrets", None) => {
                let (body, _memory) =
                    self.read(body, None, broker.manifest().listen.max_request).await?;
                let _serving = self.client.serve();
                let stored = Box::pin(broker.deposit(bearer, &body)).await;
                Ok(http::close_after(
                    stored.map_or_else(http::refusal, |stored| http::json(&stored)),
                ))
            }
            (&Method::POST, ..) if let Some(which) = built_in::at(first, rest) => {
                Box::pin(self.built_in(which, body)).await
            }
            (&Method::POST, "tokens", None) => Box::pin(self.delegate(body)).await,
            (&Method::DELETE, "tokens", Some(id)) => Box::pin(self.revoke(id)).await,
            (&Method::GET, "tokens", Some(rest)) if rest.ends_with("/tether") => {
                self.tether(rest.trim_end_matches("/tether"))
            }
            (&Method::POST, "confine", None) => Ok(self.confine()),
            (&Method::GET, "metrics", None) => {
                let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                Ok(http::labelled(kind, broker.metrics(bearer)?.into_bytes()))
            }
            (_, "resolve", None) => refuse(
                Code::RawResolveDisabled
                    .because("no secret's value is given out here; call an operation"),
            ),
            _ => refuse(Code::NotFound.because(
                "there is no such route; GET /operations lists your operations, and \
                 POST /operations/NAME calls one",
            )),
        }
    }

    /// The body, and its share of the memory that all bodies may take.
    pub async fn read(
        &self,
        body: Incoming,
        operation: Option<&str>,
        limit: usize,
    ) -> Result<(Bytes, Option<QuotaPermit>), Refused> {
        if body.is_end_stream() {
            return Ok((Bytes::new(), None));
        }
        let mut memory = self.broker.let_buffer(self.bearer, operation)?;
        let patience = self.broker.manifest().listen.client_timeout;
        match http::read_body(body, limit, patience, Some(&mut memory)).await {
            Ok(bytes) => {
                self.client.set_unread(false);
                Ok((bytes, Some(memory)))
            }
            Err(refusal) => Err(self.broker.refuse(self.bearer, operation, refusal)),
        }
    }
}

pub fn status(broker: &Broker, bearer: &Bearer) -> Answer {
    let mut answer = http::json(
        &json!({ "status": "ok", "unlocked": broker.is_unlocked(), "version": crate::VERSION }),
    );
    answer.headers_mut().insert(EDITION, broker.edition(bearer).into());
    answer
}

pub fn entries(broker: &Broker, bearer: &Bearer) -> Result<Value, Refused> {
    let secrets = broker.secrets(bearer)?.into_iter();
    let entries: Value = secrets.map(|(name, to)| json!({ "name": name, "domains": to })).collect();
    Ok(json!({ "entries": entries }))
}
