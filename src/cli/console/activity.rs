//! The end of the audit log, as rows and as a chart of the last hour.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::audit::{Record, Tail};
use crate::cli::approvals::literal;
use crate::cli::audit::argument;
use crate::sys::Layout;

const MOST_RECORDS: usize = 20_000;
const STALE_AFTER: Duration = Duration::from_secs(30);
const MOST_ROWS: usize = 200;
const LONGEST_ARGUMENTS: usize = 300;
const MINUTES: usize = 60;
const CHART_HEIGHT: usize = 100;
/// The first four are calls, and are charted.
pub const KINDS: [&str; 6] = ["done", "failed", "held", "refused", "alarm", "other"];

/// The log as far as it has been read, which is kept between refreshes.
pub struct Recent {
    lines: Tail,
    count: usize,
    rows: Vec<Row>,
    /// For each call with no outcome yet, its row.
    in_flight: HashMap<String, usize>,
    read_at: Instant,
}

pub struct Activity {
    pub filter: Filter,
    pub agents: BTreeSet<String>,
    /// Newest first.
    pub rows: Vec<Row>,
    pub totals: [usize; 4],
    pub busiest_minute: usize,
    pub bars: Vec<Bar>,
    /// The last hour has more records than were read.
    pub is_partial: bool,
}

pub struct Filter {
    pub agent: String,
    pub kind: String,
    pub text: String,
}

#[derive(Clone)]
pub struct Row {
    pub time: Timestamp,
    pub kind: &'static str,
    pub agent: String,
    pub subject: String,
    pub arguments: String,
    pub result: String,
}

/// One kind's part of one minute's column.
pub struct Bar {
    pub kind: &'static str,
    pub count: usize,
    pub x: usize,
    pub y: usize,
    pub height: usize,
}

impl Filter {
    pub fn of(query: &HashMap<String, String>) -> Self {
        let [agent, kind, text] = ["agent", "kind", "text"]
            .map(|name| query.get(name).map_or("", |text| text.trim()).to_owned());
        Self { agent, kind, text }
    }

    fn admits(&self, row: &Row) -> bool {
        let has_text = |text: &&String| text.to_lowercase().contains(&self.text.to_lowercase());
        (self.agent.is_empty() || self.agent == row.agent)
            && (self.kind.is_empty() || self.kind == row.kind)
            && [&row.subject, &row.arguments, &row.result].iter().any(has_text)
    }
}

impl Recent {
    /// Reads what is new. With too much to catch up on, or to keep, it starts again near the end.
    pub fn update(known: Option<Self>, layout: &Layout) -> anyhow::Result<Self> {
        let is_current =
            |it: &Self| it.read_at.elapsed() < STALE_AFTER && it.count < 2 * MOST_RECORDS;
        let mut recent = match known.filter(is_current) {
            Some(recent) => recent,
            None => Self {
                lines: Tail::from_end(&layout.audit, MOST_RECORDS)?,
                count: 0,
                rows: Vec::new(),
                in_flight: HashMap::new(),
                read_at: Instant::now(),
            },
        };
        let Self { lines, count, rows, in_flight, read_at } = &mut recent;
        while *count < 2 * MOST_RECORDS
            && let Some(line) = lines.next_line()?
        {
            *count += 1;
            let record = Record::parse(line).unwrap_or_default();
            let id = record.id.clone().unwrap_or_default();
            if record.event != "outcome" {
                in_flight.extend((record.event == "call").then_some((id, rows.len())));
                rows.push(Row::of(&record));
            } else if let Some(at) = in_flight.remove(&id) {
                rows[at].conclude(&record);
            }
        }
        *read_at = Instant::now();
        Ok(recent)
    }
}

pub fn summarise(Recent { rows, count, .. }: &Recent, filter: Filter) -> Activity {
    let now = Timestamp::now();
    let age =
        |row: &Row| usize::try_from(now.as_second() / 60 - row.time.as_second() / 60).unwrap_or(0);
    let is_partial = *count >= MOST_RECORDS && rows.first().is_some_and(|row| age(row) < MINUTES);
    let agents = rows.iter().map(|row| row.agent.clone()).filter(|name| !name.is_empty()).collect();
    let rows: Vec<_> = rows.iter().filter(|row| filter.admits(row)).collect();

    let (mut minutes, mut totals) = ([[0; 4]; MINUTES], [0; 4]);
    for row in rows.iter().filter(|row| age(row) < MINUTES) {
        if let Some(kind) = KINDS[..4].iter().position(|kind| *kind == row.kind) {
            minutes[MINUTES - 1 - age(row)][kind] += 1;
            totals[kind] += 1;
        }
    }
    let busiest_minute = minutes.iter().map(|counts| counts.iter().sum()).max().unwrap_or(0);
    let rows = rows.into_iter().rev().take(MOST_ROWS).cloned().collect();
    Activity {
        filter,
        agents,
        rows,
        totals,
        busiest_minute,
        bars: bars(&minutes, busiest_minute),
        is_partial,
    }
}

fn bars(minutes: &[[usize; 4]], busiest: usize) -> Vec<Bar> {
    let mut bars = Vec::new();
    for (minute, counts) in minutes.iter().enumerate() {
        // With room at the top, since each part is rounded up.
        let mut y = CHART_HEIGHT + counts.len() + 1;
        for (kind, count) in KINDS.into_iter().zip(*counts).filter(|(_, count)| *count > 0) {
            let height = (count * CHART_HEIGHT).div_ceil(busiest);
            y -= height;
            bars.push(Bar { kind, count, x: minute * 10, y, height });
        }
    }
    bars
}

impl Row {
    fn of(record: &Record) -> Self {
        let text = |key| literal(record.detail(key).as_str().unwrap_or_default());
        let [action, agent, operation] = [&record.action, &record.agent, &record.operation]
            .map(|name| literal(name.as_deref().unwrap_or_default()));
        let join = |parts: &[String], by| {
            parts.iter().filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join(by)
        };
        let (kind, result) = match &*record.event {
            "call" => ("other", "no outcome yet".to_owned()),
            "held" => ("held", text("rule")),
            "refused" => ("refused", join(&[text("error"), text("rule")], ": ")),
            "alarm" => ("alarm", text("cause").replace('_', " ")),
            "suspended" => ("alarm", format!("suspended for {}", text("cause"))),
            "flagged" => {
                let signs: Vec<_> = record.list("signs").map(literal).collect();
                ("alarm", format!("flagged: {}", signs.join(", ")))
            }
            "operator" => ("other", format!("operator: {}", action.replace('_', " "))),
            _ => (
                "other",
                join(
                    &[literal(&record.event).replace('_', " "), text("cause"), text("message")],
                    ": ",
                ),
            ),
        };
        let arguments: Vec<_> =
            record.detail("arguments").as_object().into_iter().flatten().map(argument).collect();
        let mut arguments = literal(&arguments.join(", "));
        if let Some((end, _)) = arguments.char_indices().nth(LONGEST_ARGUMENTS) {
            arguments.replace_range(end.., "…");
        }
        Self {
            time: record.time,
            kind,
            agent,
            subject: join(&[operation, text("secret")], " "),
            arguments,
            result,
        }
    }

    fn conclude(&mut self, outcome: &Record) {
        let status = outcome.detail("status").as_u64().unwrap_or(0);
        let what = outcome.detail("error").as_str().map_or(status.to_string(), literal);
        self.kind =
            if outcome.detail("error").is_null() && status < 400 { "done" } else { "failed" };
        self.result = format!("{what} in {} ms", outcome.detail("ms").as_u64().unwrap_or(0));
    }
}
