//! The built-in rule for an agent that has read untrusted text. It asks where a call goes, and who
//! said so, and never what the text says.

mod echo;
mod links;
mod phrases;
mod vouching;

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use phrases::phrases;
pub use vouching::Vouching;

use super::agent_states::{ANY_GROUP, AgentState};
use crate::manifest::{Effect, IsKnown, Target};
use crate::request::protocol::git::Push;
use crate::request::{Aim, Draft, Match, scalars};

/// So many of a held call's unknown targets are shown, and can be remembered.
const MOST_SHOWN: usize = 20;

/// Why the rule holds for a call.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Destroys,
    NoTarget,
    UndeclaredFields,
    /// With the name of the first.
    UnknownTarget(String),
    /// With the group of services that it came from.
    PrivateData(Arc<str>),
    TooManyValues,
    UnreadableBody,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct UnknownTarget {
    pub name: String,
    pub value: String,
    pub is_link: bool,
}

/// None, if the agent is clean or the call is safe all the same.
pub fn causes(draft: &Draft, state: &AgentState) -> Vec<Cause> {
    let mut all = Vec::new();
    if !state.tainted {
        return all;
    }
    let mut add = |cause| all.extend((!all.contains(&cause)).then_some(cause));
    for (found, position) in draft.closest_matches().zip(0..) {
        match effect(draft, found) {
            Effect::Destroy => add(Cause::Destroys),
            Effect::Write if is_contained(draft, found) => {}
            // Another operation's parameters were not made to cover this request.
            Effect::Write if position > 0 => add(Cause::UndeclaredFields),
            Effect::Write if found.operation.labels.is_contained => add(Cause::UndeclaredFields),
            Effect::Write if !has_target(draft, found) => add(Cause::NoTarget),
            Effect::Write if draft.has_undeclared_fields() => add(Cause::UndeclaredFields),
            Effect::Write | Effect::Read => {}
        }
    }
    if let Some(first) = unknown_targets(draft, state, 1).pop() {
        add(Cause::UnknownTarget(first.name));
    }
    if writes(draft) {
        let others = state.private.iter().filter(|it| **it != draft.operation().service.group);
        others.for_each(|group| add(Cause::PrivateData(group.clone())));
    }
    match to_remember(draft, state) {
        Some(values) if values.len() > state.room_to_write => add(Cause::TooManyValues),
        Some(_) => {}
        None => add(Cause::UnreadableBody),
    }
    all
}

/// For the operator to see, whether or not the agent is tainted.
pub fn shown_targets(draft: &Draft, state: &AgentState) -> Vec<UnknownTarget> {
    unknown_targets(draft, state, MOST_SHOWN)
}

/// What a tainted agent's write could plant in a vouched field, folded. `None` if that takes a body
/// which has yet to arrive, or cannot be read.
pub fn to_remember(draft: &Draft, state: &AgentState) -> Option<Vec<String>> {
    if !could_plant(draft, state) {
        return Some(Vec::new());
    }
    draft.values_with_undeclared().map(|values| new_pieces(&values, draft, state))
}

/// The same for a call that goes ahead, as an approved one does even if its body cannot be read.
pub fn remembered(draft: &Draft, state: &AgentState) -> Vec<String> {
    to_remember(draft, state).unwrap_or_else(|| new_pieces(&draft.values(), draft, state))
}

fn could_plant(draft: &Draft, state: &AgentState) -> bool {
    let (taint, group) = (&draft.manifest().policy.taint, &draft.operation().service.group);
    state.tainted && taint.vouching_groups.contains(group) && writes(draft)
}

fn new_pieces(values: &[Cow<str>], draft: &Draft, state: &AgentState) -> Vec<String> {
    let listed = &draft.manifest().policy.taint.known;
    let pieces = values.iter().flat_map(|text| echo::pieces(text));
    let new = pieces.filter(|piece| !listed.contains(&**piece) && !state.known.has(piece));
    new.map(|piece| echo::fold(&piece)).take(state.room_to_write.saturating_add(1)).collect()
}

/// For a rule's `known`, which counts the choices and defaults among this call's arguments too.
pub fn is_known(draft: &Draft, found: Match, state: &AgentState) -> IsKnown {
    let own = found.params().filter(|(param, value)| param.is_operators(value));
    let own = Vec::from_iter(own.flat_map(|(_, value)| scalars(value)).map(String::from));
    let (listed, known) = (draft.manifest().policy.taint.known.clone(), state.known.clone());
    Arc::new(move |value| {
        own.iter().any(|it| it == value)
            || spellings(value).any(|it| listed.contains(it) || known.has(it))
    })
}

