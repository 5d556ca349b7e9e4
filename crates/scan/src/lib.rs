//! Detectors for personal data, keys and signs of prompt injection. No I/O, and linear time.
//!
//! A detector is a signal and never the boundary: `docs/detectors.md` has the measured rates.

mod derived;
mod injection;
mod invisible;
mod json;
mod kind;
mod personal;
mod runs;
mod scanned;
mod syntax;
#[cfg(test)]
mod tests;

pub use injection::Scratch;
pub use kind::{Kind, Kinds, Sign, UnknownKind};
pub use scanned::{Finding, Found, Report, Scanned};
pub use syntax::is_json;

use derived::Derived;
use scanned::{Listed, Mark};

/// No value or sign is shorter than `a@b.cc` or `[INST]`.
const SHORTEST: usize = 6;

/// What to look for. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    /// Each of these is replaced by its [placeholder](Kind::placeholder).
    pub redact: Kinds,
    /// Whether to remove invisible characters and report signs of injection.
    pub injection: bool,
}

impl Checks {
    pub const ALL: Self = Self { redact: Kinds::ALL, injection: true };
    /// About how many times longer a scan takes than reading as much JSON.
    pub const COST: usize = 4;

    pub fn is_empty(&self) -> bool {
        self.redact.is_empty() && !self.injection
    }

    pub fn text<'a>(&self, text: &'a str) -> Scanned<'a> {
        self.text_in(text, &mut Scratch::default())
    }

    /// For many texts in a row, which can share their room.
    pub fn text_in<'a>(&self, text: &'a str, scratch: &mut Scratch) -> Scanned<'a> {
        let mut marks = Vec::new();
        self.mark(text, "", scratch, &mut Listed::default(), &mut marks);
        Scanned::new(text, marks)
    }

    /// Looks at the decoded strings and keys of valid JSON, and at numbers that are cards. The
    /// result is valid JSON, and differs only where something was found.
    pub fn json<'a>(&self, json: &'a str) -> Scanned<'a> {
        Scanned::new(json, if self.is_empty() { Vec::new() } else { json::marks(self, json) })
    }

    /// For what may or may not be JSON.
    pub fn json_or_text<'a>(&self, text: &'a str) -> Scanned<'a> {
        if is_json(text) { self.json(text) } else { self.text(text) }
    }

    /// Adds the marks of one text. `label` says what the text is, as the key of a JSON value does.
    fn mark(
        &self,
        text: &str,
        label: &str,
        scratch: &mut Scratch,
        listed: &mut Listed,
        marks: &mut Vec<Mark>,
    ) {
        if self.is_empty() {
            return;
        }
        // The detectors read what a person would see, so an invisible character splits nothing.
        let hidden = invisible::runs(text);
        let visible = Derived::without(text, hidden.iter().map(|run| run.range.clone()));
        let tokens = runs::tokens(&visible.text);
        for (kind, range) in personal::find(&visible.text, &tokens, label, self.redact) {
            marks.push(Mark::of(Found::Kind(kind), visible.source(range)));
        }
        if !self.injection {
            return;
        }
        for (sign, range) in listed.pick(injection::find(&visible.text, &tokens, scratch)) {
            marks.push(Mark::of(Found::Sign(sign), visible.source(range)));
        }
        for invisible::Run { range, is_suspect } in hidden {
            if is_suspect {
                let untagged = invisible::untagged(&text[range.clone()]);
                let spelt = injection::find(&untagged, &runs::tokens(&untagged), scratch);
                marks.extend(
                    spelt.iter().map(|(sign, _)| Mark::of(Found::Sign(*sign), range.clone())),
                );
            }
            let found = is_suspect.then_some(Found::Sign(Sign::HiddenText));
            marks.push(Mark { range, found, replacement: Some("".into()) });
        }
    }
}

/// Compiles one of this module's own patterns, which are over ASCII. Every one is used by a test.
fn pattern(source: &str) -> regex::bytes::Regex {
    let mut builder = regex::bytes::RegexBuilder::new(source);
    builder.unicode(false).ignore_whitespace(true).build().expect("a valid pattern")
}
