//! Finding stories in the whole log, newest first.
//!
//! It reads backwards, so a call's later records come first. They wait until its first record has
//! been read. Few lines are parsed: the others lack some text that each match must have.

use std::path::Path;

use jiff::Timestamp;
use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::backwards::Backwards;
use super::story::{Ending, Heading, Story};
use crate::sys::FileError;

/// A story must meet all that is set here.
#[derive(Clone, Default)]
pub struct Query {
    pub agent: Option<String>,
    pub operation: Option<String>,
    /// One of these is of its requests, of its approval, or of the child token that asked.
    pub ids: Vec<String>,
    pub ending: Option<Ending>,
    /// One of its records is no older.
    pub since: Option<Timestamp>,
    /// Its first record has a lower number.
    pub before: Option<u64>,
    /// It is found in the text of its records.
    pub pattern: Option<Regex>,
}

pub struct Search {
    lines: Backwards,
    sieve: Sieve,
    waiting: Waiting,
    /// The number of the latest start or lock, which no call in flight outlasts.
    restart: Option<u64>,
}

struct Sieve {
    query: Query,
    /// One of each list is in the text of every story that meets the query.
    needles: Vec<Vec<Finder<'static>>>,
    /// The query's time, to the second, as a record writes it.
    since: Option<String>,
}

/// The later records of stories whose start has yet to be read.
struct Waiting {
    /// By the id of their call.
    outcomes: foldhash::HashMap<[u8; 16], Vec<u8>>,
    /// By the id of their approval.
    sequels: foldhash::HashMap<String, Vec<u8>>,
    approval: Finder<'static>,
}

/// The members that a line begins with. They come before any text that an agent chose.
struct Start<'a> {
    seq: u64,
    time: &'a [u8],
    event: &'a [u8],
    id: Option<[u8; 16]>,
}

impl Search {
    pub fn new(folder: &Path, query: Query) -> Result<Self, FileError> {
        let wanted = [
            ("\"agent\":", query.agent.as_slice()),
            ("\"operation\":", query.operation.as_slice()),
            ("", &query.ids[..]),
        ];
        let finders = |(key, values): (&str, &[String])| {
            values.iter().map(|it| Finder::new(&format!("{key}\"{it}\"")).into_owned()).collect()
        };
        let needles = wanted.into_iter().filter(|it| !it.1.is_empty()).map(finders).collect();
        let since = query.since.map(|time| time.strftime("%FT%T").to_string());
        let (outcomes, sequels) = Default::default();
        Ok(Self {
            lines: Backwards::open(folder)?,
            sieve: Sieve { query, needles, since },
            waiting: Waiting { outcomes, sequels, approval: Finder::new("\"approval\":\"") },
            restart: None,
        })
    }

    fn find_next(&mut self) -> Result<Option<Story>, FileError> {
        let Self { lines, sieve, waiting, restart } = self;
        let mut story = Story { lines: Vec::new(), restart: *restart };
        loop {
            let since = sieve.query.since.filter(|_| waiting.is_empty());
            let Some(line) = lines.previous(since)? else { break };
            let Some(start) = Start::of(line) else { continue };
            let is_lock = || start.event == b"operator" && Heading::of(line).action == Some("lock");
            if restart.is_none() && (start.event == b"start" || is_lock()) {
                (*restart, story.restart) = (Some(start.seq), Some(start.seq));
            }
            let is_old = sieve.since.as_ref().is_some_and(|since| start.time < since.as_bytes());
            if waiting.join(line, &start, is_old, &mut story.lines)
                && sieve.query.before.is_none_or(|before| start.seq < before)
                && sieve.admits(&story)
            {
                return Ok(Some(story));
            }
        }
        // Retention has removed the starts of these.
        let is_early = |story: &Story| sieve.query.before.is_none_or(|it| story.first().seq < it);
        let mut rest =
            std::iter::from_fn(|| Some(Story { lines: waiting.take_newest()?, restart: *restart }));
        Ok(rest.find(|story| is_early(story) && sieve.admits(story)))
    }
}

