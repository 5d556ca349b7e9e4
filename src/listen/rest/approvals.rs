//! `GET /approvals/ID`, and the answer to any call by name.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION};
use hyper::http::request::Parts;
use serde_json::json;

use super::Asked;
use crate::broker::{Answered, Refused};
use crate::listen::http::{self, Answer};
use crate::listen::mcp;
use crate::model::Code;

const LONGEST_WAIT: u64 = 300;

impl Asked<'_> {
    pub(super) async fn approval(&self, id: &str, head: &Parts) -> Result<Answer, Refused> {
        let usual = if head.headers.contains_key(mcp::FOR_TOOL) {
            mcp::patience(self.broker).as_secs_f64()
        } else {
            0.0
        };
        let seconds = head
            .uri
            .query()
            .filter(|query| !query.is_empty())
            .map_or(Some(usual), |query| query.strip_prefix("wait=")?.parse().ok());
        let Some(patience) =
            seconds.and_then(|seconds: f64| Duration::try_from_secs_f64(seconds).ok())
        else {
            let refusal = Code::InvalidArguments.because("the only query is ?wait=SECONDS");
            return Err(self.broker.refuse(self.bearer, None, refusal));
        };
        let _serving = self.client.serve_until_hangup();
        self.broker
            .await_approval(self.bearer, id, patience.min(Duration::from_secs(LONGEST_WAIT)))
            .await
            .map(answer)
    }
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
