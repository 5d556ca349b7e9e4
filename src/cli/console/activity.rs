//! One page of the audit log's stories, and a chart of the last hour.

use std::time::Duration;

use jiff::Timestamp;

use super::chart::Chart;
use super::words::Fields;
use crate::audit::{Ending, Query, Story};
use crate::cli::audit::search;
use crate::cli::audit::story::Told;
use crate::sys::Layout;

const MOST_ROWS: usize = 200;
const LONGEST_ARGUMENTS: usize = 300;
const MINUTES: usize = 60;
/// The first four are charted.
pub const ENDINGS: [Ending; 8] = [
    Ending::Done,
    Ending::Failed,
    Ending::Held,
    Ending::Refused,
    Ending::Open,
    Ending::DryRun,
    Ending::Alarm,
    Ending::Other,
];
const FILTERS: [&str; 5] = ["agent", "operation", "id", "kind", "text"];

pub struct Activity {
    asked: Fields,
    /// Newest first.
    pub rows: Vec<Told>,
    /// The queries of other pages with the same filters, if there are such.
    pub older: Option<String>,
    pub newest: Option<String>,
    pub totals: [usize; 4],
    pub chart: Chart,
}

impl Activity {
    pub fn read(layout: &Layout, asked: &Fields) -> anyhow::Result<Self> {
        let (query, text) = (query(asked), asked.get("text").map(|text| text.to_lowercase()));
        let fits =
            |story: &Story| text.as_ref().is_none_or(|text| has_text(&Told::of(story), text));
        let before = asked.get("before").and_then(|seq| seq.parse().ok());

        let found = search(layout, Query { before, ..query.clone() })?;
        let found = found.filter(|story| story.as_ref().map_or(true, fits)).take(MOST_ROWS + 1);
        let mut rows =
            found.map(|story| story.map(|it| Told::of(&it))).collect::<Result<Vec<_>, _>>()?;
        let link = |before: Option<u64>| {
            let mut link = form_urlencoded::Serializer::new(String::new());
            link.extend_pairs(FILTERS.iter().filter_map(|name| Some((name, asked.get(*name)?))));
            link.extend_pairs(before.map(|seq| ("before", seq.to_string()))).finish()
        };
        let older = (rows.len() > MOST_ROWS).then(|| link(Some(rows[MOST_ROWS - 1].seq)));
        rows.truncate(MOST_ROWS);
        if query.ids.is_empty() {
            rows.iter_mut().filter_map(|row| row.arguments.as_mut()).for_each(shorten);
        }

        let (now, mut minutes, mut totals) = (Timestamp::now(), [[0.0; 4]; MINUTES], [0; 4]);
        let since = Some(now - Duration::from_secs(60 * MINUTES as u64));
        // If nothing in the whole log fits, there is no need to read a part of it again.
        let has_any = before.is_some() || !rows.is_empty();
        let recent = has_any.then(|| search(layout, Query { since, ..query })).transpose()?;
        for story in recent.into_iter().flatten() {
            let story = story?;
            let (ending, last) = story.end();
            let age =
                usize::try_from(now.as_second() / 60 - last.time.as_second() / 60).unwrap_or(0);
            let kind = ENDINGS[..4].iter().position(|it| *it == ending);
            if let Some(kind) = kind.filter(|_| age < MINUTES && !last.is_dry_run() && fits(&story))
            {
                minutes[MINUTES - 1 - age][kind] += 1.0;
                totals[kind] += 1;
            }
        }
        let (newest, chart) = (before.map(|_| link(None)), Chart::of(&minutes));
        Ok(Self { asked: asked.clone(), rows, older, newest, totals, chart })
    }

    /// What a filter's field holds.
    pub fn asked(&self, name: &str) -> &str {
        self.asked.get(name).map_or("", String::as_str)
    }
}

fn query(asked: &Fields) -> Query {
    let ending =
        ENDINGS.into_iter().find(|it| asked.get("kind").is_some_and(|name| name == it.name()));
    let ids = asked.get("id").into_iter().flat_map(|ids| ids.split(','));
    Query {
        agent: asked.get("agent").cloned(),
        operation: asked.get("operation").cloned(),
        ids: ids.map(|id| id.trim().to_ascii_lowercase()).collect(),
        ending,
        ..Query::default()
    }
}

fn has_text(told: &Told, text: &str) -> bool {
    let steps = told.steps.iter().map(|step| format!("{} {}", step.verb, step.text));
    let mut parts = [&told.subject].into_iter().chain(&told.arguments).cloned().chain(steps);
    parts.any(|part| part.to_lowercase().contains(text))
}

fn shorten(arguments: &mut String) {
    if let Some((end, _)) = arguments.char_indices().nth(LONGEST_ARGUMENTS) {
        arguments.replace_range(end.., "…");
    }
}
