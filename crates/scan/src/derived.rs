//! A text made from another, with the way back to the other's offsets.

use std::borrow::Cow;
use std::ops::Range;

pub struct Derived<'a> {
    pub text: Cow<'a, str>,
    /// For each change, where it ends here and what it replaced in the source.
    changes: Vec<(usize, Range<usize>)>,
}

impl<'a> Derived<'a> {
    /// `source` with each range, in order, replaced by one character or by none.
    pub fn new(
        source: &'a str,
        replacements: impl Iterator<Item = (Range<usize>, Option<char>)>,
    ) -> Self {
        let (mut text, mut changes, mut copied) = (String::new(), Vec::new(), 0);
        for (range, replacement) in replacements {
            if changes.is_empty() {
                (text, changes) = (String::with_capacity(source.len()), Vec::with_capacity(8));
            }
            text.push_str(&source[copied..range.start]);
            if let Some(character) = replacement {
                text.push(character);
            }
            copied = range.end;
            changes.push((text.len(), range));
        }
        let text =
            if changes.is_empty() { source.into() } else { (text + &source[copied..]).into() };
        Self { text, changes }
    }

    pub fn without(source: &'a str, ranges: impl Iterator<Item = Range<usize>>) -> Self {
        Self::new(source, ranges.map(|range| (range, None)))
    }

    /// The stretch of the source that became `range`, without what was removed at its edges.
    pub fn source(&self, range: Range<usize>) -> Range<usize> {
        let after = |count: usize, at: usize| match count.checked_sub(1) {
            Some(last) => self.changes[last].1.end + (at - self.changes[last].0),
            None => at,
        };
        let passed = |at| self.changes.partition_point(|(end, _)| *end <= at);
        let start = after(passed(range.start), range.start);
        let count = self.changes.partition_point(|(end, _)| *end < range.end);
        let end = after(count, range.end);
        match self.changes.get(count) {
            // The range ends with a character that a change left behind.
            Some((_, replaced)) if end > replaced.start => start..replaced.end,
            _ => start..end,
        }
    }
}
