//! What `run` tells its user: a call that waits, at once, and the refusals at the end.

use crate::audit::RefusalDetails;
use crate::broker::Incident;
use crate::cli::output::{counted, say};
use crate::model::{Code, printable};

const MOST_LINES: usize = 10;

#[derive(Default)]
pub struct Report {
    /// In the order in which they first came.
    groups: Vec<Group>,
    /// Those that found no place in a group.
    others: usize,
}

/// The refusals that have one host or operation, and one reason.
struct Group {
    subject: String,
    reason: String,
    first: String,
    count: usize,
}

impl Report {
    pub fn add(&mut self, incident: Incident) {
        match incident {
            Incident::Held { approval, operation, reason } => {
                let reason =
                    reason.map(|it| format!(" because {}", printable(&it))).unwrap_or_default();
                say!(
                    "enigmagent: {operation} waits for approval{reason}; see `enigmagent approvals show {approval}`"
                )
            }
            Incident::Refused { error, operation, details } => {
                self.count(error, operation.map(|name| name.to_string()), details)
            }
        }
    }

    pub fn show(&self) {
        let count = self.groups.iter().map(|group| group.count).sum::<usize>() + self.others;
        if count == 0 {
            return;
        }
        say!("enigmagent: refused {}:", counted(count, "request"));
        for Group { first, reason, count, .. } in &self.groups {
            let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            say!("  {}{more}: {}", printable(first), printable(reason));
        }
        if self.others > 0 {
            say!("  {} more, which `enigmagent audit tail` shows", self.others);
        }
        say!("`enigmagent suggest` prints what would allow them.");
    }

    fn count(&mut self, error: Code, operation: Option<String>, details: RefusalDetails) {
        let RefusalDetails { method, host, path, reason, .. } = details;
        let reason = match reason {
            // What follows is advice, which the last line gives once.
            Some(reason) if error == Code::OperationNotAllowed => {
                reason.split(';').take(1).collect()
            }
            reason => reason.unwrap_or_else(|| error.name()),
        };
        let subject = host.clone().or(operation).unwrap_or_else(|| "a request".into());
        let is_it = |group: &&mut Group| group.subject == subject && group.reason == reason;
        if let Some(group) = self.groups.iter_mut().find(is_it) {
            group.count += 1;
        } else if self.groups.len() == MOST_LINES {
            self.others += 1;
        } else {
            let request = method
                .zip(host)
                .map(|(method, host)| format!("{method} {host}{}", path.unwrap_or_default()));
            self.groups.push(Group {
                first: request.unwrap_or(subject.clone()),
                subject,
                reason,
                count: 1,
            });
        }
    }
}
