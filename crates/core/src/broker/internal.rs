//! The calls that the daemon makes of its own accord, through the same pipeline.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Broker;
use super::pipeline::{Admitted, Input};
use super::recorder::Failure;
use super::state::State;
use crate::custody::Filtered;
use crate::identity::{Agent, Caller};
use crate::manifest::InternalCall;
use crate::model::{Refusal, RequestContext};
use crate::schedule::offload;

/// The outside classifier took the data for an injection.
const ACCUSED: &str = "classifier";
/// It gave no verdict, and data that nobody has judged is not taken for clean.
pub(super) const UNJUDGED: &str = "unclassified";

impl Broker {
    pub(super) async fn call_internally(
        &self,
        state: &State,
        call: &InternalCall,
        values: &[(&str, &str)],
    ) -> Result<Filtered, Failure> {
        let unlocked = state.unlocked.as_ref().ok_or_else(Refusal::locked)?;
        let (agent, context) = (Arc::new(Agent::of_daemon()), RequestContext::local());
        let caller = Caller::of_daemon(&agent, &context);
        let admitted = Admitted { broker: self, state, unlocked, caller, bearer: None };
        let arguments = call.arguments(values).to_string();
        admitted.call_now(Input::Named(call.operation.as_str(), arguments.as_bytes()), None).await
    }

    /// The same as [`Self::classify`] for a result's data.
    pub(super) async fn classify_data(&self, state: &State, data: &str) -> Option<&'static str> {
        offload(data.len()).await;
        self.classify(state, prose(data)).await
    }

    /// The sign that the classifier gives a text, if any. The future is boxed, since it is a
    /// call within a call.
    pub(super) fn classify<'a>(
        &'a self,
        state: &'a State,
        text: String,
    ) -> BoxFuture<'a, Option<&'static str>> {
        Box::pin(async move {
            let classifier = state.manifest.policy.classifier.as_ref()?;
            let values = [("{text}", Some(text.trim()).filter(|text| !text.is_empty())?)];
            let verdict =
                match self.call_internally(state, &classifier.internal_call, &values).await {
                    Ok(answer) if answer.ok() => (answer.data())
                        .and_then(|data| classifier.accuses(&serde_json::from_str(data).ok()?))
                        .ok_or("`when` cannot be evaluated for its answer".into()),
                    Ok(_) => Err("its API turned the call down".into()),
                    Err(failure) => Err(failure.refusal().message.clone()),
                };
            verdict.map_or_else(
                |why| {
                    tracing::warn!("the classifier gave no verdict: {why}");
                    Some(UNJUDGED)
                },
                |accuses| accuses.then_some(ACCUSED),
            )
        })
    }
}

/// What there is to read in a text. Of JSON, that is its strings, one to a line.
pub(super) fn prose(data: &str) -> String {
    let Ok(value) = serde_json::from_str(data) else { return data.to_owned() };
    let mut text = String::new();
    add_strings(&value, &mut text);
    text
}

/// A key with a space in it is more than a name.
fn add_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(line) => text.extend([line, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| add_strings(item, text)),
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            text.extend([key, "\n"].into_iter().filter(|_| key.contains(' ')));
            add_strings(member, text);
        }),
        _ => {}
    }
}