impl Iterator for Search {
    type Item = Result<Story, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.find_next().transpose()
    }
}

impl Sieve {
    fn admits(&self, story: &Story) -> bool {
        let Query { agent, operation, ids, ending, pattern, .. } = &self.query;
        let fits = |wanted: &[String], found: &[Option<&str>]| {
            wanted.is_empty() || wanted.iter().any(|it| found.contains(&Some(it)))
        };
        let has_names = |it: Heading| {
            fits(agent.as_slice(), &[it.agent])
                && fits(operation.as_slice(), &[it.operation])
                && fits(ids, &[it.id, it.approval, it.child])
        };
        self.needles.iter().all(|any| any.iter().any(|it| it.find(&story.lines).is_some()))
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&story.lines))
            && ending.is_none_or(|ending| story.ending() == ending)
            && (self.needles.is_empty() || story.lines().map(Heading::of).any(has_names))
    }
}

impl Waiting {
    /// Puts the line and its later records into `story`. Returns whether the story begins here,
    /// and has a record that is not old.
    fn join(&mut self, line: &[u8], start: &Start, is_old: bool, story: &mut Vec<u8>) -> bool {
        if start.event == b"outcome" {
            let id = start.id.filter(|_| !is_old);
            self.outcomes.extend(id.map(|id| (id, [line, b"\n"].concat())));
            return false;
        }
        let outcome = start.id.filter(|_| start.event == b"call");
        let outcome = outcome.and_then(|id| self.outcomes.remove(&id));
        let approval = self.approval.find(line).and_then(|_| Heading::of(line).approval);
        let sequel = approval.and_then(|id| self.sequels.remove(id));
        if is_old && outcome.is_none() && sequel.is_none() {
            return false;
        }
        story.clear();
        let [outcome, sequel] = [&outcome, &sequel].map(|it| it.as_deref().unwrap_or_default());
        [line, b"\n", outcome, sequel].iter().for_each(|part| story.extend_from_slice(part));
        let follows = approval.filter(|_| start.event != b"held");
        self.sequels.extend(follows.map(|id| (id.to_owned(), story.clone())));
        follows.is_none()
    }

    fn is_empty(&self) -> bool {
        self.outcomes.is_empty() && self.sequels.is_empty()
    }

    fn take_newest(&mut self) -> Option<Vec<u8>> {
        let seq = |lines: &[u8]| Start::of(lines).map(|start| start.seq);
        let all = self.outcomes.values().chain(self.sequels.values());
        let newest = all.map(|lines| seq(lines)).max()?;
        let outcome = self.outcomes.extract_if(|_, lines| seq(lines) == newest).next();
        let sequel = self.sequels.extract_if(|_, lines| seq(lines) == newest).next();
        outcome.map(|it| it.1).or(sequel.map(|it| it.1))
    }
}

