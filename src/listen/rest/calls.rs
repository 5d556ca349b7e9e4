//! `POST /operations/NAME` and `POST /execute`.

use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::Asked;
use crate::broker::Refused;
use crate::listen::http::{self, Answer};
use crate::model::{Call, Code, Refusal, without_bom};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    operation: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl Asked<'_> {
    /// With no `name`, the body names the operation.
    pub(super) async fn call(
        &self,
        name: Option<&str>,
        head: &Parts,
        body: Incoming,
    ) -> Result<Answer, Refused> {
        let Self { broker, bearer, client } = *self;
        let refuse = |refusal| broker.refuse(bearer, name, refusal);
        let (body, _memory) = self.read(body, name, broker.manifest().listen.max_request).await?;
        let is_dry_run = is_dry_run(head.uri.query()).map_err(refuse)?;
        let idempotency_key = http::idempotency_key(&head.headers);
        let envelope;
        let call = match name {
            Some(operation) => Call { operation, arguments: &body, idempotency_key },
            None => {
                envelope = Envelope::parse(&body).map_err(refuse)?;
                let arguments = envelope.params.map_or("", RawValue::get).as_bytes();
                Call { operation: &envelope.operation, arguments, idempotency_key }
            }
        };
        if is_dry_run {
            let arguments = broker.dry_run(bearer, call)?;
            return Ok(http::json(&json!({
                "operation": call.operation, "dry_run": true, "verdict": "allow", "arguments": arguments,
            })));
        }
        let _serving = client.serve();
        let result = broker.call(bearer, call).await?;
        let is_replayed = result.is_replayed();
        let mut answer = http::json_bytes(result.into_json().into_bytes());
        if is_replayed {
            answer.headers_mut().insert("idempotent-replayed", HeaderValue::from_static("true"));
        }
        Ok(answer)
    }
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
