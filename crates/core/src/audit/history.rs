//! What the log can tell when other files are in doubt.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Log, Record, Tail, files};
use crate::model::AgentName;
use crate::sys::{Dir, FileError, Layout};

/// What the whole log says. Nothing here is verified.
#[derive(Default)]
pub struct History {
    /// The highest generation of `state.db` that a record names.
    pub generation: u64,
    /// Those that were suspended, by the operator or the daemon, and not resumed since.
    pub suspended: BTreeSet<AgentName>,
    /// It reaches back to `init`.
    pub is_complete: bool,
}

impl History {
    pub fn read(layout: &Layout) -> Result<Self, FileError> {
        let (mut history, mut lines) = (Self::default(), Tail::from_start(&layout.audit)?);
        let mut last_freed: Option<(String, AgentName)> = None;
        while let Some(line) = lines.next_line()? {
            let Some(record) = Record::parse(line) else { continue };
            history.generation = history.generation.max(generation_of(&record));
            let (id, agent) =
                (record.id.as_deref(), record.agent.and_then(|name| name.parse().ok()));
            match (&*record.event, record.action.as_deref(), agent) {
                ("operator", Some("init"), _) => history.is_complete = true,
                ("suspended", _, Some(agent))
                | ("operator", Some("agent_suspend"), Some(agent)) => {
                    history.suspended.insert(agent);
                }
                ("operator", Some("agent_resume" | "agent_add"), Some(agent)) => {
                    last_freed = id.map(str::to_owned).zip(history.suspended.take(&agent));
                }
                ("operator_failed", ..) => {
                    let failed = last_freed.take_if(|(request, _)| id == Some(request));
                    history.suspended.extend(failed.map(|(_, agent)| agent));
                }
                _ => {}
            }
        }
        Ok(history)
    }
}

impl Log {
    /// The highest generation of `state.db` that a record after `seq` names.
    pub fn generation_after(&self, layout: &Layout, seq: u64) -> Result<u64, FileError> {
        let count = self.written().seq.saturating_sub(seq);
        let (mut lines, mut highest) = (Tail::from_end(&layout.audit, count as usize)?, 0);
        let marker = memchr::memmem::Finder::new(r#"Z","state":"#);
        while let Some(line) = lines.next_line()? {
            let record = marker.find(line).and_then(|_| Record::parse(line));
            highest = record.iter().map(generation_of).fold(highest, u64::max);
        }
        Ok(highest)
    }
}

fn generation_of(record: &Record) -> u64 {
    record.detail("state").as_u64().unwrap_or(0)
}

/// When the newest file of the log was last written to.
pub fn last_written(layout: &Layout) -> Option<Timestamp> {
    let dir = Dir::open(&layout.audit).ok()?;
    let newest = dir.reader(files::list(&dir).ok()?.last()?).ok()?;
    newest.metadata().and_then(|file| file.modified()).ok()?.try_into().ok()
}
