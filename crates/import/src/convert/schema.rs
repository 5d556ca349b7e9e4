//! JSON Schema, in any dialect, as the stricter kind that a manifest takes.
//!
//! There are two steps. [`expand`](super::expand) writes references out and merges `allOf`, and
//! [`strict`](super::strict) fits the result to the manifest's rules. It refuses properties that are
//! listed nowhere, and takes `oneOf` for `anyOf`. Wherever else it differs, a note says so.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::expand::{Detail, Expander};
use super::notes::Notes;
use super::room::Room;
use super::strict::Strict;
use super::{Converted, Inexpressible, Keywords, alternatives, brief};

/// Converts the schemas of one document, an operation at a time.
pub struct Converter<'a> {
    root: &'a Value,
    room: Room,
    notes: Notes,
    /// Whether each can run in linear time.
    patterns: HashMap<&'a str, bool>,
}

/// What is to be converted.
#[derive(Clone, Copy)]
pub struct Source<'s, 'a> {
    pub schema: &'a Value,
    /// Besides the schema's own. A property that one of them has counts as listed.
    pub examples: &'s [&'a Value],
    /// Alternatives at the top are to become one object, as a form needs.
    pub is_flat: bool,
}

/// The first of these that fits is used. No level is more than four of TOML's, which has a limit.
const DETAILS: [Detail; 9] = [
    Detail { checked: 12, described: 12 },
    Detail { checked: 12, described: 2 },
    Detail { checked: 6, described: 1 },
    Detail { checked: 4, described: 1 },
    Detail { checked: 3, described: 1 },
    Detail { checked: 2, described: 1 },
    Detail { checked: 1, described: 1 },
    Detail { checked: 1, described: 0 },
    Detail { checked: 0, described: 0 },
];

impl<'a> Source<'_, 'a> {
    pub fn of(schema: &'a Value) -> Self {
        Self { schema, examples: &[], is_flat: false }
    }
}

impl<'a> Converter<'a> {
    /// References are looked up in `root`.
    pub fn new(root: &'a Value, operations: usize) -> Self {
        let (room, notes) = (Room::new(operations), Notes::default());
        Self { root, room, notes, patterns: HashMap::new() }
    }

    /// The schema of the parameter `name`. It has yet to be [written](super::written).
    pub fn convert(&mut self, name: &str, source: Source<'_, 'a>) -> Converted<Keywords> {
        for detail in DETAILS {
            let mut notes = self.notes.clone();
            notes.trail = vec![brief(name)];
            self.room.begin_try(detail.described == 0);
            let converted = self.attempt(source, detail, &mut notes);
            self.room.end_try(converted.is_ok());
            if converted.is_ok() {
                self.notes = notes;
            }
            if !matches!(converted, Err(Inexpressible::TooLarge)) {
                return converted;
            }
        }
        Err(Inexpressible::TooLarge)
    }

    /// Records a difference from the original that the operator should know of.
    pub fn note(&mut self, name: &str, difference: &str) {
        self.notes.add(name, difference);
    }

    /// Ends an operation, and returns its notes.
    pub fn finish(&mut self) -> BTreeSet<String> {
        self.room.end_operation();
        std::mem::take(&mut self.notes).sentences()
    }

    /// For text that goes into the manifest beside the schemas.
    pub fn spend(&mut self, bytes: usize) -> Converted<()> {
        self.room.spend(bytes)
    }

    fn attempt(
        &mut self,
        source: Source<'_, 'a>,
        detail: Detail,
        notes: &mut Notes,
    ) -> Converted<Keywords> {
        let Self { root, room, patterns, .. } = self;
        let mut expander = Expander::new(root, detail, room, notes, patterns);
        let mut schema = expander.schema(source.schema)?;
        let examples = expander.examples;
        if let Some(schema) = schema.as_object_mut().filter(|_| source.is_flat) {
            alternatives::unite(schema, room, notes)?;
        }
        Strict { room, notes, examples: &examples }.schema(schema, source.examples.to_vec())
    }
}