impl<'a> Start<'a> {
    /// `None` for a line that is no record.
    fn of(line: &'a [u8]) -> Option<Self> {
        let until = |byte, text: &'a [u8]| Some(text.split_at(memchr::memchr(byte, text)?));
        let (seq, rest) = until(b',', line.strip_prefix(br#"{"v":1,"seq":"#)?)?;
        let (time, rest) = until(b'"', rest.strip_prefix(br#","time":""#)?)?;
        let rest = match rest.strip_prefix(br#"","state":"#) {
            Some(generation) => until(b',', generation)?.1,
            None => &rest[1..],
        };
        let (event, rest) = until(b'"', rest.strip_prefix(br#","event":""#)?)?;
        let id = rest.strip_prefix(br#"","id":""#).and_then(|id| id.first_chunk().copied());
        Some(Self { seq: str::from_utf8(seq).ok()?.parse().ok()?, time, event, id })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::{Head, files};
    use super::*;

    /// The records of one call, with arguments that pass for other records' members.
    fn call(number: u64, random: &mut fastrand::Rng) -> (Vec<Value>, &'static str, Ending) {
        let [id, again, approval] = [1, 2, 3].map(|it| format!("{:016x}", number * 4 + it));
        let agent = ["ann", "anna"][random.usize(..2)];
        let arguments =
            json!({ "agent": "ann", "event": "refused", "approval": format!("{:016x}", 7) });
        let record = |event, id: &str, approval: Option<&str>| {
            let mut all = json!({ "event": event, "id": id, "agent": agent });
            all.as_object_mut().unwrap().extend(approval.map(|it| ("approval".into(), it.into())));
            all["arguments"] = arguments.clone();
            all
        };
        let outcome = |id, status| json!({ "event": "outcome", "id": id, "status": status });
        let held = record("held", &id, Some(&approval));
        let decided =
            |action| json!({ "event": "operator", "action": action, "approval": approval });
        let sent = record("call", &again, Some(&approval));
        let (records, ending) = match random.u8(..7) {
            0 => (vec![record("call", &id, None), outcome(&id, 200)], Ending::Done),
            1 => (vec![record("call", &id, None), outcome(&id, 500)], Ending::Failed),
            2 => (vec![record("call", &id, None)], Ending::Open),
            3 => (vec![record("refused", &id, None)], Ending::Refused),
            4 => (vec![held], Ending::Held),
            5 => (vec![held, decided("deny")], Ending::Refused),
            _ => (vec![held, decided("approve"), sent, outcome(&again, 200)], Ending::Done),
        };
        (records, agent, ending)
    }

    #[test]
    fn interleaved_calls_come_apart_and_no_argument_passes_for_a_member() {
        let (mut random, folder) = (fastrand::Rng::with_seed(19), tempfile::tempdir().unwrap());
        let mut calls = Vec::from_iter((1..300).map(|it| (call(it, &mut random), Vec::new())));
        let (mut head, mut texts) = (Head::default(), [(); 4].map(|()| Vec::new()));
        let mut turns =
            Vec::from_iter((0..calls.len()).flat_map(|it| vec![it; calls[it].0.0.len()]));
        random.shuffle(&mut turns);
        for (position, turn) in turns.iter().enumerate() {
            let ((records, ..), numbers) = &mut calls[*turn];
            let (state, text) =
                (random.bool().then_some(5), &mut texts[position * 4 / turns.len()]);
            head.append(&records[numbers.len()], state, None, text);
            numbers.push(head.seq);
        }
        for (number, text) in (1..).zip(&texts) {
            std::fs::write(folder.path().join(files::name(number)), text).unwrap();
        }
        calls.sort_by_key(|(_, numbers)| std::cmp::Reverse(numbers[0]));

        let found = |query| {
            let numbers = |story: Story| Vec::from_iter(story.records().map(|it| it.seq));
            Vec::from_iter(Search::new(folder.path(), query).unwrap().flatten().map(numbers))
        };
        for _ in 0..60 {
            let endings =
                [Ending::Done, Ending::Failed, Ending::Refused, Ending::Held, Ending::Open];
            let query = Query {
                agent: random.bool().then(|| "ann".into()),
                ending: random.bool().then(|| endings[random.usize(..5)]),
                before: random.bool().then(|| random.u64(..head.seq)),
                ..Query::default()
            };
            let wanted = calls.iter().filter(|((_, agent, ending), numbers)| {
                query.agent.as_ref().is_none_or(|it| it == agent)
                    && query.ending.is_none_or(|it| it == *ending)
                    && query.before.is_none_or(|it| numbers[0] < it)
            });
            let wanted = Vec::from_iter(wanted.map(|(_, numbers)| numbers.clone()));
            assert_eq!(found(query), wanted);
        }

        // No record is lost with the start of its story.
        std::fs::remove_file(folder.path().join(files::name(1))).unwrap();
        let kept = texts[1..].concat().iter().filter(|byte| **byte == b'\n').count();
        assert_eq!(found(Query::default()).concat().len(), kept);
    }
}
