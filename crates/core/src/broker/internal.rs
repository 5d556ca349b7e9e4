//! The calls that the daemon makes of its own accord, through the same pipeline.

use serde_json::Value;

use super::{Broker, Failure, Unlocked};
use crate::custody::Filtered;
use crate::gate::Ruling;
use crate::identity::{Agent, Caller, Granted};
use crate::manifest::{Classifier, InternalCall, Manifest};
use crate::model::RequestContext;
use crate::request::Draft;

/// The outside classifier took the data for an injection.
const ACCUSED: &str = "classifier";
/// It gave no verdict, and data that nobody has judged is not taken for clean.
pub(super) const UNJUDGED: &str = "unclassified";

impl Broker {
    pub(super) async fn call_internally(
        &self,
        internal_call: &InternalCall,
        values: &[(&str, &str)],
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Filtered, Failure> {
        let (agent, context) = (Agent::of_daemon(), RequestContext::local());
        let caller = Caller::of_daemon(&agent, &context);
        let granted = Granted::find(&caller, manifest, internal_call.operation.as_str())?;
        let draft =
            Draft::new(granted, internal_call.arguments(values).to_string().as_bytes(), manifest)?;
        let Ruling::Allowed(allowed) = self.rule(draft, None, unlocked)? else {
            unreachable!("no rule applies to the daemon")
        };
        self.perform(allowed, manifest, unlocked).await
    }

    /// The sign that the classifier gives a text, if any. The future is boxed, since it is a
    /// call within a call.
    pub(super) fn classify<'a>(
        &'a self,
        classifier: &'a Classifier,
        text: String,
        manifest: &'a Manifest,
        unlocked: &'a Unlocked,
    ) -> futures_util::future::BoxFuture<'a, Option<&'static str>> {
        Box::pin(async move {
            if text.trim().is_empty() {
                return None;
            }
            let verdict = match self
                .call_internally(
                    &classifier.internal_call,
                    &[("{text}", text.trim())],
                    manifest,
                    unlocked,
                )
                .await
            {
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
