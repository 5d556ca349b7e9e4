//! Something that all agents draw on, and that no one of them can take all of.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::{AgentName, Code, Refusal};

#[derive(Clone)]
pub struct Quota {
    usage: Arc<Mutex<Usage>>,
    /// What is counted, such as "calls in flight".
    what: &'static str,
}

#[derive(Default)]
struct Usage {
    total: usize,
    by_agent: foldhash::HashMap<AgentName, usize>,
}

#[derive(Clone, Copy)]
pub struct Caps {
    pub each: usize,
    pub all: usize,
}

/// One agent's part of a [`Quota`], given back on drop.
pub struct QuotaPermit {
    quota: Quota,
    agent: AgentName,
    caps: Caps,
    amount: usize,
}

/// Memory for an answer, taken as that grows. The default one counts nothing.
#[derive(Default)]
pub struct MemoryPermit(Option<QuotaPermit>);

impl Quota {
    pub fn of(what: &'static str) -> Self {
        Self { usage: Arc::default(), what }
    }

    pub fn take(
        &self,
        agent: &AgentName,
        amount: usize,
        caps: Caps,
    ) -> Result<QuotaPermit, Refusal> {
        let mut share = self.empty(agent, caps);
        share.grow(amount).map(|()| share)
    }

    pub fn for_answer(&self, agent: &AgentName, bytes: usize) -> MemoryPermit {
        MemoryPermit(Some(self.empty(agent, Caps::shared(bytes))))
    }

    fn empty(&self, agent: &AgentName, caps: Caps) -> QuotaPermit {
        QuotaPermit { quota: self.clone(), agent: agent.clone(), caps, amount: 0 }
    }

    pub fn total(&self) -> usize {
        self.usage.lock().total
    }
}

impl Caps {
    /// Half for any one agent.
    pub fn shared(all: usize) -> Self {
        Self { each: all.div_ceil(2), all }
    }

    /// How much all may hold when one agent would hold `own`. The last eighth is for those that hold
    /// next to nothing, or two greedy agents, or a few that call a dead API, would lock out the rest.
    fn all_for(self, own: usize) -> usize {
        let is_modest = own <= self.all.div_ceil(256);
        if is_modest { self.all } else { (self.all - self.all / 8).max(self.each) }
    }
}

impl MemoryPermit {
    /// Less is not worth counting: the number of connections bounds it.
    pub const FREE: usize = 64 << 10;
    /// An answer is copied as it is filtered.
    const COPIES: usize = 4;

    /// Makes room for an answer that has reached this length, and has yet to be filtered.
    pub fn receive(&mut self, length: usize) -> Result<(), Refusal> {
        if length <= Self::FREE { Ok(()) } else { self.hold(length * Self::COPIES) }
    }

    /// An empty one of the same agent.
    pub fn another(&self) -> Self {
        Self(self.0.as_ref().map(|share| share.quota.empty(&share.agent, share.caps)))
    }

    /// Grows to this many bytes.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        let Some(share) = self.0.as_mut().filter(|share| share.amount < bytes) else {
            return Ok(());
        };
        // An answer that `max_response` allows must fit when it is alone.
        share.caps = Caps::shared(share.caps.all.max(3 * bytes));
        share.grow(bytes - share.amount)
    }
}

impl QuotaPermit {
    pub fn grow(&mut self, more: usize) -> Result<(), Refusal> {
        let (usage, what) = (&mut *self.quota.usage.lock(), self.quota.what);
        let own = usage.by_agent.entry(self.agent.clone()).or_default();
        if *own + more > self.caps.each {
            return Err(Code::BrokerBusy.because(format!(
                "you have {own} {what}, and the limit is {}; try again when some have ended",
                self.caps.each
            )));
        }
        if usage.total + more > self.caps.all_for(*own + more) {
            return Err(
                Code::BrokerBusy.because(format!("there are too many {what}; try again shortly"))
            );
        }
        *own += more;
        usage.total += more;
        self.amount += more;
        Ok(())
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let usage = &mut *self.quota.usage.lock();
        usage.total -= self.amount;
        if let Some(own) = usage.by_agent.get_mut(&self.agent) {
            *own -= self.amount;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_greedy_agents_leave_some_for_each_of_many_others() {
        let (quota, caps) = (Quota::of("calls"), Caps::shared(2048));
        let all_it_can = |number: usize| {
            let mut share = quota.empty(&format!("a{number}").parse().unwrap(), caps);
            while share.grow(1).is_ok() {}
            share
        };
        let shares: Vec<_> = (0..35).map(all_it_can).collect();
        let amounts: Vec<_> = shares.iter().map(|share| share.amount).collect();
        assert_eq!(amounts, [&[1024, 768][..], &[8; 32], &[0]].concat());
        drop(shares);
        assert_eq!(quota.total(), 0);
    }

    #[test]
    fn an_answer_of_any_size_fits_alone() {
        let (quota, agent) = (Quota::of("bytes"), "a".parse().unwrap());
        let mut first = quota.for_answer(&agent, 1 << 20);
        assert!(first.receive(1 << 30).is_ok());
        assert!(quota.for_answer(&agent, 1 << 20).receive(1 << 30).is_err());
        assert!(quota.for_answer(&agent, 1 << 20).receive(MemoryPermit::FREE).is_ok());
    }
}
