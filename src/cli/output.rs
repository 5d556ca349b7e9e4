//! Writing results and talk.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use clap::error::{ContextKind, ContextValue, ErrorKind};
use jiff::Timestamp;

pub use enigmagent_import::Misuse;

use crate::model::{Host, printable};

/// Talk, to stderr. Unlike `eprintln!`, it does not panic if that has been closed.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), "{}", $crate::cli::output::harmless(&format!($($argument)*)));
    }};
}
pub(super) use say;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// A failure that needs no further message.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct Reported;

/// Much of what is printed was chosen by an agent, an API or the daemon's user. None of it may
/// drive the terminal.
pub fn harmless(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// A line of the result, to stdout. A reader that has left, such as `head`, is told nothing more.
pub fn emit(line: impl Display) -> anyhow::Result<()> {
    let (mut out, line) = (io::stdout().lock(), line.to_string());
    let line = if out.is_terminal() { harmless(&line) } else { line };
    writeln!(out, "{line}").map_err(unwritten)
}

/// A whole text, to stdout. Only a terminal gets a line end that the text does not have.
pub fn emit_exactly<'a>(pieces: impl IntoIterator<Item = &'a str>) -> anyhow::Result<()> {
    let (out, mut pieces) = (io::stdout().lock(), pieces.into_iter());
    if out.is_terminal() {
        return emit(String::from_iter(pieces).replace("\r\n", "\n").trim_end_matches('\n'));
    }
    let mut out = io::BufWriter::with_capacity(1 << 16, out);
    let written = pieces.try_for_each(|piece| out.write_all(piece.as_bytes()));
    written.and_then(|()| out.flush()).map_err(unwritten)
}

pub fn unwritten(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Reported.into(),
        _ => anyhow::Error::new(error).context("cannot write the result"),
    }
}

pub fn emit_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    emit(serde_json::to_string_pretty(value)?)
}

pub fn emit_table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.min(60)));
        cells.collect::<String>().trim_end().to_owned()
    };
    emit(rows.iter().map(line).collect::<Vec<_>>().join("\n"))
}

pub fn time(moment: Timestamp) -> String {
    format!("{moment:.0}")
}

pub fn joined(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// `1 secret`, `2 secrets`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A word that does not fit the command line may be a secret typed in the wrong place, so the
/// error must not carry it into a log.
pub fn without_stray_values(mut error: clap::Error) -> clap::Error {
    let kind = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::ValueValidation | ErrorKind::TooManyValues => ContextKind::InvalidValue,
        _ => return error,
    };
    let is_flag = |word: &str| {
        word.len() <= 32
            && word.strip_prefix("--").is_some_and(|name| {
                name.starts_with(char::is_lowercase)
                    && name.chars().all(|c| c.is_ascii_lowercase() || c == '-')
            })
    };
    if !matches!(error.get(kind), Some(ContextValue::String(word)) if is_flag(word)) {
        error.insert(kind, ContextValue::String("…".into()));
        let usage = error.get(ContextKind::Usage).map(ToString::to_string).unwrap_or_default();
        let tip = if kind == ContextKind::InvalidArg && usage.contains("-- <COMMAND>") {
            "put `--` before the program's name"
        } else {
            "it is not repeated here, in case it is a secret"
        };
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// Without a daemon, a command runs the code that would otherwise write to the daemon's log.
pub fn show_warnings() {
    use tracing_subscriber::prelude::*;

    let ours = tracing_subscriber::filter::Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), tracing::Level::WARN);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).without_time();
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Says so if a public suffix makes one of them cover less than it seems to.
pub fn warn_of_domains<'a>(domains: impl IntoIterator<Item = &'a Host>) {
    let warnings = std::collections::BTreeSet::from_iter(
        domains.into_iter().filter_map(Host::coverage_warning),
    );
    warnings.iter().for_each(|warning| say!("warning: {warning}"));
}

/// With every hidden character as an escape, even in a pipe, which often ends at a terminal.
pub fn emit_escaped_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    emit(harmless(&serde_json::to_string_pretty(value)?))
}
