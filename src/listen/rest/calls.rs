//! `POST /operations/NAME` and `POST /execute`.

use bytes::Bytes;
use hyper::Request;
use hyper::body::Body;
use hyper::http::request::Parts;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::broker::{DryRun, Refused};
use crate::listen::authenticated::Authenticated;
use crate::listen::http::{self, Answer, Handled};
use crate::listen::mcp;
use crate::model::{Call, Code, Refusal, json_object};
use crate::schedule::offload;

const ENVELOPE: &str =
    r#"the body must be {"operation":"NAME"}, with any arguments under "params""#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    operation: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

pub async fn by_name(
    agent: &Authenticated,
    request: Request<impl Body<Data = Bytes> + Unpin>,
) -> Result<Answer, Refused> {
    let (head, body) = request.into_parts();
    call(agent, Some(http::after_first_segment(&head.uri)), &head, body).await
}

pub async fn execute(agent: Authenticated, head: Parts, body: axum::body::Body) -> Handled {
    Ok(call(&agent, None, &head, body).await?)
}

/// With no `name`, the body names the operation.
async fn call(
    agent: &Authenticated,
    name: Option<&str>,
    head: &Parts,
    body: impl Body<Data = Bytes> + Unpin,
) -> Result<Answer, Refused> {
    let Authenticated { broker, bearer, client } = agent;
    let refuse = |refusal| broker.refuse(bearer, name, refusal);
    let (body, _memory) = agent.read(body, name, agent.max_request()).await?;
    let _serving = client.serve();
    let is_dry_run = is_dry_run(head.uri.query()).map_err(refuse)?;
    let idempotency_key = http::idempotency_key(&head.headers);
    let is_tool_call = head.headers.contains_key(mcp::FOR_TOOL);
    let envelope: Envelope;
    let call = match name {
        Some(operation) => Call { operation, arguments: &body, idempotency_key, is_tool_call },
        None => {
            offload(body.len()).await;
            envelope = json_object(&body, ENVELOPE).map_err(refuse)?;
            let arguments = envelope.params.map_or("", RawValue::get).as_bytes();
            Call { operation: &envelope.operation, arguments, idempotency_key, is_tool_call }
        }
    };
    if is_dry_run {
        let DryRun { arguments, asking } = Box::pin(broker.dry_run(bearer, call)).await?;
        let mut decided = json!({ "operation": call.operation, "dry_run": true, "verdict": "allow", "arguments": arguments });
        if let Some(rule) = asking {
            (decided["verdict"], decided["rule"]) = ("ask".into(), (*rule).into());
        }
        return Ok(http::json(&decided));
    }
    broker.call(bearer, call).await.map(super::approvals::answer)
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
