//! `enigmagent usage`: what models have used, from the audit log.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::audit;
use super::context::Context;
use super::input;
use super::output::{Format, counted, emit_json, emit_table, say};
use crate::model::{AgentName, Tokens, Usage, printable};
use crate::sys::Layout;

#[derive(clap::Args)]
pub struct Report {
    /// Whose usage to show [default: every agent's]
    agent: Option<AgentName>,
    /// How far back to look
    #[arg(long, value_name = "TIME", value_parser = input::lifetime, default_value = "30d")]
    since: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    /// In UTC.
    pub day: String,
    pub agent: AgentName,
    pub model: String,
}

#[derive(Default, Serialize)]
pub struct Sum {
    pub calls: usize,
    /// How many of them count as the most that they can have cost.
    pub estimated: usize,
    #[serde(flatten)]
    pub tokens: Tokens,
    pub dollars: Option<f64>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    key: &'a Key,
    #[serde(flatten)]
    sum: &'a Sum,
}

impl Report {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let sums = sums(&context.layout, self.since, self.agent.as_ref())?;
        if self.format.json {
            let row = |(key, sum)| Row { key, sum };
            return emit_json(&Vec::from_iter(sums.iter().map(row)));
        }
        if sums.is_empty() {
            say!("No metered model was called in that time.");
            return Ok(());
        }
        let row =
            |(Key { day, agent, model }, Sum { calls, tokens, dollars, .. }): (&Key, &Sum)| {
                let Tokens { input, cache_read, cache_write, output, .. } = tokens;
                let [input, read, written, output] =
                    [input, cache_read, cache_write, output].map(u64::to_string);
                let dollars = dollars.map_or("no price".into(), |dollars| format!("{dollars:.4}"));
                let model = printable(model).to_string();
                [
                    day.clone(),
                    agent.to_string(),
                    model,
                    calls.to_string(),
                    input,
                    read,
                    written,
                    output,
                    dollars,
                ]
            };
        let heads = [
            "DAY",
            "AGENT",
            "MODEL",
            "CALLS",
            "INPUT",
            "CACHE READ",
            "CACHE WRITE",
            "OUTPUT",
            "DOLLARS",
        ];
        emit_table(heads, sums.iter().map(row))?;
        let estimated: usize = sums.values().map(|sum| sum.estimated).sum();
        if estimated > 0 {
            say!(
                "\nFor {} that reported no usage, this has the most that it can have been.",
                counted(estimated, "call")
            );
        }
        Ok(())
    }
}

pub fn sums(
    layout: &Layout,
    since: Duration,
    only: Option<&AgentName>,
) -> anyhow::Result<BTreeMap<Key, Sum>> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for story in audit::search(layout, audit::recent(since, r#""usage":\{"agent""#))? {
        let story = story?;
        let Some(record) = story.records().next_back().filter(|it| it.event == "outcome") else {
            continue;
        };
        let usage = Usage::deserialize(record.detail("usage")).ok();
        let is_wanted = |it: &Usage| only.is_none_or(|name| *name == it.agent);
        let Some(Usage { agent, model, tokens, dollars, estimated, .. }) = usage.filter(is_wanted)
        else {
            continue;
        };
        let day = record.time.strftime("%F").to_string();
        let sum = sums.entry(Key { day, agent, model }).or_default();
        (sum.calls, sum.estimated) = (sum.calls + 1, sum.estimated + usize::from(estimated));
        sum.tokens.add(tokens);
        // In billionths, as the log has them.
        let add = |more: f64| ((sum.dollars.unwrap_or(0.0) + more) * 1e9).round() / 1e9;
        sum.dollars = dollars.map(add).or(sum.dollars);
    }
    Ok(sums)
}
