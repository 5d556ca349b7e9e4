//! What the operator says of an operation for the taint rule: where its effect goes, and how far
//! its answers can be trusted or passed on.

use super::node::{Node, Table};
use super::passthrough::Selected;
use super::{Effect, Fields, Passthrough, Returns, Service};

pub struct Labels {
    /// Its effect stays in a place that the operator chose.
    pub is_contained: bool,
    /// Its data stays with its service's group.
    pub is_private: bool,
    pub vouches: Option<Vouches>,
}

/// The fields of an answer that only trusted people can write.
pub enum Vouches {
    Fields(Fields),
    /// A GraphQL client chooses the shape of its answer, so these go by the fields' real names.
    Selection(Vec<Selected>),
}

/// How a parameter says where a call goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// Each value in it does.
    Value,
    /// Each URL in its text does.
    Links,
}

impl Labels {
    pub(super) fn read(
        table: &Table,
        service: &Service,
        effect: Effect,
        returns: &Returns,
        passthrough: Option<&Passthrough>,
    ) -> Self {
        // A write's `returns` list is the operator's choice of what comes back, such as an id.
        let is_receipt = effect != Effect::Read && matches!(returns, Returns::Fields(_));
        let is_private = service.is_private && returns.has_data() && !is_receipt;
        let vouches = |node: &Node| match passthrough.and_then(|it| it.graphql.as_ref()) {
            Some(_) => Selected::read(node).map(Vouches::Selection),
            None => vouched_fields(node, returns).map(Vouches::Fields),
        };
        Self {
            is_contained: table.read("contained", Node::flag).unwrap_or(false),
            is_private: table.read("private", Node::flag).unwrap_or(is_private),
            vouches: table.read("vouches", vouches),
        }
    }
}

impl Vouches {
    /// Whether an agent's own value could come back in such a field. A GraphQL `id` is the server's.
    pub fn may_be_written(&self) -> bool {
        match self {
            Self::Fields(_) => true,
            Self::Selection(all) => !all.iter().all(Selected::has_only_ids),
        }
    }
}

impl Target {
    pub(super) fn read(node: &Node) -> Option<Self> {
        match node.value.as_str() {
            Some(word) if word.trim().eq_ignore_ascii_case("links") => Some(Self::Links),
            None if node.value.is_bool() => node.flag()?.then_some(Self::Value),
            _ => node.fail("`target` has an unknown value", "use true, or \"links\""),
        }
    }
}

/// With `true`, every value in the answer.
fn vouched_fields(node: &Node, returns: &Returns) -> Option<Fields> {
    let fields = match node.value.as_bool() {
        Some(is_on) => is_on.then(Fields::default)?,
        None => Fields::read(node)?,
    };
    match returns {
        Returns::Body => Some(fields),
        Returns::Fields(returned) if fields.is_whole() || returned.has_all(&fields) => Some(fields),
        _ => node.fail(
            "`vouches` names a field that the agent does not get",
            "list it in `returns` too, or set returns = \"body\"",
        ),
    }
}
