//! Which operations an agent may call.

use std::collections::BTreeSet;
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::model::Invalid;

/// Operation names, in which `*` stands for any characters and `?` for one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Grant {
    /// Sorted, so that a name without wildcards is found quickly among thousands.
    patterns: Vec<String>,
    globs: Vec<WildMatch>,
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
        let is_unused = |pattern: &&String| matching(pattern, names).next().is_none();
        self.patterns.iter().filter(is_unused).cloned().collect()
    }

    /// Those of these operations that it allows. One may come several times.
    pub fn among<'a>(&self, names: &BTreeSet<&'a str>) -> impl Iterator<Item = &'a str> {
        self.patterns.iter().flat_map(|pattern| matching(pattern, names))
    }
}

/// It looks only at the names that begin as the pattern does.
fn matching<'a>(pattern: &str, names: &BTreeSet<&'a str>) -> impl Iterator<Item = &'a str> {
    let (glob, start) =
        (WildMatch::new(pattern), pattern.split(['*', '?']).next().unwrap_or_default());
    let candidates = names.range::<str, _>((Bound::Included(start), Bound::Unbounded)).copied();
    candidates
        .take_while(move |name| name.starts_with(start))
        .filter(move |name| glob.matches(name))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn looking_among_names_finds_what_asking_for_each_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |letters: &str| -> String {
            (0..random.usize(1..5))
                .map(|_| random.choice(letters.bytes()).unwrap() as char)
                .collect()
        };
        for _ in 0..500 {
            let names: Vec<_> = (0..20).map(|_| word("ab_")).collect();
            let names: BTreeSet<&str> = names.iter().map(String::as_str).collect();
            let grant = Grant::try_from(vec![word("ab_*?"), word("ab_*?")]).unwrap();
            let allowed = names.iter().copied().filter(|name| grant.allows(name));
            assert_eq!(BTreeSet::from_iter(grant.among(&names)), BTreeSet::from_iter(allowed));
        }
    }
}
