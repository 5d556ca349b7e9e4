//! `GET /approvals/ID`, and the answer to any call by name.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION};
use hyper::http::request::Parts;
use serde_json::json;

use crate::broker::Answered;
use crate::listen::authenticated::Authenticated;
use crate::listen::http::{self, Answer, Handled};
use crate::listen::mcp;
use crate::model::Code;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub async fn result(agent: Authenticated, head: Parts) -> Handled {
    let is_for_tool = head.headers.contains_key(mcp::FOR_TOOL);
    let usual = if is_for_tool { mcp::patience(&agent.broker).as_secs_f64() } else { 0.0 };
    let query = head.uri.query().filter(|query| !query.is_empty());
    let seconds = query.map_or(Some(usual), |query| query.strip_prefix("wait=")?.parse().ok());
    let patience = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let unknown =
        || agent.refuse(Code::InvalidArguments.because("the only query is ?wait=SECONDS"));
    let patience = patience.ok_or_else(unknown)?.min(LONGEST_WAIT);
    let (id, _serving) = (http::after_first_segment(&head.uri), agent.client.serve_until_hangup());
    Ok(answer(agent.broker.await_approval(&agent.bearer, id, patience).await?))
}

pub fn answer(answered: Answered) -> Answer {
    match answered {
        Answered::Done(result) => {
            let is_replayed = result.is_replayed();
            let mut answer = http::json_bytes(result.into_json().into_bytes());
            if is_replayed {
                answer
                    .headers_mut()
                    .insert("idempotent-replayed", HeaderValue::from_static("true"));
            }
            answer
        }
        Answered::Held(pending) => {
            let (place, mut body) = (format!("/approvals/{}", pending.approval), json!(pending));
            body["message"] = format!("a person must approve this call; do not repeat it, and GET {place}?wait=60 for its result").into();
            let mut answer = http::json(&body);
            *answer.status_mut() = StatusCode::ACCEPTED;
            answer.headers_mut().insert(LOCATION, place.parse().expect("an id is ASCII"));
            answer
        }
    }
}
