//! `enigmagent audit`

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context as _;
use serde_json::{Value, json};

use super::context::Context;
use super::output::{Format, counted, emit, emit_json};
use crate::audit::{self, Broken, Record, Tail, Verified};
use crate::custody::vault::Vault;
use crate::model::printable;
use crate::operator::{Command, Reply};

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
            Self::Verify { from, format } => verify(context, from, format),
        }
    }
}

fn tail(context: &Context, count: usize, follow: bool, format: Format) -> anyhow::Result<()> {
    let mut lines = Tail::from_end(&context.layout.audit, count)
        .context("there is no audit log to read here; `enigmagent init` begins one")?;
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

/// Turns records into lines for people.
#[derive(Default)]
pub struct Narrator {
    /// Who called what, by request id, until the outcome comes.
    in_flight: HashMap<String, String>,
}

impl Narrator {
    pub fn tell(&mut self, line: &[u8]) -> String {
        let Some(Record { seq, time, event, id, action, agent, operation, details: record }) =
            Record::parse(line)
        else {
            return "(not a record; run `enigmagent audit verify`)".into();
        };
        let named: Vec<_> = [action, agent, operation].into_iter().flatten().collect();
        let (id, mut subject) = (id.unwrap_or_default(), named.join(" "));
        match event.as_str() {
            "call" => drop(self.in_flight.insert(id, subject.clone())),
            "outcome" => subject = self.in_flight.remove(&id).unwrap_or(format!("id={id}")),
            _ => {}
        }
        let mut details = Vec::new();
        for (key, value) in &record {
            match (key.as_str(), value) {
                ("hash", _) => details.push("(locked)".to_owned()),
                ("via", via) if via == "admin" => details.push("via=admin".to_owned()),
                ("v" | "mac" | "state" | "via" | "message", _) | (_, Value::Null) => {}
                (_, Value::Array(items)) if items.is_empty() => {}
                ("memory" | "metrics" | "launcher" | "keep_tokens", Value::Bool(false)) => {}
                ("sent", Value::Bool(true)) if !record.contains_key("error") => {}
                ("arguments", Value::Object(arguments)) => {
                    subject += &format!(
                        "({})",
                        arguments.iter().map(argument).collect::<Vec<_>>().join(", ")
                    );
                }
                ("secrets", Value::Object(secrets)) => {
                    details.extend(secrets.keys().map(|name| format!("secret={name}")));
                }
                _ => details.push(format!("{key}={}", plain(value))),
            }
        }
        format!(
            "{seq:>6}  {time:.0}  {event:<8}  {}",
            format!("{subject}  {}", details.join(" ")).trim()
        )
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.get("secret").map_or_else(|| other.to_string(), plain),
    }
}

/// An argument keeps its quotes, so that it cannot pass for another part of the line.
pub fn argument((name, value): (&String, &Value)) -> String {
    match (value["length"].as_u64(), value.get("digest")) {
        (Some(length), Some(_)) => format!("{name}=<{}>", counted(length, "byte")),
        _ => format!("{name}={value}"),
    }
}

/// Gives `take` each record of that event and time. A line without `marker` is not even parsed.
pub fn each_recent(
    context: &Context,
    (event, marker): (&str, &str),
    since: Duration,
    mut take: impl FnMut(Record),
) -> anyhow::Result<()> {
    let mut lines = Tail::from_start(&context.layout.audit)
        .context("there is no audit log to read here; `enigmagent init` begins one")?;
    let (marker, since) = (memchr::memmem::Finder::new(marker), jiff::Timestamp::now() - since);
    while let Some(line) = lines.next_line()? {
        let record = marker.find(line).and_then(|_| Record::parse(line));
        record.into_iter().filter(|it| it.event == event && it.time >= since).for_each(&mut take);
    }
    Ok(())
}
