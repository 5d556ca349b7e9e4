//! One call's records: asked, held, decided, sent and answered. Nothing here is verified.

use jiff::Timestamp;
use serde::Deserialize;

use super::Record;

/// A record that belongs to no call is a story by itself.
pub struct Story {
    /// Oldest first, each with its line end. There is at least one.
    pub(super) lines: Vec<u8>,
    /// The number of the log's latest start or lock, if that is later than the story's first record.
    pub(super) restart: Option<u64>,
}

/// The few fields of a record that searches go by, which are far quicker to read than all.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Heading<'a> {
    pub seq: u64,
    pub time: Timestamp,
    pub event: &'a str,
    pub action: Option<&'a str>,
    pub id: Option<&'a str>,
    pub approval: Option<&'a str>,
    pub agent: Option<&'a str>,
    pub child: Option<&'a str>,
    pub operation: Option<&'a str>,
    error: Option<&'a str>,
    status: Option<u16>,
    /// For an outcome, only a failure has one.
    message: Option<serde::de::IgnoredAny>,
    dry_run: bool,
    passthrough: bool,
}

/// How a story ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    Failed,
    /// It waits for a person.
    Held,
    /// Nothing was sent, because of a check, the operator's denial or a lapse.
    Refused,
    /// It has been approved or sent, and has no outcome.
    Open,
    DryRun,
    Alarm,
    Other,
}

impl Story {
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let whole = &self.lines[..self.lines.len() - 1];
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', whole).chain([whole.len()]);
        let line = |end| &whole[std::mem::replace(&mut start, end + 1)..end];
        Vec::from_iter(ends.map(line)).into_iter()
    }

    pub fn records(&self) -> impl DoubleEndedIterator<Item = Record> {
        self.lines().filter_map(Record::parse)
    }

    pub fn first(&self) -> Heading<'_> {
        self.lines().next().map(Heading::of).unwrap_or_default()
    }

    fn last(&self) -> Heading<'_> {
        self.lines().next_back().map(Heading::of).unwrap_or_default()
    }

    pub fn ending(&self) -> Ending {
        self.end().0
    }

    /// With its last record.
    pub fn end(&self) -> (Ending, Heading<'_>) {
        let last @ Heading { seq, event, action, error, status, message, .. } = self.last();
        let is_cut_off = self.restart > Some(seq);
        let ending = match (event, action) {
            ("outcome", _) if error.is_some() || message.is_some() || status >= Some(400) => {
                Ending::Failed
            }
            ("outcome" | "replay", _) => Ending::Done,
            ("held", _) if is_cut_off && last.passthrough => Ending::Refused,
            ("held", _) => Ending::Held,
            ("refused" | "lapsed", _) | ("operator", Some("deny")) => Ending::Refused,
            ("call", _) | ("operator", Some("approve")) if is_cut_off => Ending::Failed,
            ("call", _) | ("operator", Some("approve")) => Ending::Open,
            ("dry_run", _) => Ending::DryRun,
            ("alarm" | "flagged" | "suspended", _) => Ending::Alarm,
            _ => Ending::Other,
        };
        (ending, last)
    }
}

impl<'a> Heading<'a> {
    /// It is empty for a line that is no record.
    pub fn of(line: &'a [u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run || self.event == "dry_run"
    }
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Held => "held",
            Self::Refused => "refused",
            Self::Open => "open",
            Self::DryRun => "dry_run",
            Self::Alarm => "alarm",
            Self::Other => "other",
        }
    }
}
