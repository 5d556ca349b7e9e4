//! Each program that was started with `enigmagent run`, and what it did, from the audit log.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::words::Fields;
use crate::audit::{Heading, Record, Story};
use crate::cli::audit::{self, story};
use crate::cli::literal::literal;
use crate::model::ChildId;
use crate::sys::Layout;

const REACH: Duration = Duration::from_secs(30 * 86_400);
const MOST_TASKS: usize = 30;
/// For each task. The others are only counted.
const MOST_REFUSALS: usize = 20;
/// So many fit a link.
const MOST_CHILDREN: usize = 200;

pub struct Tasks {
    /// Newest first.
    pub all: Vec<Task>,
    /// The number of the record before which the next page begins, if there is one.
    pub older: Option<u64>,
}

pub struct Task {
    pub id: ChildId,
    pub agent: String,
    pub program: String,
    pub began: Timestamp,
    pub work: Work,
}

/// That of a token, and of those made from it.
#[derive(Default)]
pub struct Work {
    /// The latest of those that were made from it.
    pub children: Vec<String>,
    /// How often each operation was sent.
    pub calls: BTreeMap<String, usize>,
    pub held: usize,
    pub is_flagged: bool,
    /// How often each request was refused, by the request and the cause.
    pub refusals: BTreeMap<(String, String), usize>,
    pub other_refusals: usize,
}

pub fn read(layout: &Layout, asked: &Fields) -> anyhow::Result<Tasks> {
    let before = asked.get("before").and_then(|seq| seq.parse().ok()).unwrap_or(u64::MAX);
    let (mut all, mut by_token, mut last) = (Vec::new(), HashMap::<String, Work>::new(), None);
    for story in audit::search(layout, audit::recent(REACH, r#""child":"|"event":"delegate""#))? {
        let story = story?;
        let first @ Heading { seq, event, child, .. } = story.first();
        if event != "delegate" {
            let work = child.map(|id| by_token.entry(id.to_owned()).or_default());
            work.into_iter().for_each(|work| work.add(&first, &story));
            continue;
        }
        let Some(made) = story.records().next() else { continue };
        let work = made.text("to").and_then(|id| by_token.remove(id)).unwrap_or_default();
        match (made.detail("tethered") == true, child) {
            (true, _) if seq >= before => {}
            (true, _) if all.len() == MOST_TASKS => return Ok(Tasks { all, older: last }),
            (true, _) => {
                all.extend(Task::of(&made, work));
                last = Some(seq);
            }
            (false, Some(parent)) => {
                let id = made.text("to").unwrap_or_default();
                by_token.entry(parent.to_owned()).or_default().merge(id, work);
            }
            (false, None) => {}
        }
    }
    Ok(Tasks { all, older: None })
}

impl Task {
    /// For a link to its calls.
    pub fn ids(&self) -> String {
        self.work.children.iter().fold(self.id.to_string(), |all, id| all + "," + id)
    }

    fn of(made: &Record, work: Work) -> Option<Self> {
        Some(Self {
            id: made.text("to")?.parse().ok()?,
            agent: literal(made.agent.as_deref()?),
            program: literal(made.text("name").unwrap_or("A program")),
            began: made.time,
            work,
        })
    }
}

impl Work {
    fn add(&mut self, first: &Heading, story: &Story) {
        let operation = literal(first.operation.unwrap_or_default());
        self.held += usize::from(first.event == "held");
        self.is_flagged |= first.event == "flagged";
        match first.event {
            "call" => *self.calls.entry(operation).or_default() += 1,
            "held" | "refused" if !first.is_dry_run() => self.add_records(operation, story),
            _ => {}
        }
    }

    fn add_records(&mut self, operation: String, story: &Story) {
        for record in story.records() {
            let cause = match (&*record.event, record.action.as_deref()) {
                ("call", _) => return *self.calls.entry(operation).or_default() += 1,
                ("refused", _) => story::cause(&record),
                ("lapsed", _) => record.text("message").unwrap_or_default().to_owned(),
                (_, Some("deny")) => "denied by the operator".to_owned(),
                _ => continue,
            };
            let request = format!("{operation} {}", story::request(&record));
            return self.refuse((literal(request.trim()), literal(&cause)), 1);
        }
    }

    fn refuse(&mut self, refusal: (String, String), count: usize) {
        match self.refusals.len() < MOST_REFUSALS || self.refusals.contains_key(&refusal) {
            true => *self.refusals.entry(refusal).or_default() += count,
            false => self.other_refusals += count,
        }
    }

    fn merge(
        &mut self,
        id: &str,
        Self { children, calls, held, is_flagged, refusals, other_refusals }: Self,
    ) {
        self.children.extend([id.to_owned()].into_iter().chain(children));
        self.children.truncate(MOST_CHILDREN);
        calls.into_iter().for_each(|(name, count)| *self.calls.entry(name).or_default() += count);
        refusals.into_iter().for_each(|(refusal, count)| self.refuse(refusal, count));
        (self.held, self.other_refusals) = (self.held + held, self.other_refusals + other_refusals);
        self.is_flagged |= is_flagged;
    }
}
