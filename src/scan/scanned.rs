//! What a scan gives back.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::{Kind, Sign};

#[derive(Debug)]
pub struct Scanned<'a> {
    /// The input with personal data replaced and invisible characters removed. It is borrowed
    /// exactly when nothing changed.
    pub text: Cow<'a, str>,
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
    pub redacted: &'a str,
}

impl<'a> Scanned<'a> {
    /// The bound is for each kind and sign, so that a flood of one cannot push another out.
    pub const MOST_FINDINGS: usize = 32;

    /// Whether there is any sign of injection.
    pub fn injection(&self) -> bool {
        !self.signs().is_empty()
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

    pub fn report(&self) -> Report<'_> {
        Report { injection: self.injection(), findings: &self.findings, redacted: &self.text }
    }

    pub(super) fn new(input: &'a str, mut marks: Vec<Mark>) -> Self {
        let text = rewritten(input, &mut marks);
        let (mut findings, mut counts) = (Vec::new(), BTreeMap::new());
        let mut reached = BTreeMap::new();
        for Mark { range: Range { start, end }, found, .. } in marks {
            let Some(found) = found else { continue };
            // Several rules often see the same words.
            let reached = reached.entry(found).or_insert(0);
            if start < *reached {
                continue;
            }
            *reached = end;
            let count = counts.entry(found).or_insert(0);
            *count += 1;
            if *count <= Self::MOST_FINDINGS {
                findings.push(Finding { found, start, end });
            }
        }
        Self { text, findings, counts }
    }
}

/// A stretch of the input to report, to replace, or both.
pub(super) struct Mark {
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
}

/// Sorts the marks and makes their replacements. One that lies inside another goes with it.
pub(super) fn rewritten<'a>(input: &'a str, marks: &mut [Mark]) -> Cow<'a, str> {
    marks.sort_by_key(|mark| (mark.range.start, Reverse(mark.range.end)));
    if marks.iter().all(|mark| mark.replacement.is_none()) {
        return input.into();
    }
    let (mut output, mut copied) = (String::with_capacity(input.len()), 0);
    for mark in marks {
        if let Some(replacement) = &mark.replacement
            && mark.range.start >= copied
        {
            output.push_str(&input[copied..mark.range.start]);
            output.push_str(replacement);
            copied = mark.range.end;
        }
    }
    output.push_str(&input[copied..]);
    output.into()
}
