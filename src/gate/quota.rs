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
pub struct Share {
    quota: Quota,
    agent: AgentName,
    caps: Caps,
    amount: usize,
}

impl Quota {
    pub fn of(what: &'static str) -> Self {
        Self { usage: Arc::default(), what }
    }

    pub fn take(&self, agent: &AgentName, amount: usize, caps: Caps) -> Result<Share, Refusal> {
        let mut share = Share { quota: self.clone(), agent: agent.clone(), caps, amount: 0 };
        share.grow(amount).map(|()| share)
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
}

impl Share {
    pub fn grow(&mut self, more: usize) -> Result<(), Refusal> {
        let (usage, what) = (&mut *self.quota.usage.lock(), self.quota.what);
        let own = usage.by_agent.entry(self.agent.clone()).or_default();
        if *own + more > self.caps.each {
            return Err(Code::BrokerBusy.because(format!(
                "you have {own} {what}, and the limit is {}; try again when some have ended",
                self.caps.each
            )));
        }
        if usage.total + more > self.caps.all {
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

impl Drop for Share {
    fn drop(&mut self) {
        let usage = &mut *self.quota.usage.lock();
        usage.total -= self.amount;
        if let Some(own) = usage.by_agent.get_mut(&self.agent) {
            *own -= self.amount;
        }
    }
}
