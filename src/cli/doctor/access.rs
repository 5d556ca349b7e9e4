//! Agents and secrets: who shares the daemon's user, what expires soon, and what nobody uses.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{Finding, Level};
use crate::audit::{Record, Tail};
use crate::cli::context::{Context, unexpected};
use crate::cli::output::time;
use crate::manifest::Manifest;
use crate::model::AgentName;
use crate::operator::{AgentInfo, Command, Reply};
use crate::sys::{Layout, process};

const SOON: SignedDuration = SignedDuration::from_hours(7 * 24);
const RECORDS_READ: usize = 200_000;

/// What the latest audit records show of one agent.
#[derive(Default)]
struct Activity {
    operations: BTreeSet<String>,
    uids: BTreeSet<u32>,
}

pub fn examine(context: &mut Context, manifest: Option<&Manifest>) -> anyhow::Result<Vec<Finding>> {
    let Reply::Agents(agents) = context.order(Command::ListAgents)? else {
        return Err(unexpected());
    };
    let secrets = context.secrets()?;
    let daemon = context.layout.daemon_uid();
    let mut activity = activity(&context.layout)?;
    let operations = manifest.map(Manifest::grantable_names);
    let mut findings = Vec::new();
    for agent in &agents {
        let seen = activity.remove(&agent.name).unwrap_or_default();
        findings.extend(shared_user(agent, &seen, daemon));
        let fix = format!("enigmagent agent rotate {}", agent.name);
        findings.extend(agent.needs_token.then(|| {
            Level::Warning.finding(format!("{} has had no token since a restore", agent.name), &fix)
        }));
        findings.extend(expiry(&format!("the token of {}", agent.name), agent.expires, fix));
        findings.extend(
            operations.iter().flat_map(|operations| unused_grants(agent, &seen, operations)),
        );
    }
    findings.extend(secrets.iter().filter_map(|secret| {
        expiry(
            &format!("the secret {}", secret.name),
            secret.binding.expires,
            format!("enigmagent secret set {}", secret.name),
        )
    }));
    if let Some(manifest) = manifest {
        let used: BTreeSet<_> = manifest
            .secrets_by_service
            .iter()
            .flatten()
            .map(|wanted| &wanted.name)
            .chain(agents.iter().flat_map(|agent| &agent.resolve))
            .collect();
        findings.extend(
            secrets
                .iter()
                .filter(|secret| {
                    !used.contains(&secret.name) && !manifest.is_captured(&secret.name)
                })
                .map(|secret| {
                    let name = &secret.name;
                    Level::Warning.finding(
                        format!("no operation uses the secret {name}"),
                        format!("enigmagent secret rm {name}"),
                    )
                }),
        );
    }
    Ok(findings)
}

fn shared_user(agent: &AgentInfo, seen: &Activity, daemon: u32) -> Option<Finding> {
    let uid = [daemon, 0]
        .into_iter()
        .find(|uid| agent.uid.map_or(seen.uids.contains(uid), |pinned| pinned == *uid))?;
    Some(Level::Warning.finding(
        format!("the agent {} runs as {}, who can change the daemon's files", agent.name, process::user_name(uid)),
        "give the daemon a user of its own with `sudo enigmagent init`, and run the agent as another",
    ))
}

fn expiry(what: &str, expires: Option<Timestamp>, fix: String) -> Option<Finding> {
    let expires = expires.filter(|expires| expires.duration_since(Timestamp::now()) < SOON)?;
    let verb = if expires <= Timestamp::now() { "expired" } else { "expires" };
    Some(Level::Warning.finding(format!("{what} {verb} at {}", time(expires)), fix))
}

/// A grant is unused if it matches no operation, or if an agent that does make calls makes none
/// under it.
fn unused_grants(agent: &AgentInfo, seen: &Activity, operations: &BTreeSet<&str>) -> Vec<Finding> {
    let unmatched = agent.allow.unused(operations);
    let uncalled = agent.allow.unused(&seen.operations.iter().map(String::as_str).collect());
    let finding = |pattern: &String| {
        let why = match unmatched.contains(pattern) {
            true => "matches no operation",
            false if uncalled.contains(pattern) && !seen.operations.is_empty() => {
                "is behind none of its recent calls"
            }
            false => return None,
        };
        let fix = format!("enigmagent agent grant {} --remove '{pattern}'", agent.name);
        Some(Level::Warning.finding(format!("the grant {pattern} of {} {why}", agent.name), fix))
    };
    agent.allow.patterns().iter().filter_map(finding).collect()
}

fn activity(layout: &Layout) -> anyhow::Result<BTreeMap<AgentName, Activity>> {
    let mut all = BTreeMap::<_, Activity>::new();
    let mut lines = Tail::from_end(&layout.audit, RECORDS_READ)?;
    for _ in 0..RECORDS_READ {
        let Some(line) = lines.next_line()? else { break };
        if let Some(call) = Record::parse(line).filter(|record| record.event == "call")
            && let Some(agent) = call.agent.as_ref().and_then(|name| name.parse().ok())
        {
            let seen = all.entry(agent).or_default();
            seen.uids.extend(call.detail("uid").as_u64().and_then(|uid| u32::try_from(uid).ok()));
            seen.operations.extend(call.operation);
        }
    }
    Ok(all)
}
