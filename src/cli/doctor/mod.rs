//! `enigmagent doctor`: what weakens this installation, each with its fix.

mod access;
mod files;
mod integrity;

use anyhow::bail;
use serde::Serialize;

use super::context::Context;
use super::output::{Format, Reported, counted, emit, emit_json};
use super::{check, connect};
use crate::manifest::Severity;
use crate::model::printable;

#[derive(Serialize)]
pub struct Finding {
    level: Level,
    message: String,
    fix: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    /// Something is exposed or broken. `doctor` fails.
    Error,
    Warning,
}

impl Level {
    fn finding(self, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: self, message: message.into(), fix: fix.into() }
    }
}

pub fn run(context: &mut Context, format: Format) -> anyhow::Result<()> {
    let mut findings = files::examine(&context.layout, context.keys.key_file());
    let (loaded, from_vault) = check::examine(context, true);
    findings.extend(loaded.problems.iter().map(|problem| {
        let level =
            if problem.severity == Severity::Warning { Level::Warning } else { Level::Error };
        level.finding(format!("{}: {}", problem.at, problem.message), &problem.hint)
    }));
    let outdated = connect::outdated(&context.layout).into_iter();
    findings.extend(outdated.map(|preset| Level::Warning.finding(preset.message, preset.fix)));
    match from_vault.and_then(|()| access::examine(context, loaded.manifest.as_ref())) {
        Ok(more) => findings.extend(more),
        Err(error) => findings.push(
            Level::Error.finding("secrets and agents were not examined", format!("{error:#}")),
        ),
    }
    // If the vault cannot be opened, that has been said.
    findings.extend(integrity::examine(context).unwrap_or_default());
    findings.sort_by_key(|finding| finding.level);
    let errors = findings.iter().filter(|finding| finding.level == Level::Error).count();

    if format.json {
        emit_json(&findings)?;
        return if errors == 0 { Ok(()) } else { Err(Reported.into()) };
    }
    for Finding { level, message, fix } in &findings {
        let level = if *level == Level::Error { "error" } else { "warning" };
        emit(format_args!("{level}: {}\n  fix: {}", printable(message), printable(fix)))?;
    }
    if errors > 0 {
        bail!("found {}", counted(errors, "error"));
    }
    emit(format_args!("ok: no errors, {}", counted(findings.len(), "warning")))
}
