//! `enigmagent selftest`

use anyhow::ensure;

use super::context::{Context, unexpected};
use super::output::{Format, counted, emit, emit_json, joined};
use crate::model::OperationName;
use crate::operator::{Command, Reply};
use crate::selftest::{Exposure, Failure, Report};

#[derive(clap::Args)]
pub struct Selftest {
    /// Fail also for what a fooled agent could still do
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

impl Selftest {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let Reply::Selftest(report) = context.order(Command::Selftest)? else {
            return Err(unexpected());
        };
        if self.format.json {
            emit_json(&report)?
        } else {
            show(&report)?
        }
        ensure!(
            report.failures.is_empty(),
            "{} did not come out right",
            counted(report.failures.len(), "dry run")
        );
        ensure!(
            !self.strict || report.exposures.is_empty(),
            "found {}",
            counted(report.exposures.len(), "exposure")
        );
        Ok(())
    }
}

fn show(Report { allowed, refused, failures, untested, exposures }: &Report) -> anyhow::Result<()> {
    if allowed + refused + failures.len() + untested.len() + exposures.len() == 0 {
        return emit("Nothing to try: there is no agent, or no operation.");
    }
    emit(format_args!(
        "{} decided, and {} refused for the right reason.",
        counted(*allowed, "honest call"),
        counted(*refused, "hostile call")
    ))?;
    for Failure { agent, operation, message } in failures {
        emit(format_args!("failed: {operation}, as {agent}: {message}"))?;
    }
    if !untested.is_empty() {
        emit(format_args!(
            "not tried: {}\n  fix: give `examples` to each parameter with an unusual schema",
            some(untested)
        ))?;
    }
    emit(if exposures.is_empty() {
        "\nFound nothing that a fooled agent could do unasked."
    } else {
        "\nIf it were fooled:"
    })?;
    exposures.iter().try_for_each(|Exposure { agent, message, operations, fix, .. }| {
        let colon = if operations.is_empty() { "" } else { ": " };
        emit(format_args!("{agent} {message}{colon}{}\n  fix: {fix}", some(operations)))
    })
}

fn some(names: &[OperationName]) -> String {
    match names.split_at_checked(8) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", joined(first), rest.len())
        }
        _ => joined(names),
    }
}
