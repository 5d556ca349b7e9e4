//! The agents' REST door, on the Unix socket and the TCP port.

use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{Method, Request};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::clients::Client;
use super::http::{self, Answer};
use super::origin;
use super::server::Door;
use crate::broker::{Broker, Refused};
use crate::custody::Filtered;
use crate::identity::Bearer;
use crate::manifest::{Listen, Manifest, Operation};
use crate::model::{Call, Code, Refusal, SecretName, Visit, without_bom};

pub struct Rest {
    broker: Arc<Broker>,
}

impl Door for Rest {
    fn manifest(&self) -> Arc<Manifest> {
        self.broker.manifest()
    }

    async fn answer(&self, request: Request<Incoming>, visit: Visit, client: &Client) -> Answer {
        let answering = async {
            let bearer = origin::admit(&self.broker, &request, visit, client)?;
            self.route(request, &bearer, client).await
        };
        answering.await.unwrap_or_else(http::refusal)
    }
}

impl Rest {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker })
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        bearer: &Bearer,
        client: &Client,
    ) -> Result<Answer, Refused> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let refuse = |refusal| Err(self.broker.refuse(bearer, None, refusal));
        match (&head.method, path, path.strip_prefix("/operations/")) {
            (&Method::POST, _, name @ Some(_)) | (&Method::POST, "/execute", name) => {
                self.call(name, &head, body, bearer, client).await
            }
            (&Method::GET, _, Some(name)) => {
                Ok(http::json(&describe(&self.broker.operation(bearer, name)?)))
            }
            (&Method::GET, "/operations", _) => {
                let operations: Value =
                    self.broker.operations(bearer)?.iter().map(describe).collect();
                Ok(http::json(&json!({ "operations": operations })))
            }
            (&Method::GET, "/list", _) => {
                let secrets = self.broker.secrets(bearer)?.into_iter();
                let entries: Value =
                    secrets.map(|(name, to)| json!({ "name": name, "domains": to })).collect();
                Ok(http::json(&json!({ "entries": entries })))
            }
            (&Method::GET, "/status", _) => Ok(status(&self.broker)),
            // There is no dry run here, and asking for one must not store anything.
            (&Method::POST, "/secrets", _) if head.uri.query().is_some() => {
                refuse(Code::InvalidArguments.because("this route takes no query"))
            }
            (&Method::POST, "/secrets", _) => {
                let body = self
                    .read_body(body)
                    .await
                    .map_err(|refusal| self.broker.refuse(bearer, None, refusal))?;
                let _serving = client.serve();
                let answer = self
                    .broker
                    .deposit(bearer, &body)
                    .await
                    .map_or_else(http::refusal, |stored| http::json(&stored));
                Ok(http::close_after(answer))
            }
            (&Method::GET, "/metrics", _) => {
                let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                Ok(http::labelled(kind, self.broker.metrics(bearer)?.into_bytes()))
            }
            (_, "/resolve", _) => refuse(
                Code::RawResolveDisabled
                    .because("no secret's value is given out here; call an operation"),
            ),
            _ => refuse(Code::NotFound.because(
                "there is no such route; GET /operations lists your operations, and \
                 POST /operations/NAME calls one",
            )),
        }
    }

    async fn read_body(&self, body: Incoming) -> Result<bytes::Bytes, Refusal> {
        let Listen { max_request, client_timeout, .. } = self.manifest().listen;
        http::read_body(body, max_request, client_timeout).await
    }

    /// With no `name`, the body names the operation.
    async fn call(
        &self,
        name: Option<&str>,
        head: &Parts,
        body: Incoming,
        bearer: &Bearer,
        client: &Client,
    ) -> Result<Answer, Refused> {
        let refuse = |refusal| self.broker.refuse(bearer, name, refusal);
        // The pipeline checks the grant too. Asking first spares us a body that leads nowhere.
        if let Some(name) = name.filter(|_| !body.is_end_stream()) {
            self.broker.operation(bearer, name)?;
        }
        let body = self.read_body(body).await.map_err(refuse)?;
        let is_dry_run = is_dry_run(head.uri.query()).map_err(refuse)?;
        let envelope;
        let call = match name {
            Some(operation) => Call { operation, arguments: &body },
            None => {
                envelope = Envelope::parse(&body).map_err(refuse)?;
                let arguments = envelope.params.map_or("", RawValue::get).as_bytes();
                Call { operation: &envelope.operation, arguments }
            }
        };
        if is_dry_run {
            let arguments = self.broker.dry_run(bearer, call)?;
            return Ok(http::json(&json!({
                "operation": call.operation, "dry_run": true, "verdict": "allow", "arguments": arguments,
            })));
        }
        let _serving = client.serve();
        Ok(result(call.operation, &self.broker.call(bearer, call).await?))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    operation: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        let body = without_bom(body);
        let shape =
            "the body must be {\"operation\":\"NAME\"}, with any arguments under \"params\"";
        match serde_json::from_slice(body) {
            Ok(envelope) if body.trim_ascii_start().starts_with(b"{") => Ok(envelope),
            Err(error) => Err(Code::of_json(&error).because(shape)),
            Ok(_) => Err(Code::InvalidArguments.because(shape)),
        }
    }
}

/// Anything else is refused: a misspelt `dry_run` must not make a real call.
fn is_dry_run(query: Option<&str>) -> Result<bool, Refusal> {
    match query.unwrap_or_default().to_ascii_lowercase().as_str() {
        "" | "dry_run=false" => Ok(false),
        "dry_run=true" => Ok(true),
        _ => Err(Code::InvalidArguments.because(
            "the only query is ?dry_run=true; arguments go in the body, as a JSON object",
        )),
    }
}

pub fn status(broker: &Broker) -> Answer {
    http::json(
        &json!({ "status": "ok", "unlocked": broker.is_unlocked(), "version": crate::VERSION }),
    )
}

fn describe(operation: &Arc<Operation>) -> Value {
    json!({
        "name": operation.name,
        "description": operation.description,
        "input_schema": operation.input_schema(),
    })
}

/// `data` is JSON already, so it is put in as it stands.
fn result(operation: &str, filtered: &Filtered) -> Answer {
    #[derive(serde::Serialize)]
    struct Summary<'a> {
        operation: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<u16>,
        ok: bool,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        captured: &'a [SecretName],
    }

    let mut body = Vec::with_capacity(128 + filtered.data().map_or(0, <[u8]>::len));
    let summary = Summary {
        operation,
        status: filtered.status(),
        ok: filtered.ok(),
        captured: filtered.captured(),
    };
    serde_json::to_writer(&mut body, &summary).expect("the summary is plain data");
    if let Some(data) = filtered.data() {
        body.pop();
        [b",\"data\":", data, b"}"].iter().for_each(|part| body.extend_from_slice(part));
    }
    http::json_bytes(body)
}
