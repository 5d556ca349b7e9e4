//! Which operations an agent may call.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Caller;
use crate::manifest::{Manifest, Operation};
use crate::model::{Code, Invalid, Refusal};

/// Operation names, in which `*` stands for any characters and `?` for one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Grant {
    /// Sorted, so that a name without wildcards is found quickly among thousands.
    patterns: Vec<String>,
    globs: Vec<WildMatch>,
}

/// An operation that the caller may call.
pub struct Granted<'a> {
    caller: &'a Caller<'a>,
    operation: &'a Operation,
}

impl Grant {
    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn allows(&self, operation: &str) -> bool {
        self.patterns.binary_search_by(|pattern| pattern.as_str().cmp(operation)).is_ok()
            || self.globs.iter().any(|glob| glob.matches(operation))
    }

    /// The patterns that allow none of these operations.
    pub fn unused(&self, names: &BTreeSet<&str>) -> Vec<String> {
        let is_used = |pattern: &&String| {
            let glob = WildMatch::new(pattern);
            names.contains(pattern.as_str()) || names.iter().any(|name| glob.matches(name))
        };
        self.patterns.iter().filter(|pattern| !is_used(pattern)).cloned().collect()
    }
}

impl TryFrom<Vec<String>> for Grant {
    type Error = Invalid;

    fn try_from(mut patterns: Vec<String>) -> Result<Self, Invalid> {
        let is_valid = |pattern: &String| {
            (1..=64).contains(&pattern.len())
                && pattern.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-*?".contains(&b))
        };
        if !patterns.iter().all(is_valid) {
            return Err(Invalid(
                "a grant is an operation's name, with * or ? as wildcards; quote it, as in \
                 'github_*', so that the shell does not turn it into file names",
            ));
        }
        patterns.sort();
        patterns.dedup();
        let globs = patterns.iter().filter(|pattern| pattern.contains(['*', '?']));
        Ok(Self { globs: globs.map(|pattern| WildMatch::new(pattern)).collect(), patterns })
    }
}

impl From<Grant> for Vec<String> {
    fn from(grant: Grant) -> Self {
        grant.patterns
    }
}

impl<'a> Granted<'a> {
    /// An unknown operation and an ungranted one are refused alike.
    pub fn find(caller: &'a Caller, manifest: &'a Manifest, name: &str) -> Result<Self, Refusal> {
        let is_allowed = name.len() <= 64 && caller.may_call(name);
        match is_allowed.then(|| manifest.operations.get(name)).flatten() {
            Some(operation) => Ok(Self { caller, operation }),
            None if caller.agent.launcher && caller.child.is_none() => Err(Code::OperationNotAllowed.because(
                "a launcher calls nothing itself; use a child token, from `enigmagent run` or POST /tokens",
            )),
            None => Err(Code::OperationNotAllowed
                .because("you have no operation of this name; GET /operations lists yours")),
        }
    }

    /// All of the caller's operations, by name.
    pub fn all(caller: &Caller, manifest: &Manifest) -> Vec<Arc<Operation>> {
        let allowed = |operation: &&Arc<Operation>| caller.may_call(operation.name.as_str());
        let mut all: Vec<_> = manifest.operations.values().filter(allowed).cloned().collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn caller(&self) -> &'a Caller<'a> {
        self.caller
    }

    pub fn operation(&self) -> &'a Operation {
        self.operation
    }
}
