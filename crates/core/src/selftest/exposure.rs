//! What an agent could still do if its model were talked into anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Arguments, Trial};
use crate::gate::{AgentState, Finding};
use crate::manifest::{Effect, Operation};
use crate::model::{AgentName, OperationName};

#[derive(Serialize, Deserialize)]
pub struct Exposure {
    pub agent: AgentName,
    pub kind: String,
    /// The rest of a sentence that begins with the agent's name, and that `operations` ends.
    pub message: String,
    pub operations: Vec<OperationName>,
    pub fix: String,
}

pub(super) fn of(trial: &Trial, held: &[(&Operation, Arc<[Arguments]>)]) -> Vec<Exposure> {
    let source =
        held.iter().map(|(operation, _)| operation).find(|operation| operation.guard.is_untrusted);
    // An attacker's text need not be flagged, and its reader may have earned any trust.
    let is_free = |(operation, calls): &&(&Operation, Arc<[Arguments]>)| {
        let agent_states = [0.0, 1.0].map(|trust| AgentState {
            tainted: source.is_some(),
            trust,
            ..AgentState::default()
        });
        calls.iter().any(|call| {
            agent_states
                .iter()
                .any(|agent_state| matches!(trial.decide(operation, call, *agent_state), Ok(Finding::Passes(asking)) if asking.is_empty()))
        })
    };
    let free: Vec<&Operation> =
        held.iter().filter(is_free).map(|(operation, _)| *operation).collect();
    let agent = trial.caller.agent();
    let writes = |operation: &Operation| operation.effect != Effect::Read;
    let is_limited = |operation: &Operation| {
        operation.guard.limits.iter().any(|limit| limit.scope.has_agent(&agent.name))
    };

    let mut all = Vec::new();
    let mut add = |kind: &str, message: &str, fix: &str, applies: &dyn Fn(&Operation) -> bool| {
        let operations: Vec<_> = free
            .iter()
            .filter(|operation| applies(operation))
            .map(|operation| operation.name.clone())
            .collect();
        if !operations.is_empty() {
            all.push(Exposure {
                agent: agent.name.clone(),
                kind: kind.into(),
                message: message.into(),
                operations,
                fix: fix.into(),
            });
        }
    };
    let tainted = "a rule with when = \"agent.tainted\" and verdict = \"ask\"";
    if let Some(source) = source {
        let reading = format!("can read untrusted text ({}), and then", source.name);
        add(
            "untrusted_then_write",
            &format!("{reading} write with no approval"),
            &format!("add {tainted}"),
            &writes,
        );
        add(
            "untrusted_then_text",
            &format!("{reading} put any text into a request to another service"),
            &format!(
                "if an outsider can see those requests, narrow their `params` or add {tainted}"
            ),
            &|operation| {
                !writes(operation)
                    && operation.service.index != source.service.index
                    && (operation.passthrough.is_some()
                        || operation.params.iter().any(|param| param.is_free_text()))
            },
        );
    } else if free.iter().any(|operation| writes(operation)) {
        add(
            "unmarked_read",
            "can write with no approval, and reads data that is not marked `untrusted`",
            &format!("if outsiders write any of it, set untrusted = true and add {tainted}"),
            &|operation| !writes(operation) && operation.returns.has_data(),
        );
    }
    add(
        "free_destruction",
        "can destroy with no approval",
        "add a rule with verdict = \"ask\"",
        &|operation| operation.effect == Effect::Destroy,
    );
    add(
        "unlimited_write",
        "can write without limit or approval",
        "add a [[limits]] entry",
        &|operation| writes(operation) && !is_limited(operation),
    );
    if !agent.resolve.is_empty() {
        all.push(Exposure {
            agent: agent.name.clone(),
            kind: "raw_values".into(),
            message: "can ask for the raw values of secrets".into(),
            operations: Vec::new(),
            fix: "give this token to a trusted program, and never to a model".into(),
        });
    }
    all
}
