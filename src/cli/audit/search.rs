//! `enigmagent audit search`

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::story::{Step, Told};
use crate::audit::{Ending, Heading, Query, Search, Story};
use crate::cli::input;
use crate::cli::output::{Format, say, time, unwritten};
use crate::model::{AgentName, OperationName, printable};

#[derive(clap::Args)]
pub struct Options {
    /// Only this agent's
    #[arg(long)]
    agent: Option<AgentName>,
    /// Only those of this operation
    #[arg(long)]
    operation: Option<OperationName>,
    /// The id of a request, of an approval or of a child token
    #[arg(long, value_parser = id)]
    id: Option<String>,
    /// Only those that were refused, were denied or have lapsed
    #[arg(long)]
    refused: bool,
    /// How far back to look [default: the whole log]
    #[arg(long, value_name = "TIME", value_parser = input::lifetime)]
    since: Option<Duration>,
    /// Stop after so many [default: all]
    #[arg(short = 'n', long, value_name = "COUNT")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

impl Options {
    pub fn query(&self) -> Query {
        Query {
            agent: self.agent.as_ref().map(ToString::to_string),
            operation: self.operation.as_ref().map(ToString::to_string),
            ids: Vec::from_iter(self.id.clone()),
            ending: self.refused.then_some(Ending::Refused),
            since: self.since.map(|length| Timestamp::now() - length),
            ..Query::default()
        }
    }

    pub fn show(&self, found: Search) -> anyhow::Result<()> {
        let (mut out, mut count) = (BufWriter::with_capacity(64 << 10, io::stdout().lock()), 0);
        for story in found.take(self.limit.unwrap_or(usize::MAX)) {
            let text = if self.format.json { as_json(&story?) } else { as_text(&story?) };
            writeln!(out, "{text}").map_err(unwritten)?;
            count += 1;
        }
        if count == 0 && !self.format.json {
            say!("No record in the log fits.");
        }
        out.flush().map_err(unwritten)
    }
}

/// A part of an id would find nothing, which looks as if the call had not been made.
fn id(typed: &str) -> Result<String, &'static str> {
    let id = typed.trim().to_ascii_lowercase();
    let is_whole = [12, 16, 24].contains(&id.len()) && const_hex::check_raw(&id);
    is_whole.then_some(id).ok_or("an id has 12, 16 or 24 hex digits")
}

fn as_text(story: &Story) -> String {
    let Told { time: began, agent, subject, arguments, id, approval, steps, .. } = Told::of(story);
    let arguments = arguments.map(|text| format!("({text})")).unwrap_or_default();
    let title = format!("{agent} {subject}{arguments}");
    let mut text = format!("{}  {}", time(began), title.trim()).trim_end().to_owned();
    for (name, id) in [("id", id), ("approval", approval)] {
        text.extend(id.iter().flat_map(|id| ["  ", name, "=", id]));
    }
    for Step { time: then, verb, text: rest } in steps {
        let is_same_day = then.as_second() / 86_400 == began.as_second() / 86_400;
        let then = then.strftime(if is_same_day { "%T" } else { "%F %T" }).to_string();
        text.extend(["\n", format!("{then:>19}   {verb} {rest}").trim_end()]);
    }
    text
}

/// One line, with the records as they are in the log.
fn as_json(story: &Story) -> String {
    let Heading { time, id, approval, agent, operation, .. } = story.first();
    let head = json!({
        "time": time, "agent": agent, "operation": operation, "id": id, "approval": approval,
        "result": story.ending().name(),
    });
    let head = head.to_string();
    let whole = story.lines().filter(|line| Heading::of(line).seq > 0);
    let records = Vec::from_iter(whole.map(String::from_utf8_lossy)).join(",");
    printable(&format!("{},\"records\":[{records}]}}", &head[..head.len() - 1]))
}
