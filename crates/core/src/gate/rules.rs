//! Rules only narrow a grant. The strictest wins, and one that cannot be evaluated denies.

use std::sync::Arc;

use serde_json::json;

use super::{AgentState, AgentStates, Approval, Held};
use crate::manifest::{Protocol, Risk, Rule, Verdict};
use crate::model::{ApprovalId, Code, Refusal};
use crate::request::protocol::git::Push;
use crate::request::protocol::graphql::Graphql;
use crate::request::{Draft, Match};

pub enum Ruling<'a> {
    Allowed(Allowed<'a>),
    /// With the rules that ask, of which there is at least one.
    Ask(Box<Draft<'a>>, Vec<&'a Rule>),
}

/// A request that no rule stands against.
pub struct Allowed<'a> {
    pub(super) draft: Box<Draft<'a>>,
    pub(super) approval: Option<ApprovalId>,
}

/// What the rules say of a request.
pub enum Finding<'a> {
    /// With the rules that ask for an approval, if any.
    Passes(Vec<&'a Rule>),
    Denied(&'a Rule),
    Unclear(&'a Rule),
}

impl<'a> Allowed<'a> {
    pub fn draft(&self) -> &Draft<'a> {
        &self.draft
    }
}

/// An approval answers the rules that it was asked for, and none that denies.
pub fn rule<'a>(
    draft: Box<Draft<'a>>,
    agent_states: &AgentStates,
    approval: Option<Approval>,
) -> Result<Ruling<'a>, Refusal> {
    super::outgoing::check(&draft)?;
    let agent_state = agent_states.of(draft.caller());
    let asking = Finding::of(&draft, agent_state).into_result()?;
    let Some(Approval(held)) = approval else {
        return Ok(match asking[..] {
            [] => Ruling::Allowed(Allowed { draft, approval: None }),
            _ => Ruling::Ask(draft, asking),
        });
    };
    match asking.iter().find(|rule| !held.covers(rule, agent_state)) {
        None => Ok(Ruling::Allowed(Allowed { draft, approval: Some(held.request.id) })),
        Some(rule) => Err(Code::ApprovalDenied.by(
            &rule.scope.name,
            "holds this call for a reason that came up after it was asked for, so nothing was sent; ask again",
        )),
    }
}

/// For a stream that is open, since the rules and its agent can change meanwhile.
pub fn check_again(
    draft: &Draft,
    agent_state: AgentState,
    approved: Option<&Held>,
) -> Result<(), Refusal> {
    let is_new = |rule: &&Rule| approved.is_none_or(|held| !held.covers(rule, agent_state));
    Finding::of(draft, agent_state).into_result()?.into_iter().find(is_new).map_or(Ok(()), |rule| {
        Err(Code::DeniedByRule.by(&rule.scope.name, "now asks for an approval; connect again"))
    })
}

/// Whether a body must be in hand before its request leaves: for `refuse`, to be shown for an
/// approval, or because the agent could become tainted halfway, and write the rest of it then.
pub fn needs_body(draft: &Draft, agent_state: AgentState) -> bool {
    // Its commands say all that it will do.
    if draft.push().is_some() {
        return !draft.refused_kinds().is_empty();
    }
    let tainted = |flagged| AgentState { tainted: true, flagged, ..agent_state };
    let is_free = |agent_state| matches!(Finding::of(draft, agent_state), Finding::Passes(asking) if asking.is_empty());
    matches!(Finding::of(draft, agent_state), Finding::Passes(_))
        && !(draft.refused_kinds().is_empty()
            && [agent_state, tainted(false), tainted(true)].into_iter().all(is_free))
}

impl<'a> Finding<'a> {
    pub fn of(draft: &Draft<'a>, agent_state: AgentState) -> Self {
        let (caller, mut asking) = (draft.caller(), Vec::<&Rule>::new());
        let is_for_caller =
            |rule: &&Arc<Rule>| !caller.is_daemon() && rule.scope.has_agent(&caller.agent().name);
        for found in draft.matches() {
            for rule in found.rules().filter(is_for_caller).map(Arc::as_ref) {
                match (holds(rule, draft, found, agent_state), rule.verdict) {
                    (Some(false), _) => {}
                    (Some(true), Verdict::Ask)
                        if asking.iter().any(|earlier| std::ptr::eq(*earlier, rule)) => {}
                    (Some(true), Verdict::Ask) => asking.push(rule),
                    (Some(true), Verdict::Deny) => return Self::Denied(rule),
                    (None, _) => return Self::Unclear(rule),
                }
            }
        }
        Self::Passes(asking)
    }

    pub fn into_result(self) -> Result<Vec<&'a Rule>, Refusal> {
        match self {
            Self::Passes(asking) => Ok(asking),
            Self::Denied(rule) => Err(Code::DeniedByRule.by(&rule.scope.name, "denies this call")),
            Self::Unclear(rule) => Err(Code::DeniedByRule.by(
                &rule.scope.name,
                "cannot be evaluated for these arguments, and so denies this call; is one missing, of another type, or a very long list?",
            )),
        }
    }
}

fn holds(rule: &Rule, draft: &Draft, found: Match, agent_state: AgentState) -> Option<bool> {
    let Some(when) = &rule.when else { return Some(true) };
    let (caller, AgentState { tainted, flagged, trust, .. }) = (draft.caller(), agent_state);
    let variable = |name: &str| match name {
        "agent" => Some(
            json!({ "name": caller.agent().name, "depth": caller.depth(), "tainted": tainted, "flagged": flagged, "trust": trust }),
        ),
        "operation" => Some(found.operation.name.as_str().into()),
        // A request that falls under a push's route, and was not read as one, cannot be judged.
        "git" => match (draft.push(), found.operation.protocol()) {
            (None, Some(Protocol::GitPush)) => None,
            (push, _) => Some(json!(push.unwrap_or(&Push::default()))),
        },
        "graphql" => match (draft.graphql(), found.operation.protocol()) {
            (None, Some(Protocol::Graphql)) => None,
            (graphql, _) => Some(json!(graphql.unwrap_or(&Graphql::default()))),
        },
        _ => risk(draft, found)
            .map(|risk| if risk.fract() == 0.0 { (risk as i64).into() } else { risk.into() }),
    };
    when.evaluate(found.arguments(), variable)?.as_bool()
}

fn risk(draft: &Draft, found: Match) -> Option<f64> {
    let own = match &found.operation.guard.risk {
        Risk::Fixed(risk) => *risk,
        Risk::Computed(expression) => expression.evaluate(found.arguments(), |_| None)?.as_f64()?,
    };
    // A WebSocket begins as a GET, and then carries anything.
    Some(own.clamp(if draft.is_websocket() { Risk::OF_WRITE } else { 0.0 }, 10.0))
}
