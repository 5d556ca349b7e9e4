//! `enigmagent check`

use std::net::SocketAddr;

use anyhow::{Context as _, bail};
use serde_json::{Value, json};

use super::context::{Context, unexpected};
use super::output::{Format, Reported, counted, emit, emit_json, joined, say};
use super::service::systemd;
use crate::manifest::{self, Loaded, Location, Manifest, PolicyTest, Problem, Severity};
use crate::operator::{Command, Reply, needs_vault, vault_problems};
use crate::selftest;
use crate::sys::{Layout, supervisor};

#[derive(clap::Args)]
pub struct Check {
    /// Do not open the vault, and so do not check the secrets or the tests that name an agent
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
            (0, Some(manifest)) => emit(self.summary(&manifest)),
            _ if self.format.json => Err(Reported.into()),
            (errors, _) => bail!("the manifest has {}", counted(errors, "error")),
        }
    }

    fn summary(&self, Manifest { operations, policy, .. }: &Manifest) -> String {
        let is_skipped = |test: &&PolicyTest| self.manifest_only && test.agent.is_some();
        let skipped = policy.tests.iter().filter(is_skipped).count();
        let mut text = format!("ok: {}", counted(operations.len(), "operation"));
        if policy.tests.len() > skipped {
            text += &format!(", {} passed", counted(policy.tests.len() - skipped, "test"));
        }
        match skipped {
            _ if !self.manifest_only => text,
            0 => text + "; secrets not checked",
            _ => {
                format!("{text}; secrets and {} of an agent not checked", counted(skipped, "test"))
            }
        }
    }
}

/// Loads the manifest as the daemon does, runs its tests, and holds it against the socket unit and
/// the vault. The second result says whether the vault could be opened.
pub fn examine(context: &mut Context, with_vault: bool) -> (Loaded, anyhow::Result<()>) {
    let mut loaded = manifest::load(&context.layout);
    loaded.problems.extend(
        loaded.manifest.as_ref().and_then(|manifest| socket_mismatch(&context.layout, manifest)),
    );
    loaded.problems.extend(loaded.manifest.iter().flat_map(selftest::policy::failures));
    let mut from_vault = Ok(());
    if with_vault && needs_vault(loaded.manifest.as_ref(), &loaded.secrets) {
        from_vault = against_vault(context, &loaded).map(|found| loaded.problems.extend(found));
    }
    (loaded, from_vault)
}

fn against_vault(context: &mut Context, loaded: &Loaded) -> anyhow::Result<Vec<Problem>> {
    let secrets = context.secrets()?;
    let Reply::Agents(agents) = context.order(Command::ListAgents)? else {
        return Err(unexpected());
    };
    Ok(vault_problems(loaded.manifest.as_ref(), &loaded.secrets, &secrets, &agents))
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

fn as_json(problem: &Problem) -> Value {
    json!({
        "file": problem.at.file.to_string_lossy(),
        "line": problem.at.line,
        "level": if problem.severity == Severity::Warning { "warning" } else { "error" },
        "message": problem.message,
        "hint": problem.hint,
    })
}
