//! Rules only narrow a grant. The strictest wins, and one that cannot be evaluated denies.

use std::sync::Arc;

use serde_json::json;

use super::{AgentState, AgentStates, Approval, Held, taint};
use crate::manifest::{Effect, Protocol, Risk, Rule, Verdict};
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
    /// What must be remembered as a tainted agent's, before the request leaves.
    pub(super) written: Vec<String>,
    agent_state: AgentState,
}

/// What the rules say of a request.
pub enum Finding<'a> {
    /// With the rules that ask for an approval, if any.
    Passes(Vec<&'a Rule>),
    /// With the reason, if it is the taint rule.
    Denied(&'a Rule, Option<String>),
    Unclear(&'a Rule),
}

impl<'a> Allowed<'a> {
    pub fn draft(&self) -> &Draft<'a> {
        &self.draft
    }

    /// What the rules were asked with. The agent may have read more since.
    pub fn agent_state(&self) -> &AgentState {
        &self.agent_state
    }
}

/// An approval answers the rules that it was asked for, and none that denies.
pub fn rule<'a>(
    draft: Box<Draft<'a>>,
    agent_states: &AgentStates,
    approval: Option<Approval>,
) -> Result<Ruling<'a>, Refusal> {
    // This can take long, so the agent's state is asked for only after it.
    super::outgoing::check(&draft)?;
    let agent_state = agent_states.of(draft.caller());
    let asking = Finding::of(&draft, &agent_state).into_result()?;
    let held = approval.as_ref().map(|approval| &**approval.held());
    match (first_unanswered(&asking, &draft, &agent_state, held), held) {
        (None, _) => Ok(Ruling::Allowed(Allowed {
            written: taint::remembered(&draft, &agent_state),
            agent_state,
            approval: held.map(|held| held.request.id),
            draft,
        })),
        (Some(_), None) => Ok(Ruling::Ask(draft, asking)),
        (Some(rule), Some(_)) => Err(Code::ApprovalDenied.by(
            &rule.scope.name,
            "holds this call for a reason that came up after it was asked for, so nothing was sent; ask again",
        )),
    }
}

/// What `refuse` and the rules say of a request.
pub fn judge<'a>(draft: &Draft<'a>, agent_state: &AgentState) -> Result<Finding<'a>, Refusal> {
    super::outgoing::check(draft).map(|()| Finding::of(draft, agent_state))
}

/// Whether what the agent has read could make a difference to the request, or its answer to that.
pub fn depends_on_agent(draft: &Draft) -> bool {
    let depends = |found: Match| {
        taint::effect(draft, found) != Effect::Read
            || found.operation.has_targets()
            || found.operation.labels.vouches.is_some()
            || found.rules().next().is_some()
    };
    draft.is_untrusted()
        || draft.is_private()
        || draft.graphql().is_some()
        || draft.matches().any(depends)
}

/// For a stream that is open, since the rules and its agent can change meanwhile.
pub fn check_again(
    draft: &Draft,
    agent_state: &AgentState,
    approved: Option<&Held>,
) -> Result<(), Refusal> {
    let asking = Finding::of(draft, agent_state).into_result()?;
    first_unanswered(&asking, draft, agent_state, approved).map_or(Ok(()), |rule| {
        Err(Code::DeniedByRule.by(&rule.scope.name, "now asks for an approval; connect again"))
    })
}

fn first_unanswered<'r>(
    asking: &[&'r Rule],
    draft: &Draft,
    agent_state: &AgentState,
    approved: Option<&Held>,
) -> Option<&'r Rule> {
    let is_answered = |rule| approved.is_some_and(|held| held.covers(rule, draft, agent_state));
    asking.iter().copied().find(|rule| !is_answered(rule))
}

/// Whether a body must be in hand before its request leaves: for `refuse`, for what a tainted agent
/// writes, to be shown for an approval, or because a rule could apply once the agent is tainted, as
/// by this very call.
///
/// Any other upload is cut off if a rule comes to apply while it is on its way.
pub fn needs_body(draft: &Draft, now: &AgentState) -> bool {
    // Its commands say all that it will do.
    if draft.push().is_some() {
        return !draft.refused_kinds().is_empty();
    }
    if taint::to_remember(draft, now).is_none() {
        return true;
    }
    let is_free = |found| matches!(found, Finding::Passes(asking) if asking.is_empty());
    let tainted =
        |flagged| AgentState { tainted: true, flagged, room_to_write: usize::MAX, ..now.clone() };
    let stays_free = || {
        [false, true].into_iter().all(|it| is_free(Finding::of_own_rules(draft, &tainted(it))))
            && (!draft.is_untrusted() || is_free(Finding::of(draft, &tainted(now.flagged))))
    };
    match Finding::of(draft, now) {
        passing @ Finding::Passes(_) => {
            !(draft.refused_kinds().is_empty() && is_free(passing) && stays_free())
        }
        _ => false,
    }
}

impl<'a> Finding<'a> {
    /// By the operator's rules, and then by the taint rule.
    pub fn of(draft: &Draft<'a>, agent_state: &AgentState) -> Self {
        let built_in = draft.manifest().policy.taint.rule.as_ref();
        let built_in = built_in.filter(|_| agent_state.tainted && !draft.caller().is_daemon());
        let (mut asking, rule) = match (Self::of_own_rules(draft, agent_state), built_in) {
            (Self::Passes(asking), Some(rule)) => (asking, rule),
            (found, _) => return found,
        };
        match (taint::causes(draft, agent_state), rule.verdict) {
            (causes, _) if causes.is_empty() => {}
            (_, Verdict::Ask) => asking.push(rule),
            (causes, Verdict::Deny) => {
                return Self::Denied(
                    rule,
                    taint::explain(&causes, agent_state.tainted_by.as_deref()),
                );
            }
        }
        Self::Passes(asking)
    }

    fn of_own_rules(draft: &Draft<'a>, agent_state: &AgentState) -> Self {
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
                    (Some(true), Verdict::Deny) => return Self::Denied(rule, None),
                    (None, _) => return Self::Unclear(rule),
                }
            }
        }
        Self::Passes(asking)
    }

    pub fn into_result(self) -> Result<Vec<&'a Rule>, Refusal> {
        match self {
            Self::Passes(asking) => Ok(asking),
            Self::Denied(rule, reason) => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                Err(Code::DeniedByRule.by(&rule.scope.name, &format!("denies this call{reason}")))
            }
            Self::Unclear(rule) => Err(Code::DeniedByRule.by(
                &rule.scope.name,
                "cannot be evaluated for these arguments, and so denies this call; is one missing, of another type, or a very long list?",
            )),
        }
    }
}

fn holds(rule: &Rule, draft: &Draft, found: Match, agent_state: &AgentState) -> Option<bool> {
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
    let is_known = || taint::is_known(draft, found, agent_state);
    when.evaluate_knowing(found.arguments(), variable, is_known)?.as_bool()
}

fn risk(draft: &Draft, found: Match) -> Option<f64> {
    let own = match &found.operation.guard.risk {
        Risk::Fixed(risk) => *risk,
        Risk::Computed(expression) => expression.evaluate(found.arguments(), |_| None)?.as_f64()?,
    };
    // A WebSocket begins as a GET, and then carries anything.
    Some(own.clamp(if draft.is_websocket() { Risk::OF_WRITE } else { 0.0 }, 10.0))
}
