//! The last word on whether a well-formed call may go ahead now.

mod agent_states;
mod allowance;
mod approvals;
mod bill;
mod branches;
mod budgets;
mod charges;
mod held;
mod ledger;
mod lineage;
mod outgoing;
mod quota;
mod receipts;
mod replays;
mod rules;
mod saved;
mod snapshot;
pub mod taint;
mod turns;
mod window;

pub use agent_states::{AgentState, AgentStates, Counters, Denier, Known, Mark};
pub use allowance::{Allowances, Uncounted};
pub use approvals::{Approvals, Claim, Handover, Waiter};
pub use branches::Branches;
pub use budgets::{Budgets, Spending, check_unspent};
pub use charges::is_limited;
pub use held::{Approval, ApprovalRequest, Held};
pub use outgoing::check_part;
pub use quota::{MemoryPermit, QuotaPermit};
pub use receipts::{Receipts, verified_before};
pub use replays::Replays;
pub use rules::{Allowed, Finding, Ruling, check_again, depends_on_agent, judge, needs_body, rule};
pub use saved::Saved;
pub use snapshot::Snapshot;

use crate::audit::{Auditable, CallFacts, Digest, Digests};
use crate::identity::Caller;
use crate::manifest::{Listen, Operation};
use crate::model::{Refusal, Reported, SecretName, Usage};
use crate::request::Draft;
use budgets::Reservation;
use quota::{Caps, Quota};

pub struct Gate {
    calls: Quota,
    waits: Quota,
    memory: Quota,
    /// How many the process has descriptors for, whatever the manifest allows.
    connections: usize,
}

/// Leave to send one request, once.
pub struct Permit<'a> {
    allowed: Allowed<'a>,
    memory: &'a Quota,
    max_buffered: usize,
}

/// A permit whose agent is marked on the disk for what its answer may hold, and for what it writes.
pub struct Marked<'a>(Permit<'a>);

/// What an answer does to the agent that reads it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    pub is_untrusted: bool,
    pub is_private: bool,
}

/// What a call holds while it is in flight: its place, and its amounts under each limit.
pub struct CallGuard<'a> {
    _slot: QuotaPermit,
    reservation: Reservation<'a>,
}

impl Gate {
    pub fn new(connections: usize) -> Self {
        Self {
            calls: Quota::of("calls in flight"),
            waits: Quota::of("requests waiting"),
            memory: Quota::of("bytes of bodies in memory"),
            connections,
        }
    }

    /// Some connections must stay free of calls, or nobody could be told that we are busy.
    pub fn room_for_calls(&self) -> usize {
        self.connections * 3 / 4
    }

    pub async fn admit<'a, 'b>(
        &'a self,
        mut allowed: Allowed<'a>,
        budgets: &'b Budgets,
        limits: &Listen,
    ) -> Result<(Permit<'a>, CallGuard<'b>), Refusal> {
        let room = Caps::shared(self.room_for_calls());
        let each = limits.max_calls_per_agent.min(room.each);
        let caps = Caps { each, all: limits.max_calls.min(room.all) };
        // A classifier is asked within its agent's slot, so no agent can use up another's turn.
        let caller = allowed.draft.caller();
        let _slot = self.calls.take(&caller.agent().name, (!caller.is_daemon()).into(), caps)?;
        let reservation = budgets.reserve(&mut allowed.draft).await?;
        let permit = Permit { allowed, memory: &self.memory, max_buffered: limits.max_buffered };
        Ok((permit, CallGuard { _slot, reservation }))
    }

    /// Leave to keep a connection waiting for something other than an API.
    pub fn let_wait(&self, caller: &Caller) -> Result<QuotaPermit, Refusal> {
        self.waits.take(&caller.agent().name, 1, Caps::shared(self.connections.div_ceil(8)))
    }

    /// An empty share of memory, to grow as a body arrives.
    pub fn let_buffer(&self, caller: &Caller, limits: &Listen) -> Result<QuotaPermit, Refusal> {
        self.memory.take(&caller.agent().name, 0, Caps::shared(limits.max_buffered))
    }

    /// A draft's share of memory. A small one is not worth counting.
    pub fn let_keep(&self, draft: &Draft, limits: &Listen) -> Result<Option<QuotaPermit>, Refusal> {
        let take = |bytes| {
            self.memory.take(&draft.caller().agent().name, bytes, Caps::shared(limits.max_buffered))
        };
        Some(draft.weight()).filter(|bytes| *bytes > 16 << 10).map(take).transpose()
    }

    /// A finished answer's share of memory, until its client has read it.
    pub fn let_answer(
        &self,
        caller: &Caller,
        bytes: usize,
        limits: &Listen,
    ) -> Result<MemoryPermit, Refusal> {
        let mut permit = self.memory.for_answer(&caller.agent().name, limits.max_buffered);
        permit.hold(bytes).map(|()| permit)
    }

    pub fn in_flight(&self) -> usize {
        self.calls.total()
    }
}

impl AgentStates {
    /// Comes before the caller can see anything of an answer. `on_news` runs if this taints it.
    pub async fn mark_for<'a>(
        &self,
        permit: Permit<'a>,
        on_news: impl FnOnce(),
    ) -> Result<Marked<'a>, Refusal> {
        let Allowed { draft, written, .. } = &permit.allowed;
        let (caller, reading) = (draft.caller(), Reading::of(draft));
        if !written.is_empty() {
            self.note_written(caller.agent(), written).wait().await?;
        }
        if !caller.is_daemon() {
            self.note_reading(caller, draft.operation(), reading, on_news).await?;
        }
        Ok(Marked(permit))
    }

    /// Returns once the marks are on the disk.
    pub async fn note_reading(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
        Reading { is_untrusted, is_private }: Reading,
        on_taint: impl FnOnce(),
    ) -> Result<(), Refusal> {
        let private =
            is_private.then(|| self.mark(caller, Mark::Private(&operation.service.group)).0);
        if is_untrusted {
            let (saved, is_news) = self.mark(caller, Mark::Tainted(operation.name.as_str()));
            is_news.then(on_taint);
            saved.wait().await?;
        }
        private.unwrap_or_default().wait().await
    }
}

impl Reading {
    pub fn of(draft: &Draft) -> Self {
        Self { is_untrusted: draft.is_untrusted(), is_private: draft.is_private() }
    }
}

impl<'a> Marked<'a> {
    pub fn draft(&self) -> &Draft<'a> {
        &self.0.allowed.draft
    }

    pub fn memory_for_answer(&self) -> MemoryPermit {
        self.0.memory.for_answer(&self.draft().caller().agent().name, self.0.max_buffered)
    }
}

impl CallGuard<'_> {
    /// Unless the request may have acted, its amounts are given back when this is dropped.
    pub fn set_spent(&mut self, is_spent: bool) {
        self.reservation.is_spent = is_spent;
    }

    /// Comes after that, for a call to a model.
    pub fn settle(&mut self, reported: Option<&Reported>) -> Option<Usage> {
        self.reservation.settle(reported)
    }
}

impl Auditable for Marked<'_> {
    fn facts<'a>(
        &'a self,
        digests: &Digests,
        secrets: &'a [(&'a SecretName, Digest)],
    ) -> CallFacts<'a> {
        CallFacts { approval: self.0.allowed.approval, ..self.draft().facts(digests, secrets) }
    }
}
