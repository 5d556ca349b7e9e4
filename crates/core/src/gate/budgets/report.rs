//! What each limit has left, for the operator.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Budgets;
use crate::manifest::{Amount, Limit};
use crate::model::AgentName;

#[derive(Serialize, Deserialize)]
pub struct Spending {
    pub limit: Arc<str>,
    /// `None` if it is shared, or if nobody has drawn on it.
    pub agent: Option<AgentName>,
    /// The globs of the agents that it is for. With none, it is for all.
    pub agents: Vec<String>,
    pub is_shared: bool,
    pub counts: String,
    pub used: String,
    pub left: String,
    pub max: String,
    pub per: Duration,
}

impl Budgets {
    pub fn report(&self, limits: &[Arc<Limit>]) -> Vec<Spending> {
        let (inner, now) = (&mut *self.inner.lock(), self.store.now().as_millisecond());
        let agents: BTreeSet<_> = inner.ledger.keys().filter_map(|key| key.1.clone()).collect();
        let mut report = Vec::new();
        for limit in limits {
            let mut used = |agent: Option<&AgentName>| match self.wait_after_recovery(limit, now) {
                Some(_) => limit.max.0,
                None => self.window(inner, limit, agent).map_or(0, |(_, window)| window.used(now)),
            };
            let own =
                agents.iter().filter(|agent| !limit.is_shared && limit.scope.has_agent(agent));
            let mut uses: Vec<_> = own.map(|agent| (Some(agent), used(Some(agent)))).collect();
            uses.retain(|(_, used)| *used > 0);
            if uses.is_empty() {
                uses.push((None, used(None)));
            }
            report.extend(uses.into_iter().map(|(agent, used)| Spending {
                limit: limit.scope.name.clone(),
                agent: agent.cloned(),
                agents: limit.scope.agents.iter().map(ToString::to_string).collect(),
                is_shared: limit.is_shared,
                counts: limit.sum.as_ref().map_or("calls".into(), |sum| sum.text.clone()),
                used: Amount(used).to_string(),
                left: Amount(limit.max.0.saturating_sub(used)).to_string(),
                max: limit.max.to_string(),
                per: limit.per,
            }));
        }
        report
    }
}
