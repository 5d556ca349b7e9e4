//! The daemon's own log, on standard error.

use std::fmt;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(clap::Args)]
pub struct Logging {
    /// How much to log: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "ENIGMAGENT_LOG", default_value = "info")]
    log: LevelFilter,
    /// [default: journal if that is where standard error goes, and otherwise text]
    #[arg(long, value_name = "FORMAT", env = "ENIGMAGENT_LOG_FORMAT")]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// A priority prefix and no time, which journald adds
    Journal,
}

impl Logging {
    /// Only our own events are logged, at any level: a library's could show a header or a URL.
    pub fn start(&self) {
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format.unwrap_or(if is_journal() {
            Format::Journal
        } else {
            Format::Text
        }) {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
            Format::Journal => lines.event_format(Journal).boxed(),
        };
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), self.log);
        tracing_subscriber::registry().with(lines).with(ours).init();
    }
}

/// The variable is inherited, so it counts only if it names the stream that we really have.
fn is_journal() -> bool {
    let stream =
        io::stderr().as_fd().try_clone_to_owned().and_then(|fd| std::fs::File::from(fd).metadata());
    let ours = stream.map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    ours.is_ok_and(|ours| std::env::var("JOURNAL_STREAM").is_ok_and(|named| named == ours))
}

struct Journal;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Journal
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        message.lines().try_for_each(|line| writeln!(out, "<{priority}>{line}"))
    }
}
