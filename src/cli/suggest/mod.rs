//! `enigmagent suggest`: from the log's refusals to the manifest text and the grants that would allow them.

mod proposal;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use serde::Deserialize;

use super::audit::each_recent;
use super::connect::install;
use super::context::{Context, unexpected};
use super::input;
use super::output::{emit, say};
use crate::audit::RefusalDetails;
use crate::model::{AgentName, Code};
use crate::operator::{Command, Reply};
use proposal::Proposal;

/// Of each agent's different refusals, the latest so many are looked at.
const MOST_REFUSALS: usize = 1000;

#[derive(clap::Args)]
pub struct Suggest {
    /// Whose refusals to look at [default: every agent's]
    agent: Option<AgentName>,
    /// How far back to look
    #[arg(long, value_name = "TIME", value_parser = input::lifetime, default_value = "7d")]
    since: Duration,
}

/// One refused request. Nearly all of it is the agent's own text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Refused {
    details: RefusalDetails,
    operation: Option<String>,
    /// No operation of the agent's took it.
    is_ungranted: bool,
}

impl Suggest {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let manifest = install::load(&context.layout).context("correct the manifest first")?;
        let Reply::Agents(mut agents) = context.order(Command::ListAgents)? else {
            return Err(unexpected());
        };
        if let Some(name) = &self.agent {
            agents.retain(|agent| agent.name == *name);
            ensure!(
                !agents.is_empty(),
                "there is no agent {name}; `enigmagent agent list` shows them"
            );
        }
        let (refusals, mut proposal) = (self.refusals(context)?, Proposal::new(&manifest));
        for agent in &agents {
            let Some(own) = refusals.get(agent.name.as_str()) else { continue };
            if own.len() == MOST_REFUSALS {
                say!("Only the latest {MOST_REFUSALS} refusals of {} were read.", agent.name);
            }
            own.iter().for_each(|refused| proposal.add(agent, refused));
        }
        let text = proposal.text(&install::program(context));
        if text.is_empty() {
            say!("Nothing was refused in that time that an operation or a grant would allow.");
            return Ok(());
        }
        let folder = context.layout.manifest_parts();
        say!(
            "Nothing has been changed. A fooled agent asks for the wrong things too, so read each entry.\n\
             Put those that you want in a file in {}, reload, and run the commands at the end.\n",
            folder.display()
        );
        emit(text.trim_end())
    }

    fn refusals(&self, context: &Context) -> anyhow::Result<BTreeMap<String, BTreeSet<Refused>>> {
        let mut all = BTreeMap::<_, (BTreeSet<_>, VecDeque<_>)>::new();
        each_recent(context, ("refused", r#""event":"refused""#), self.since, |record| {
            let is_ungranted = Code::deserialize(record.detail("error"))
                .is_ok_and(|it| it == Code::OperationNotAllowed);
            let details = serde_json::from_value(record.details.into()).unwrap_or_default();
            let Some(agent) = record.agent else { return };
            let (own, in_order) = all.entry(agent).or_default();
            let refused = Refused { details, operation: record.operation, is_ungranted };
            if own.insert(refused.clone()) {
                in_order.push_back(refused);
            }
            if own.len() > MOST_REFUSALS {
                in_order.pop_front().map(|oldest| own.remove(&oldest));
            }
        })?;
        Ok(all.into_iter().map(|(agent, (own, _))| (agent, own)).collect())
    }
}
