//! What is wrong with a manifest, where, and what to do about it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::model::printable;

/// No problem quotes a source line or a value: someone may have pasted a key there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub at: Location,
    pub severity: Severity,
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The manifest cannot be used.
    Invalid,
    /// The daemon runs, but refuses the operations concerned. `check` fails.
    Unusable,
    /// Probably not what was meant.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub file: Arc<Path>,
    /// `None` for the file as a whole.
    pub line: Option<usize>,
}

/// Every problem of a manifest, in the order of its files and lines.
#[derive(Debug, Default)]
pub struct Problems(Vec<Problem>);

impl Location {
    pub fn problem(
        &self,
        severity: Severity,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Problem {
        Problem { at: self.clone(), severity, message: message.into(), hint: hint.into() }
    }
}

impl Problem {
    /// For a daemon that runs in spite of it.
    pub fn log(&self) {
        tracing::warn!("{}: {} ({})", self.at, printable(&self.message), printable(&self.hint));
    }
}

impl Problems {
    pub fn extend(&mut self, more: impl IntoIterator<Item = Problem>) {
        self.0.extend(more);
        self.0.sort();
        self.0.dedup();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    /// How many problems are at least this severe.
    pub fn count(&self, severity: Severity) -> usize {
        self.iter().filter(|problem| problem.severity <= severity).count()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file.to_string_lossy()))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = if self.severity == Severity::Warning { "warning" } else { "error" };
        let (message, hint) = (printable(&self.message), printable(&self.hint));
        write!(f, "{}: {level}: {message}\n  hint: {hint}", self.at)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|problem| writeln!(f, "{problem}"))
    }
}
