//! What an agent could still do if its model were talked into anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Arguments, Trial};
use crate::gate::{AgentState, Finding, Known, taint};
use crate::manifest::{Effect, Operation, Param, Protocol, Target};
use crate::model::{AgentName, OperationName};
use crate::request::Draft;
use crate::request::protocol::git::{Action, Push};

#[derive(Serialize, Deserialize)]
pub struct Exposure {
    pub agent: AgentName,
    pub kind: String,
    /// The rest of a sentence that begins with the agent's name, and that `operations` ends.
    pub message: String,
    pub operations: Vec<OperationName>,
    pub fix: String,
}

/// What a fooled agent can do with one operation, unasked.
struct Freedom<'a> {
    operation: &'a Operation,
    effect: Effect,
    /// Only towards targets that it knows.
    needs_known: bool,
}

pub(super) fn of(trial: &Trial, held: &[(&Operation, Arc<[Arguments]>)]) -> Vec<Exposure> {
    let find = |is_it: fn(&Operation) -> bool| held.iter().map(|it| it.0).find(|it| is_it(it));
    let (source, private) = (find(|it| it.guard.is_untrusted), find(|it| it.labels.is_private));
    let free = held.iter().filter_map(|(it, calls)| freedom(trial, it, calls, source.is_some()));
    let (free, agent) = (Vec::from_iter(free), trial.caller.agent());
    let writes = |it: &Freedom| it.effect != Effect::Read;
    let is_limited = |it: &Freedom| {
        it.operation.guard.limits.iter().any(|limit| limit.scope.has_agent(&agent.name))
    };

    let mut all = Vec::new();
    let mut add = |kind: &str, message: &str, fix: &str, applies: &dyn Fn(&Freedom) -> bool| {
        let names = free.iter().filter(|it| applies(it)).map(|it| it.operation.name.clone());
        let operations = Vec::from_iter(names);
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
        let (place, fix) = match trial.manifest.policy.taint.rule {
            Some(_) => (
                "to the place that you chose",
                "if outsiders can read that place, remove `contained`",
            ),
            None => ("anywhere", "remove verdict = \"allow\" from [taint]"),
        };
        add(
            "untrusted_then_write",
            &format!("{reading} write {place} with no approval"),
            &format!("{fix}, or add {tainted}"),
            &|it| writes(it) && !it.needs_known,
        );
        add(
            "untrusted_then_known",
            &format!("{reading} write anything to the targets that it knows"),
            &format!("vouch for fewer fields, or add {tainted}"),
            &|it| writes(it) && it.needs_known,
        );
        let (home, data) = match private {
            Some(private) => (private, format!("private data ({})", private.name)),
            None => (source, "any text".into()),
        };
        add(
            "untrusted_then_text",
            &format!("{reading} put {data} into a request to another service"),
            &format!(
                "if an outsider can see those requests, narrow their `params`, give them a `target` or add {tainted}"
            ),
            &|it @ Freedom { operation, .. }| {
                let is_open =
                    |param: &Param| param.is_free_text() && param.target != Some(Target::Value);
                !writes(it)
                    && operation.service.group != home.service.group
                    && (operation.passthrough.is_some() || operation.params.iter().any(is_open))
            },
        );
    } else if free.iter().any(writes) {
        add(
            "unmarked_read",
            "can write with no approval, and reads data that is not marked `untrusted`",
            "if outsiders write any of it, set untrusted = true",
            &|it| !writes(it) && it.operation.returns.has_data(),
        );
    }
    add(
        "free_destruction",
        "can destroy with no approval",
        "add a rule with verdict = \"ask\"",
        &|it| it.effect == Effect::Destroy,
    );
    add(
        "unlimited_write",
        "can write without limit or approval",
        "add a [[limits]] entry",
        &|it| writes(it) && !is_limited(it),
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

/// The worst of these calls that nothing holds. An attacker's text need not be flagged, and its
/// reader may have earned any trust.
fn freedom<'a>(
    trial: &Trial,
    operation: &'a Operation,
    calls: &[Arguments],
    tainted: bool,
) -> Option<Freedom<'a>> {
    let drafts = |call| {
        let pushes =
            [("refs/heads/agent/work", Action::Create), ("refs/heads/main", Action::Update)];
        let is_push = operation.protocol() == Some(Protocol::GitPush);
        pushes.into_iter().take(1 + usize::from(is_push)).filter_map(move |(name, action)| {
            let mut draft = trial.draft(operation, call).ok()?;
            is_push.then(|| draft.set_push(Push::of_refs([(name, action)])));
            Some(draft)
        })
    };
    let attempt = |draft: &Draft, trust, known: Known| {
        let needs_known = matches!(known, Known::Everything);
        let state = AgentState {
            tainted,
            trust,
            known,
            room_to_write: usize::MAX,
            ..AgentState::default()
        };
        let is_free =
            matches!(trial.rule(draft, &state), Ok(Finding::Passes(asking)) if asking.is_empty());
        let effect = draft.matches().next().map(|own| taint::effect(draft, own))?;
        is_free.then_some(Freedom { operation, effect, needs_known })
    };
    let attempts = |draft: Box<Draft>| {
        let with =
            |known: Known| [0.0, 1.0].into_iter().find_map(|it| attempt(&draft, it, known.clone()));
        with(Known::default()).or_else(|| with(Known::Everything))
    };
    let free = calls.iter().flat_map(drafts).filter_map(attempts);
    free.max_by_key(|it| (it.effect == Effect::Destroy, !it.needs_known))
}
