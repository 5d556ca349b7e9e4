//! `enigmagent suggest`: from the log's refusals to the manifest text and the grants that would allow them.

mod proposal;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use serde::Deserialize;

use super::connect::install;
use super::context::{Context, unexpected};
use super::output::{emit, say};
use super::{audit, input};
use crate::audit::RefusalDetails;
use crate::model::{AgentName, Code};
use crate::operator::{AgentInfo, Command, Reply};
use crate::sys::Layout;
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
        let text = propose(&context.layout, &agents, self.since, &install::program(context))?;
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
}

/// The manifest text, which is empty if there is nothing to propose. `program` begins each command.
pub fn propose<'a>(
    layout: &Layout,
    agents: impl IntoIterator<Item = &'a AgentInfo>,
    since: Duration,
    program: &str,
) -> anyhow::Result<String> {
    let manifest = install::load(layout).context("correct the manifest first")?;
    let (refusals, mut proposal) = (refusals(layout, since)?, Proposal::new(&manifest));
    let mut caveats = String::new();
    for agent in agents {
        let Some(own) = refusals.get(agent.name.as_str()) else { continue };
        if own.len() == MOST_REFUSALS {
            caveats += &format!(
                "# Only the latest {MOST_REFUSALS} refusals of {} were read.\n",
                agent.name
            );
        }
        own.iter().for_each(|refused| proposal.add(agent, refused));
    }
    Ok(caveats + &proposal.text(program))
}

fn refusals(
    layout: &Layout,
    since: Duration,
) -> anyhow::Result<BTreeMap<String, BTreeSet<Refused>>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for story in audit::search(layout, audit::recent(since, r#""event":"refused""#))? {
        for record in story?.records().filter(|it| it.event == "refused") {
            let is_ungranted = Code::deserialize(record.detail("error"))
                .is_ok_and(|it| it == Code::OperationNotAllowed);
            let details = serde_json::from_value(record.details.into()).unwrap_or_default();
            let Some(own) = record.agent.map(|agent| all.entry(agent).or_default()) else {
                continue;
            };
            if own.len() < MOST_REFUSALS {
                own.insert(Refused { details, operation: record.operation, is_ungranted });
            }
        }
    }
    Ok(all)
}
