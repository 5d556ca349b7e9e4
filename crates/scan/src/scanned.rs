//! What a scan gives back.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::{Kind, Sign};

#[derive(Debug)]
pub struct Scanned<'a> {
    input: &'a str,
    /// In order of position.
    marks: Vec<Mark>,
    /// In order of position: the first [`Self::MOST_FINDINGS`] of each kind and each sign.
    pub findings: Vec<Finding>,
    counts: BTreeMap<Found, usize>,
}

/// Where something was found, in bytes of the input. It never holds the text itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub found: Found,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Kind(Kind),
    Sign(Sign),
}

/// A scan as JSON.
#[derive(Debug, Serialize)]
pub struct Report<'a> {
    pub injection: bool,
    pub findings: &'a [Finding],
    pub redacted: Cow<'a, str>,
}

impl<'a> Scanned<'a> {
    /// The bound is for each kind and sign, so that a flood of one cannot push another out.
    pub const MOST_FINDINGS: usize = 32;

    /// The input with personal data replaced and invisible characters removed. It is borrowed
    /// exactly when nothing changed.
    pub fn text(&self) -> Cow<'a, str> {
        rewritten(self.input, &self.marks)
    }

    /// The same in pieces, to be written out without a copy.
    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        pieces(self.input, &self.marks)
    }

    /// Whether there is any sign of injection.
    pub fn injection(&self) -> bool {
        self.counts.keys().any(|found| matches!(found, Found::Sign(_)))
    }

    /// Each sign that was seen, once.
    pub fn signs(&self) -> Vec<Sign> {
        let was_seen = |sign: &Sign| self.counts.contains_key(&Found::Sign(*sign));
        Sign::ALL.into_iter().filter(was_seen).collect()
    }

    /// How many values of each kind were replaced, whether or not `findings` lists them all.
    pub fn redacted(&self) -> BTreeMap<Kind, usize> {
        let counted = |kind| Some((kind, *self.counts.get(&Found::Kind(kind))?));
        Kind::ALL.into_iter().filter_map(counted).collect()
    }

    /// How many invisible characters [`Self::text`] leaves out.
    pub fn removed(&self) -> usize {
        let removals = self.marks.iter().filter(|mark| mark.is_removal());
        removals.map(|mark| characters(&self.input[mark.range.clone()])).sum()
    }

    /// Has [`Self::text`] keep them.
    pub fn keep_invisible(&mut self) {
        self.marks.retain(|mark| !mark.is_removal());
    }

    pub fn report(&self) -> Report<'_> {
        Report { injection: self.injection(), findings: &self.findings, redacted: self.text() }
    }

    pub(crate) fn new(input: &'a str, mut marks: Vec<Mark>) -> Self {
        sort(&mut marks);
        let (mut findings, mut tallies) = (Vec::new(), BTreeMap::<_, Tally>::new());
        for &Mark { range: Range { start, end }, found, .. } in &marks {
            let Some(found) = found else { continue };
            if tallies.entry(found).or_default().add(start..end) {
                findings.push(Finding { found, start, end });
            }
        }
        let counts = tallies.into_iter().map(|(found, tally)| (found, tally.count)).collect();
        Self { input, marks, findings, counts }
    }
}

/// The findings of one kind or sign, in their order.
#[derive(Default)]
struct Tally {
    count: usize,
    reached: usize,
}

impl Tally {
    /// Returns whether it is listed. One within the last is not even counted, since several rules
    /// often see the same words.
    fn add(&mut self, range: Range<usize>) -> bool {
        let is_new = range.start >= self.reached;
        if is_new {
            (self.count, self.reached) = (self.count + 1, range.end);
        }
        is_new && self.count <= Scanned::MOST_FINDINGS
    }
}

/// How many findings of each sign there are so far.
#[derive(Default)]
pub(crate) struct Listed([Tally; Sign::ALL.len()]);

impl Listed {
    /// Those of one text's signs that a scan could list. An attack may have a great many more.
    pub fn pick(&mut self, mut signs: Vec<(Sign, Range<usize>)>) -> Vec<(Sign, Range<usize>)> {
        signs.sort_by_key(|(_, range)| order(range));
        self.0.iter_mut().for_each(|tally| tally.reached = 0);
        signs.retain(|(sign, range)| self.0[*sign as usize].add(range.clone()));
        signs
    }
}

/// A stretch of the input to report, to replace, or both.
#[derive(Debug)]
pub(crate) struct Mark {
    pub range: Range<usize>,
    pub found: Option<Found>,
    pub replacement: Option<Cow<'static, str>>,
}

impl Mark {
    pub fn of(found: Found, range: Range<usize>) -> Self {
        let replacement = match found {
            Found::Kind(kind) => Some(kind.placeholder().into()),
            Found::Sign(_) => None,
        };
        Self { range, found: Some(found), replacement }
    }

    fn is_removal(&self) -> bool {
        self.replacement.as_deref() == Some("")
    }
}

/// In JSON, they may be written as escapes.
fn characters(invisible: &str) -> usize {
    let decoded = serde_json::from_str::<String>(&format!("\"{invisible}\""));
    decoded.as_deref().unwrap_or(invisible).chars().count()
}

pub(crate) fn sort(marks: &mut [Mark]) {
    marks.sort_by_key(|mark| order(&mark.range));
}

/// By position, and the longer first.
pub(crate) fn order(range: &Range<usize>) -> impl Ord + use<> {
    (range.start, Reverse(range.end))
}

/// The input with the replacements of these sorted marks.
pub(crate) fn rewritten<'a>(input: &'a str, marks: &[Mark]) -> Cow<'a, str> {
    if marks.iter().all(|mark| mark.replacement.is_none()) {
        return input.into();
    }
    let mut output = String::with_capacity(pieces(input, marks).map(str::len).sum());
    output.extend(pieces(input, marks));
    output.into()
}

/// A mark that lies inside another goes with it.
fn pieces<'a>(input: &'a str, marks: &'a [Mark]) -> impl Iterator<Item = &'a str> {
    let replaced =
        marks.iter().filter_map(|mark| Some((mark.range.clone(), mark.replacement.as_deref()?)));
    let mut copied = 0;
    let pairs =
        replaced.chain([(input.len()..input.len(), "")]).filter_map(move |(range, replacement)| {
            let kept = (range.start >= copied).then(|| &input[copied..range.start])?;
            copied = range.end;
            Some([kept, replacement])
        });
    pairs.flatten()
}
