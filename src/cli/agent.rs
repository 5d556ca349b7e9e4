//! `enigmagent agent`

use std::time::Duration;

use jiff::Timestamp;

use super::context::{Context, unexpected};
use super::input;
use super::output::{Format, Misuse, emit, emit_json, emit_table, joined, say, time};
use crate::identity::Grant;
use crate::manifest;
use crate::model::AgentName;
use crate::operator::{AgentInfo, Change, Command, Reply, Terms};
use crate::sys::process;

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Add an agent, and print its token. The token is shown only this once
    Add {
        name: AgentName,
        /// The operations that it may call; * and ? are wildcards
        #[arg(long, value_name = "GLOB", required_unless_present = "metrics", num_args = 1.., value_delimiter = ',')]
        allow: Vec<String>,
        /// How long the token works, such as 30d [default: until revoked]
        #[arg(long, value_parser = input::lifetime)]
        ttl: Option<Duration>,
        /// Accept the token only on the Unix socket, and only from this user (a name or a uid)
        #[arg(long, value_parser = user)]
        user: Option<u32>,
        /// Let it read /metrics
        #[arg(long)]
        metrics: bool,
    },
    /// List the agents and their grants
    List(Format),
    /// Remove an agent. Its token stops working at once
    Rm { name: AgentName },
    /// Print a new token for an agent. The old one stops working at once
    Rotate {
        name: AgentName,
        /// How long the token works [default: as long as the old one was meant to]
        #[arg(long, value_parser = input::lifetime)]
        ttl: Option<Duration>,
    },
    /// Let an agent call more operations, or fewer
    Grant {
        name: AgentName,
        /// Operations to add; * and ? are wildcards
        #[arg(value_name = "GLOB", value_delimiter = ',', required_unless_present = "remove")]
        add: Vec<String>,
        /// Grants to take away, as `agent list` shows them
        #[arg(long, value_name = "GLOB", num_args = 1.., value_delimiter = ',')]
        remove: Vec<String>,
    },
}

impl AgentCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let change = match self {
            Self::List(format) => return list(context, format),
            Self::Rm { name } => {
                context.order(Command::Change(Change::RemoveAgent { name: name.clone() }))?;
                say!("Removed {name}. Its token no longer works.");
                return Ok(());
            }
            Self::Add { name, allow, ttl, user, metrics } => Change::AddAgent {
                name,
                allow: grant(allow)?,
                terms: Terms { ttl, uid: user, metrics },
            },
            Self::Rotate { name, ttl } => Change::RotateAgent { name, ttl },
            Self::Grant { name, add, remove } => {
                Change::Grant { name, add: grant(add)?, remove: grant(remove)? }
            }
        };
        let Reply::Agent(agent, token) = context.order(Command::Change(change))? else {
            return Err(unexpected());
        };
        report(context, &agent);
        let Some(token) = token else { return Ok(()) };
        say!("This is its token, which is not stored and cannot be shown again:");
        emit(token.as_str())
    }
}

fn user(name: &str) -> Result<u32, &'static str> {
    process::user_id(name).ok_or("there is no such user on this machine")
}

fn grant(patterns: Vec<String>) -> Result<Grant, Misuse> {
    let patterns: Vec<String> = patterns.iter().map(|pattern| pattern.trim().to_owned()).collect();
    Grant::try_from(patterns).map_err(|invalid| Misuse(invalid.to_string()))
}

fn report(context: &Context, AgentInfo { name, allow, expires, uid, metrics, .. }: &AgentInfo) {
    let what =
        if allow.patterns().is_empty() { "nothing".into() } else { joined(allow.patterns()) };
    let until = expires.map(|end| format!(" until {}", time(end))).unwrap_or_default();
    let metrics = if *metrics { " and read metrics" } else { "" };
    let pin = uid
        .map(|uid| format!(", as {} on the Unix socket only", process::user_name(uid)))
        .unwrap_or_default();
    say!("{name} may call {what}{metrics}{until}{pin}.");
    let unused = manifest::load(&context.layout)
        .manifest
        .map(|manifest| allow.unused(manifest.operations.keys().map(|name| name.as_str())));
    if let Some(unused) = unused.filter(|unused| !unused.is_empty()) {
        say!("So far, no operation in the manifest matches {}.", joined(&unused));
    }
}

fn list(context: &mut Context, format: Format) -> anyhow::Result<()> {
    let Reply::Agents(agents) = context.order(Command::ListAgents)? else {
        return Err(unexpected());
    };
    if format.json {
        return emit_json(&agents);
    }
    if agents.is_empty() {
        say!("No agents yet. Add one with: enigmagent agent add NAME --allow OPERATION");
        return Ok(());
    }
    let row = |agent: AgentInfo| {
        let expires = match agent.expires {
            Some(end) if end <= Timestamp::now() => "expired".into(),
            Some(end) => time(end),
            None => "never".into(),
        };
        let user = agent.uid.map_or("any".into(), process::user_name);
        let mut allow = agent.allow.patterns().to_vec();
        allow.extend(agent.metrics.then(|| "(metrics)".into()));
        [agent.name.to_string(), time(agent.issued), expires, user, joined(&allow)]
    };
    emit_table(["NAME", "ISSUED", "EXPIRES", "USER", "ALLOW"], agents.into_iter().map(row))
}
