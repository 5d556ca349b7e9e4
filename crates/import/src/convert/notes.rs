//! The differences from the original that the operator should know of.

use std::collections::{BTreeMap, BTreeSet};

use super::brief;

#[derive(Clone, Default)]
pub struct Notes {
    /// For each difference, the first place that has it and how many others do.
    found: BTreeMap<String, (String, usize)>,
    /// The parameter and the properties that lead to the current schema.
    pub trail: Vec<String>,
}

impl Notes {
    pub fn add(&mut self, place: &str, difference: &str) {
        let entry = self.found.entry(difference.to_owned());
        entry.and_modify(|(_, others)| *others += 1).or_insert_with(|| (brief(place), 0));
    }

    pub fn here(&mut self, difference: &str) {
        self.add(&self.trail.join("."), difference);
    }

    pub fn sentences(self) -> BTreeSet<String> {
        let sentence = |(difference, (place, others))| match others {
            0 => format!("`{place}` {difference}"),
            _ => format!("`{place}` {difference} (and {others} more like it)"),
        };
        self.found.into_iter().map(sentence).collect()
    }
}
