//! `enigmagent check`

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context as _, bail};
use serde_json::{Value, json};

use super::context::{Context, unexpected};
use super::output::{Format, Reported, counted, emit, emit_json, joined, say};
use super::service::systemd;
use crate::custody::vault::Unusable;
use crate::manifest::{self, Loaded, Location, Manifest, Problem, SecretUse, Severity};
use crate::operator::{Command, Reply};
use crate::sys::{Layout, supervisor};

#[derive(clap::Args)]
pub struct Check {
    /// Do not open the vault, and so do not check the secrets
    #[arg(long)]
    manifest_only: bool,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let (Loaded { manifest, problems, .. }, from_vault) = examine(context, !self.manifest_only);
        if self.format.json {
            emit_json(&problems.iter().map(as_json).collect::<Value>())?;
        } else if problems.iter().next().is_some() {
            say!("{problems}");
        }
        from_vault.context("the secrets were not checked (--manifest-only skips them)")?;
        match (problems.count(Severity::Unusable), manifest) {
            (0, _) if self.format.json => Ok(()),
            (0, Some(manifest)) => {
                let unchecked = if self.manifest_only { "; secrets not checked" } else { "" };
                emit(format_args!(
                    "ok: {}{unchecked}",
                    counted(manifest.operations.len(), "operation")
                ))
            }
            _ if self.format.json => Err(Reported.into()),
            (errors, _) => bail!("the manifest has {}", counted(errors, "error")),
        }
    }
}

/// Loads the manifest as the daemon does, and holds it against the socket unit and the vault. The
/// second result says whether the vault could be opened.
pub fn examine(context: &mut Context, with_vault: bool) -> (Loaded, anyhow::Result<()>) {
    let mut loaded = manifest::load(&context.layout);
    loaded.problems.extend(
        loaded.manifest.as_ref().and_then(|manifest| socket_mismatch(&context.layout, manifest)),
    );
    let needs_vault = with_vault && !loaded.secrets.is_empty();
    let found = if needs_vault { secret_problems(context, &loaded) } else { Ok(Vec::new()) };
    let from_vault = found.map(|found| loaded.problems.extend(found));
    let names_agents = |manifest: &&Manifest| {
        with_vault && manifest.policy.scopes().any(|scope| !scope.agents.is_empty())
    };
    let found = loaded
        .manifest
        .as_ref()
        .filter(names_agents)
        .map(|manifest| agent_problems(context, manifest));
    let from_vault = from_vault
        .and(found.transpose().map(|found| loaded.problems.extend(found.into_iter().flatten())));
    (loaded, from_vault)
}

/// A misspelt name would leave an agent without its rule.
fn agent_problems(context: &mut Context, manifest: &Manifest) -> anyhow::Result<Vec<Problem>> {
    let Reply::Agents(agents) = context.order(Command::ListAgents)? else {
        return Err(unexpected());
    };
    let globs = manifest
        .policy
        .scopes()
        .flat_map(|scope| scope.agents.iter().map(move |glob| (scope, glob)));
    let unmatched = globs.filter(|(_, glob)| {
        glob.to_string() != "*" && !agents.iter().any(|agent| glob.matches(agent.name.as_str()))
    });
    let hint = "add that agent, or correct `agents`; `enigmagent agent list` shows the names";
    Ok(unmatched
        .map(|(scope, glob)| {
            scope.at.problem(Severity::Unusable, format!("\"{glob}\" matches no agent"), hint)
        })
        .collect())
}

fn socket_mismatch(layout: &Layout, manifest: &Manifest) -> Option<Problem> {
    let unit = (layout.is_system && supervisor::is_systemd_running())
        .then(systemd::socket_addresses)??;
    let wanted = Vec::from_iter(manifest.listen.tcp);
    let named = |addresses: &[SocketAddr]| {
        if addresses.is_empty() { "no port".to_owned() } else { joined(addresses) }
    };
    let lines: Vec<String> =
        wanted.iter().map(|address| format!(", ListenStream={address}")).collect();
    (unit != wanted).then(|| {
        Location { file: layout.manifest().into(), line: None }.problem(
            Severity::Unusable,
            format!("the manifest has {}, and enigmagent.socket has {}", named(&wanted), named(&unit)),
            format!(
                "change `tcp`; or run `systemctl edit enigmagent.socket`, add the lines [Socket], ListenStream=, ListenStream={}{}, and restart the socket",
                layout.agent_socket().display(),
                lines.concat()
            ),
        )
    })
}

fn secret_problems(context: &mut Context, loaded: &Loaded) -> anyhow::Result<Vec<Problem>> {
    let bindings: BTreeMap<_, _> =
        context.secrets()?.into_iter().map(|secret| (secret.name, secret.binding)).collect();
    let admitted =
        |wanted: &SecretUse| bindings.get(&wanted.name).ok_or(Unusable::Missing)?.admits(wanted);
    let storeless = |wanted: &SecretUse| {
        let (name, store) = (&wanted.name, &bindings.get(&wanted.name)?.reference.as_ref()?.store);
        (!loaded.manifest.as_ref()?.stores.contains_key(store)).then(|| {
            let message = format!("the secret {name} is in a store that the manifest lacks");
            wanted.at.problem(Severity::Unusable, message, format!("add a [stores.{store}] table"))
        })
    };
    let problem =
        |wanted| admitted(wanted).map_or_else(|why| why.problem(wanted), |()| storeless(wanted));
    Ok(loaded.secrets.iter().filter_map(problem).collect())
}

fn as_json(problem: &Problem) -> Value {
    json!({
        "file": problem.at.file.to_string_lossy(),
        "line": problem.at.line,
        "level": if problem.severity == Severity::Warning { "warning" } else { "error" },
        "message": problem.message,
        "hint": problem.hint,
    })
}
