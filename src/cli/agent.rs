//! `enigmagent agent`

use std::time::Duration;

use jiff::Timestamp;

use super::context::{Context, unexpected};
use super::input;
use super::output::{Format, Misuse, emit, emit_json, emit_table, joined, say, time};
use crate::identity::DepositGrant;
use crate::manifest;
use crate::model::{AgentName, Invalid, SecretName};
use crate::operator::{AgentInfo, Change, Command, Grants, Reply, Terms};
use crate::sys::process;

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Add an agent, and print its token. The token is shown only this once
    Add {
        name: AgentName,
        /// The operations that it may call; * and ? are wildcards
        #[arg(long, value_name = "GLOB", required_unless_present_any = ["metrics", "deposit", "resolve"], num_args = 1.., value_delimiter = ',')]
        allow: Vec<String>,
        /// How long the token works, such as 30d [default: until revoked]
        #[arg(long, value_parser = input::lifetime)]
        ttl: Option<Duration>,
        /// Accept the token only on the Unix socket, and only from this user (a name or a uid)
        #[arg(long, value_parser = user)]
        user: Option<u32>,
        /// It calls nothing itself, and makes child tokens that are each tainted apart
        #[arg(long, requires = "allow")]
        launcher: bool,
        /// Let it read /metrics
        #[arg(long)]
        metrics: bool,
        /// Let it store secrets whose names begin with PREFIX. They are bound to HOST
        #[arg(long, value_name = "PREFIX=HOST")]
        deposit: Vec<DepositGrant>,
        /// Make it a trusted backend that gets the raw values of these secrets, and nothing else
        #[arg(long, value_name = "SECRET", num_args = 1.., value_delimiter = ',', conflicts_with_all = ["allow", "deposit", "metrics"])]
        resolve: Vec<SecretName>,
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
    /// Refuse every call of an agent and its child tokens, until `resume`
    Suspend { name: AgentName },
    /// End a suspension, whether yours or the daemon's
    Resume { name: AgentName },
    /// Count an agent as clean again. Do this once it has forgotten what it read
    Untaint { name: AgentName },
    /// Let an agent call more operations, or fewer
    Grant {
        name: AgentName,
        /// Operations to add; * and ? are wildcards
        #[arg(value_name = "GLOB", value_delimiter = ',', required_unless_present_any = ["remove", "deposit", "remove_deposit"])]
        add: Vec<String>,
        /// Grant them for this long only, such as 5m
        #[arg(long = "for", value_name = "TIME", value_parser = input::lifetime, conflicts_with_all = ["remove", "deposit", "remove_deposit"])]
        length: Option<Duration>,
        /// Grants to take away, as `agent list` shows them
        #[arg(long, value_name = "GLOB", num_args = 1.., value_delimiter = ',')]
        remove: Vec<String>,
        /// Let it store secrets whose names begin with PREFIX. They are bound to HOST
        #[arg(long, value_name = "PREFIX=HOST")]
        deposit: Vec<DepositGrant>,
        /// Take such a grant away
        #[arg(long, value_name = "PREFIX=HOST")]
        remove_deposit: Vec<DepositGrant>,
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
            Self::Add { name, allow, ttl, user, launcher, metrics, deposit, resolve } => {
                Change::AddAgent {
                    name,
                    grants: grants(allow, deposit)?,
                    resolve,
                    terms: Terms { ttl, uid: user, metrics, launcher },
                }
            }
            Self::Rotate { name, ttl } => Change::RotateAgent { name, ttl },
            Self::Suspend { name } => Change::Suspend { name },
            Self::Resume { name } => Change::Resume { name },
            Self::Untaint { name } => Change::Untaint { name },
            Self::Grant { name, add, length: Some(length), .. } => {
                Change::Lend { name, allow: grants(add, Vec::new())?.allow, length }
            }
            Self::Grant { name, add, remove, deposit, remove_deposit, .. } => Change::Grant {
                name,
                add: grants(add, deposit)?,
                remove: grants(remove, remove_deposit)?,
            },
        };
        let news = match change {
            Change::Suspend { .. } => Some("is suspended, with its child tokens"),
            Change::Resume { .. } => Some("can call again"),
            Change::Untaint { .. } => Some("is clean again"),
            _ => None,
        };
        let Reply::Agent(agent, token) = context.order(Command::Change(change))? else {
            return Err(unexpected());
        };
        if let Some(news) = news {
            say!("{} {news}.", agent.name);
            return Ok(());
        }
        report(context, &agent);
        super::output::warn_of_domains(agent.deposit.iter().map(|grant| &grant.domain));
        let Some(token) = token else { return Ok(()) };
        say!("This is its token, which is not stored and cannot be shown again:");
        emit(token.as_str())
    }
}

fn user(name: &str) -> Result<u32, &'static str> {
    process::user_id(name).ok_or("there is no such user on this machine")
}

fn grants(patterns: Vec<String>, deposit: Vec<DepositGrant>) -> Result<Grants, Misuse> {
    let patterns: Vec<String> = patterns.iter().map(|pattern| pattern.trim().to_owned()).collect();
    Ok(Grants {
        allow: patterns.try_into().map_err(|invalid: Invalid| Misuse(invalid.to_string()))?,
        deposit,
    })
}

/// Such as `call a, b; read metrics`.
pub fn rights(agent: &AgentInfo) -> String {
    let kinds = [
        (if agent.launcher { "delegate" } else { "call" }, joined(agent.allow.patterns())),
        ("deposit", joined(&agent.deposit)),
        ("resolve", joined(&agent.resolve)),
    ];
    let mut rights: Vec<String> = kinds
        .iter()
        .filter(|(_, what)| !what.is_empty())
        .map(|(verb, what)| format!("{verb} {what}"))
        .collect();
    rights.extend(agent.temporary_grants.iter().map(|grant| {
        format!("call {} until {}", joined(grant.allow.patterns()), time(grant.until))
    }));
    rights.extend(agent.metrics.then(|| "read metrics".into()));
    if rights.is_empty() { "do nothing".into() } else { rights.join("; ") }
}

fn report(context: &Context, agent @ AgentInfo { name, allow, expires, uid, .. }: &AgentInfo) {
    let until = expires.map(|end| format!(" until {}", time(end))).unwrap_or_default();
    let pin = uid.map(|uid| format!(", as {} on the Unix socket only", process::user_name(uid)));
    say!("{name} may {}{until}{}.", rights(agent), pin.unwrap_or_default());
    let unused = manifest::load(&context.layout)
        .manifest
        .map(|manifest| allow.unused(&manifest.grantable_names()));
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
            _ if agent.needs_token => "needs rotation".into(),
            Some(end) if end <= Timestamp::now() => "expired".into(),
            Some(end) => time(end),
            None => "never".into(),
        };
        let user = agent.uid.map_or("any".into(), process::user_name);
        let marks = [
            (agent.suspended, "suspended"),
            (agent.tainted == Some(true), "tainted"),
            (agent.flagged == Some(true), "flagged"),
        ];
        let state: Vec<_> =
            marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| mark).collect();
        // Only an unlocked daemon knows of a taint.
        let plain = if agent.tainted.is_some() { "clean" } else { "-" };
        let state = if state.is_empty() { plain.into() } else { joined(&state) };
        let trust = agent.trust.map_or("-".into(), |trust| format!("{trust:.2}"));
        [agent.name.to_string(), time(agent.issued), expires, user, state, trust, rights(&agent)]
    };
    emit_table(
        ["NAME", "ISSUED", "EXPIRES", "USER", "STATE", "TRUST", "MAY"],
        agents.into_iter().map(row),
    )
}
