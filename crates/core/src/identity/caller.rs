//! Who a request is from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Agent, Bearer, Child, DepositGrant, TokenDigest};
use crate::audit::Who;
use crate::clock::Clock;
use crate::model::{BuiltIn, ChildId, Code, Peer, Refusal, RequestContext};

/// A request from a known agent, or from a child of one, whose token is good now.
pub struct Caller<'a> {
    pub(super) agent: &'a Arc<Agent>,
    pub(super) child: Option<Arc<Child>>,
    pub(super) context: &'a RequestContext,
    pub(super) is_daemon: bool,
    pub(super) clock: &'a Clock,
}

/// A caller that borrows no token table, for a call that can outlast one.
pub struct OwnedCaller {
    agent: Arc<Agent>,
    child: Option<Arc<Child>>,
    context: RequestContext,
    clock: Clock,
}

impl OwnedCaller {
    pub fn borrow(&self) -> Caller<'_> {
        let Self { agent, child, context, clock } = self;
        Caller { agent, child: child.clone(), context, is_daemon: false, clock }
    }
}

/// A caller as it is stored, so that its request can be made later under the same checks.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCaller {
    /// From the agent's own token down to the one that asked.
    lineage: Vec<TokenDigest>,
    peer: Peer,
}

impl StoredCaller {
    /// The agent's own token, which outlives its children.
    pub fn root(mut self) -> Self {
        self.lineage.truncate(1);
        self
    }

    pub fn bearer(&self) -> Bearer {
        Bearer {
            digest: self.lineage[self.lineage.len() - 1],
            root: self.lineage[0].id(),
            context: RequestContext::new(self.peer),
        }
    }

    pub fn token_id(&self) -> ChildId {
        self.lineage[self.lineage.len() - 1].id()
    }

    /// Whether the caller has the token that asked, or one above it.
    pub fn is_within(&self, caller: &Caller) -> bool {
        self.lineage.iter().any(|digest| digest.id() == caller.token_id())
    }
}

impl<'a> Caller<'a> {
    pub fn of_daemon(agent: &'a Arc<Agent>, context: &'a RequestContext) -> Self {
        Self { agent, child: None, context, is_daemon: true, clock: Clock::unsaved() }
    }

    /// For `selftest`, whose calls are never sent. No token has been shown.
    pub fn standing_in(agent: &'a Arc<Agent>, context: &'a RequestContext) -> Self {
        Self { agent, child: None, context, is_daemon: false, clock: Clock::unsaved() }
    }

    pub fn to_owned(&self) -> OwnedCaller {
        let (agent, child) = (self.agent.clone(), self.child.clone());
        OwnedCaller { agent, child, context: *self.context, clock: self.clock.clone() }
    }

    pub fn is_daemon(&self) -> bool {
        self.is_daemon
    }

    pub fn asker(&self) -> StoredCaller {
        let lineage =
            self.child().map_or(vec![self.agent.pass.digest], |child| child.lineage().to_vec());
        StoredCaller { lineage, peer: self.context.peer }
    }

    /// For a token below a launcher, the launcher's own child that it is or comes from.
    pub fn task(&self) -> Option<ChildId> {
        self.child()?.task(self.agent)
    }

    /// For a child, the agent at the top of its lineage.
    pub fn agent(&self) -> &'a Agent {
        self.agent
    }

    pub fn child(&self) -> Option<&Child> {
        self.child.as_deref()
    }

    pub fn context(&self) -> &'a RequestContext {
        self.context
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
        Who { context: self.context, agent: &self.agent.name, child: self.child().map(Child::id) }
    }

    pub fn check_grant(&self, which: BuiltIn) -> Result<(), Refusal> {
        let why = || {
            Code::OperationNotAllowed.because(format!("this takes a grant of `{}`", which.name()))
        };
        self.may_call(which.name()).then_some(()).ok_or_else(why)
    }

    pub(super) fn may_call(&self, operation: &str) -> bool {
        (!self.agent.launcher || self.child.is_some()) && self.holds(operation)
    }

    /// Whether its agent's grant has the operation, whatever this token's own has.
    pub fn agent_holds(&self, operation: &str) -> bool {
        self.agent.holds_by(operation, self.clock)
    }

    /// Whether every grant from the agent's down to this token's has the operation.
    pub(super) fn holds(&self, operation: &str) -> bool {
        let mut narrower = self.child.iter().flat_map(|child| &child.terms.grants);
        self.agent_holds(operation) && narrower.all(|grant| grant.allows(operation))
    }
}