/// What the call does, which for a push depends on its refs.
pub fn effect(draft: &Draft, found: Match) -> Effect {
    match (found.operation.effect, draft.push()) {
        (_, Some(Push { refs, .. })) if refs.is_empty() => Effect::Read,
        (_, Some(push)) if push.deletes_foreign() => Effect::Destroy,
        (Effect::Destroy, Some(push)) if !push.destroys() => Effect::Write,
        (Effect::Read, _) if draft.is_websocket() => Effect::Write,
        (stated, _) => stated,
    }
}

fn writes(draft: &Draft) -> bool {
    draft.closest_matches().any(|found| effect(draft, found) != Effect::Read)
}

/// Beside a declared target, an undeclared field could be a second one.
fn is_contained(draft: &Draft, Match { operation, .. }: Match) -> bool {
    operation.labels.is_contained && !(operation.has_targets() && draft.has_undeclared_fields())
}

fn has_target(draft: &Draft, found: Match) -> bool {
    found.aims().into_iter().chain(draft.node_ids()).any(|aim| aim.target == Target::Value)
}

fn unknown_targets(draft: &Draft, state: &AgentState, most: usize) -> Vec<UnknownTarget> {
    let (listed, known) = (&draft.manifest().policy.taint.known, &state.known);
    let is_unknown =
        |value: &&str| !spellings(value).any(|it| listed.contains(it) || known.has(it));
    let (aims, mut all) = (draft.closest_matches().flat_map(Match::aims), Vec::new());
    for Aim { name, target, text, .. } in aims.chain(draft.node_ids()).filter(|it| !it.is_operators)
    {
        let is_link = target == Target::Links;
        let whole = (!is_link).then_some(&*text);
        let inside = is_link.then(|| links::find(&text)).into_iter().flatten();
        for value in whole.into_iter().chain(inside).filter(is_unknown) {
            let new = UnknownTarget { name: name.to_owned(), value: value.to_owned(), is_link };
            all.extend((!all.contains(&new)).then_some(new));
            if all.len() == most {
                return all;
            }
        }
    }
    all
}

/// A value, and for a URL what people write for the same: no scheme, and no slash after the host.
/// A bare name such as `deploy.sh` may have meant a file, and so stands for no URL.
fn spellings(value: &str) -> impl Iterator<Item = &str> {
    let rest = ["https://", "http://"].iter().find_map(|scheme| value.strip_prefix(scheme));
    let rest = rest.filter(|rest| {
        let host = rest.split('/').next().unwrap_or_default();
        host.contains('.') && !host.contains('@')
    });
    let host = rest.and_then(|rest| rest.strip_suffix('/')).filter(|host| !host.contains('/'));
    let is_url = |bare: &&str| bare.contains('/') || bare.starts_with("www.");
    let short = [rest.filter(is_url), host.filter(is_url), host.and(value.strip_suffix('/'))];
    std::iter::once(value).chain(short.into_iter().flatten())
}

impl Cause {
    /// An approver has seen all of a call's targets, whichever of them is the first unknown one.
    pub(super) fn is_among(&self, shown: &[Self]) -> bool {
        let is_target = |cause: &Self| matches!(cause, Self::UnknownTarget(_));
        shown.iter().any(|it| it == self || is_target(it) && is_target(self))
    }

    /// A clause with none of the agent's values.
    pub fn describe(&self) -> String {
        match self {
            Self::Destroys => "the call may overwrite or remove something".into(),
            Self::NoTarget => "the call writes, and nothing says where that goes".into(),
            Self::UndeclaredFields => "the call writes, with fields that are not declared".into(),
            Self::UnknownTarget(name) => {
                format!("`{name}` has a value that no trusted source gave")
            }
            Self::PrivateData(group) if **group == *ANY_GROUP => {
                "the call writes, and the record of what the agent has read was lost".into()
            }
            Self::PrivateData(group) => {
                format!(
                    "the call writes to another service than {group}, whose private data the agent has read"
                )
            }
            Self::TooManyValues => {
                "the agent has written more values than can be kept track of".into()
            }
            Self::UnreadableBody => "the call writes, with a body that cannot be read".into(),
        }
    }
}

/// One sentence for the agent and the log, if there is any cause.
pub fn explain(causes: &[Cause], tainted_by: Option<&str>) -> Option<String> {
    let source = tainted_by.map(|name| format!(" from {name}")).unwrap_or_default();
    let clauses = Vec::from_iter(causes.iter().map(Cause::describe)).join("; ");
    (!causes.is_empty())
        .then(|| format!("the agent has read untrusted text{source}, and {clauses}"))
}

#[cfg(test)]
mod tests;
