//! `enigmagent audit`

mod narrator;
mod search;
pub mod story;

use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use serde_json::json;

pub use narrator::Narrator;

use super::context::Context;
use super::output::{Format, counted, emit, emit_json};
use crate::audit::{self, Broken, Query, Search, Tail, Verified};
use crate::custody::vault::Vault;
use crate::model::printable;
use crate::operator::{Command, Reply};
use crate::sys::Layout;

const NO_LOG: &str = "there is no audit log to read here; `enigmagent init` begins one";

#[derive(clap::Subcommand)]
pub enum AuditCommand {
    /// Show the latest records
    Tail {
        /// How many
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
        lines: usize,
        /// Keep showing records as they are written
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Find calls in the whole log, newest first, each with all that became of it
    Search(search::Options),
    /// Check the whole chain, and name the first record that was edited, removed or reordered
    Verify {
        /// Start after this record, to check what follows a break that you know of
        #[arg(long, value_name = "SEQ")]
        from: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
}

impl AuditCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Tail { lines, follow, format } => tail(context, lines, follow, format),
            Self::Search(options) => options.show(search(&context.layout, options.query())?),
            Self::Verify { from, format } => verify(context, from, format),
        }
    }
}

fn tail(context: &Context, count: usize, follow: bool, format: Format) -> anyhow::Result<()> {
    let mut lines = Tail::from_end(&context.layout.audit, count).context(NO_LOG)?;
    let mut narrator = Narrator::default();
    loop {
        while let Some(line) = lines.next_line()? {
            let text = if format.json {
                String::from_utf8_lossy(line).into()
            } else {
                narrator.tell(line)
            };
            emit(printable(&text))?;
        }
        if !follow {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The outer error is a failure to look.
pub fn verdict(
    context: &mut Context,
    from: Option<u64>,
) -> anyhow::Result<Result<Verified, Broken>> {
    let key = context.key()?;
    let sealed = Vault::read(&context.layout.vault())?;
    let content = sealed.open(&key)?;
    // A running daemon knows how far the log has got since its last checkpoint.
    let running = match context.daemon()?.map(|_| context.order(Command::Status)).transpose()? {
        Some(Reply::Status(status)) => Some(status.audit),
        _ => None,
    };
    Ok(audit::verify(&context.layout, &content.audit_key, sealed.header().audit, running, from))
}

fn verify(context: &mut Context, from: Option<u64>, format: Format) -> anyhow::Result<()> {
    let verdict = verdict(context, from)?;
    if format.json {
        let mut told = verdict
            .as_ref()
            .map_or_else(|broken| json!({ "message": broken.to_string() }), |tally| json!(tally));
        told["ok"] = verdict.is_ok().into();
        emit_json(&told)?;
    }
    let Verified { records, while_locked, unsealed } =
        verdict.context("the audit log does not verify")?;
    if format.json {
        return Ok(());
    }
    let caveat = match (while_locked, unsealed) {
        (0, _) => String::new(),
        (_, 0) => format!(", {while_locked} of them written while locked"),
        _ => format!(
            ", {while_locked} of them written while locked; the next unlock seals the last {unsealed}"
        ),
    };
    emit(format_args!("ok: {}{caveat}", counted(records, "record")))
}

/// The stories that meet the query, newest first.
pub fn search(layout: &Layout, query: Query) -> anyhow::Result<Search> {
    Search::new(&layout.audit, query).context(NO_LOG)
}

/// For the stories of the last `length` of time that have this text, which is a regular expression.
pub fn recent(length: Duration, pattern: &str) -> Query {
    let pattern = regex::bytes::Regex::new(pattern).expect("the pattern is ours");
    Query { since: Some(Timestamp::now() - length), pattern: Some(pattern), ..Query::default() }
}
