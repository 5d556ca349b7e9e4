//! `enigmagent check`

use anyhow::{Context as _, bail};
use serde_json::{Value, json};

use super::context::Context;
use super::output::{Format, Reported, counted, emit, emit_json, say};
use crate::custody::vault::Vault;
use crate::manifest::{self, Loaded, Problem, SecretUse, Severity};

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
        let Loaded { manifest, mut problems, secrets } = manifest::load(&context.layout);
        let with_vault = !self.manifest_only && !secrets.is_empty();
        let from_vault =
            if with_vault { secret_problems(context, &secrets) } else { Ok(Vec::new()) };
        let from_vault = from_vault.map(|found| problems.extend(found));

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

fn secret_problems(context: &mut Context, uses: &[SecretUse]) -> anyhow::Result<Vec<Problem>> {
    let key = context.key()?;
    Ok(Vault::read(&context.layout.vault())?.open(&key)?.problems(uses).collect())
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
