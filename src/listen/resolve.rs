//! The door for trusted backends that need a raw value: `POST /resolve`, on listeners of its own.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, HeaderValue};
use hyper::{Method, Request, StatusCode};
use serde::Deserialize;

use super::clients::Client;
use super::http::{self, Answer};
use super::server::Door;
use super::{described, origin};
use crate::broker::{Broker, Refused};
use crate::manifest::{Endpoint, Manifest};
use crate::model::{Code, Host, Refusal, RequestContext, json_object};

pub struct Resolver {
    broker: Arc<Broker>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    placeholder: String,
    #[serde(default)]
    origin: String,
}

impl Door for Resolver {
    fn manifest(&self) -> Arc<Manifest> {
        self.broker.manifest()
    }

    fn has_tls(&self) -> bool {
        false
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        context: RequestContext,
        client: &Arc<Client>,
    ) -> Answer {
        let mut answer = self.resolve(request, context, client).await.unwrap_or_else(|refused| {
            // Here a mismatch is the caller's doing, and not the operator's.
            let is_mismatch = refused.refusal().code == Code::DomainMismatch;
            let mut answer = http::refusal(refused);
            if is_mismatch {
                *answer.status_mut() = StatusCode::FORBIDDEN;
            }
            answer
        });
        answer.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        http::close_after(answer)
    }
}

impl Resolver {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker })
    }

    async fn resolve(
        &self,
        request: Request<Incoming>,
        context: RequestContext,
        client: &Client,
    ) -> Result<Answer, Refused> {
        let token = || [http::bearer_token(request.headers()).to_vec()];
        OptionFuture::from(self.broker.confirmation(token, context)).await;
        let bearer = origin::admit(
            &self.broker,
            &request,
            http::bearer_token(request.headers()),
            context,
            client,
        )?;
        let refuse = |refusal| self.broker.refuse(&bearer, None, refusal);
        let needs_origin = match (request.method(), request.uri().path()) {
            (&Method::POST, "/resolve") => true,
            (&Method::POST, "/environment") => false,
            (&Method::GET, "/status") => return Ok(described::status(&self.broker, &bearer)),
            _ => return Err(refuse(Code::NotFound.because("this listener serves POST /resolve"))),
        };
        if request.uri().query().is_some() {
            return Err(refuse(Code::InvalidArguments.because("this route takes no query")));
        }
        let patience = self.manifest().listen.client_timeout;
        let body =
            http::read_body(request.into_body(), 16 << 10, patience, None).await.map_err(refuse)?;
        let (placeholder, origin) = parse(&body, needs_origin).map_err(refuse)?;
        let value = self.broker.resolve(&bearer, &placeholder, origin.as_ref())?;
        Ok(http::json(&std::collections::BTreeMap::from([("value", value)])))
    }
}

fn parse(body: &[u8], needs_origin: bool) -> Result<(String, Option<Host>), Refusal> {
    let Question { placeholder, origin } =
        json_object(body, "send an object with the strings `placeholder` and `origin`")?;
    if origin.is_empty() && !needs_origin {
        return Ok((placeholder, None));
    }
    let url = origin.trim().split(['?', '#']).next().unwrap_or_default();
    // Only the host counts, so any scheme will do, such as a database's.
    let is_scheme =
        |(scheme, _): &(&str, &str)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    let url = url
        .split_once("://")
        .filter(is_scheme)
        .map(|(_, rest)| format!("https://{rest}"))
        .unwrap_or_default();
    match Endpoint::parse(&url) {
        Ok((endpoint, _)) => Ok((placeholder, Some(endpoint.host))),
        Err(_) => Err(Code::InvalidArguments
            .because("`origin` must be a URL such as https://api.example.com, with no user name")),
    }
}
