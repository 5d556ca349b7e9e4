//! The manifest's `[[tests]]`. Each takes the steps that decide a real call: grant, route, draft,
//! rules and limits. They get the state that the test describes, in place of the daemon's.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use crate::gate::{self, AgentState};
use crate::identity::{Agent, Caller, Grant, Granted};
use crate::manifest::{Expect, Manifest, PolicyTest, Problem, Severity, TestCall};
use crate::model::{Refusal, RequestContext};
use crate::request::protocol::git::Push;
use crate::request::{Content, Destination, Draft, PassthroughRequest, Routes};

/// The failures of the tests that name no agent, and so need no vault.
pub fn failures(manifest: &Manifest) -> Vec<Problem> {
    let tests = manifest.policy.tests.iter().filter(|test| test.agent.is_none());
    tests.filter_map(|test| failure(test, None, manifest)).collect()
}

/// `grant` is that of the agent which the test names. With none, all is granted.
pub fn failure(test: &PolicyTest, grant: Option<&Grant>, manifest: &Manifest) -> Option<Problem> {
    let any = Agent::of_daemon();
    let agent = Arc::new(Agent {
        name: test.agent.clone().unwrap_or_else(|| "unnamed".parse().expect("this is a name")),
        allow: grant.unwrap_or(&any.allow).clone(),
        ..any
    });
    let context = RequestContext::local();
    let (verdict, why) = match decide(test, &Caller::standing_in(&agent, &context), manifest) {
        Ok(None) => (Expect::Allow, "no rule holds or denies it".to_owned()),
        Ok(Some(why)) => (Expect::Ask, why),
        Err(refusal) => (Expect::Deny, refusal.message.into_owned()),
    };
    let said = |verdict: &Expect| match verdict {
        Expect::Allow => "allowed",
        Expect::Ask => "held",
        Expect::Deny => "denied",
    };
    (!test.expect.contains(&verdict)).then(|| {
        let wanted = Vec::from_iter(test.expect.iter().map(said)).join(" or ");
        let message =
            format!("the test `{}` fails: the call is {}, not {wanted}", test.name, said(&verdict));
        test.at.problem(
            Severity::Unusable,
            message,
            format!("{why}; if you mean that, change the test"),
        )
    })
}

/// Why the call is held, if it is.
fn decide(
    test: &PolicyTest,
    caller: &Caller,
    manifest: &Manifest,
) -> Result<Option<String>, Refusal> {
    let draft = draft(&test.call, caller, manifest)?;
    let state =
        AgentState { tainted: test.tainted, room_to_write: usize::MAX, ..AgentState::default() };
    let asking = gate::judge(&draft, &state)?.into_result()?;
    gate::check_unspent(&draft)?;
    Ok(asking.first().map(|rule| {
        let causes = gate::taint::explain(&gate::taint::causes(&draft, &state), None);
        causes
            .filter(|_| manifest.policy.taint.has_rule(rule))
            .unwrap_or_else(|| format!("`{}` holds it", rule.scope.name))
    }))
}

fn draft<'a>(
    call: &TestCall,
    caller: &'a Caller,
    manifest: &'a Manifest,
) -> Result<Box<Draft<'a>>, Refusal> {
    match call {
        TestCall::Named { operation, params, refs } => {
            let granted = Granted::find(caller, manifest, operation.as_str())?;
            let arguments = Value::from(params.clone()).to_string();
            let mut draft = Draft::of_arguments(granted, arguments.as_bytes(), manifest)?;
            if !refs.is_empty() {
                draft.set_push(Push::of_refs(refs.iter().map(|(name, it)| (&**name, *it))));
            }
            Ok(draft)
        }
        TestCall::Request { service, method, target, headers, body } => {
            let body = Bytes::from(body.clone());
            let request = PassthroughRequest {
                method,
                destination: Destination::Service(service),
                path: target.path(),
                query: target.query().unwrap_or_default(),
                headers,
                content: if body.is_empty() { Content::None } else { Content::Whole(&body) },
                is_websocket: false,
            };
            Routes::find(caller, manifest, &request)?.draft(&request, manifest)
        }
    }
}
