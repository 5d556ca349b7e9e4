//! Who a request is from.

use std::sync::Arc;

use super::{Agent, Child, DepositGrant};
use crate::audit::Who;
use crate::model::{ChildId, Visit};

/// A request from a known agent, or from a child of one, whose token is good now.
pub struct Caller<'a> {
    pub(super) agent: &'a Agent,
    pub(super) child: Option<Arc<Child>>,
    pub(super) visit: &'a Visit,
}

impl<'a> Caller<'a> {
    /// For a child, the agent at the top of its lineage.
    pub fn agent(&self) -> &'a Agent {
        self.agent
    }

    pub fn child(&self) -> Option<&Child> {
        self.child.as_deref()
    }

    pub fn visit(&self) -> &'a Visit {
        self.visit
    }

    /// 0 for an agent's own token.
    pub fn depth(&self) -> usize {
        self.child().map_or(0, |child| child.lineage().len() - 1)
    }

    /// Names this very token, an agent's or a child's.
    pub fn token_id(&self) -> ChildId {
        self.child().map_or_else(|| self.agent.pass.digest.id(), Child::id)
    }

    /// A child is given operations, and nothing else.
    pub fn deposit_grants(&self) -> &'a [DepositGrant] {
        if self.child.is_some() { &[] } else { &self.agent.deposit }
    }

    pub fn who(&self) -> Who<'a> {
        Who { visit: self.visit, agent: &self.agent.name, child: self.child().map(Child::id) }
    }

    pub fn agent_holds(&self, operation: &str) -> bool {
        self.agent.allow.allows(operation)
    }

    /// Whether every grant from the agent's down to this token's has the operation.
    pub(super) fn holds(&self, operation: &str) -> bool {
        let mut narrower = self.child.iter().flat_map(|child| &child.terms.grants);
        self.agent_holds(operation) && narrower.all(|grant| grant.allows(operation))
    }
}
