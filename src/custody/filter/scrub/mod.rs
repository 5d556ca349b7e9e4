//! Overwriting credentials with `*`, in whatever form an API echoes them.
//!
//! [`forms`] lists the spellings of a value that do not depend on the text around it, such as hex
//! and base64. [`layers`] undoes those that an encoder may apply to some characters and not to
//! others, such as `%2F` and `\u0073`. [`search`] looks for the former in each view of the latter.

mod forms;
mod json;
mod layers;
mod recognise;
mod search;
mod starts;
mod stretches;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use recognise::{Recognised, Recogniser};
use search::Needles;

/// A text is searched about this much at a time, so that its decoded views stay small.
const PIECE: usize = 128 << 10;

pub struct Scrubber {
    needles: Needles,
    /// No occurrence is longer than this, however it is escaped.
    window: usize,
    /// Some value has a line break in it, so a line end is no safe place to cut.
    spans_lines: bool,
}

/// Scrubs a body as it arrives. The output has the same length as the input.
///
/// What is held back depends on the text and on the rough length of the longest value. It never
/// depends on whether the text resembles a secret, or an agent could guess one byte by byte.
pub struct Stream<'a> {
    scrubber: &'a Scrubber,
    held: Vec<u8>,
    /// Occurrences within `held`, which is kept as it came so that it can be searched again.
    found: Vec<Range<usize>>,
}

impl Scrubber {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(Vec::new(), false, values)
    }

    /// One that knows these values too. Two in a row would not do: once the first has masked a
    /// part of a value, the second no longer finds the rest.
    pub fn with<'a>(&self, values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(self.needles.all().to_vec(), self.spans_lines, values)
    }

    fn of<'a>(
        mut needles: Vec<forms::Needle>,
        mut spans_lines: bool,
        values: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        for value in values {
            spans_lines |= value.contains(['\r', '\n']);
            needles.extend(forms::of(value));
        }
        let needles = Needles::new(needles);
        let window = ((needles.longest() + 2) * layers::GROWTH).next_power_of_two();
        Self { needles, window, spans_lines }
    }

    pub fn stream(&self) -> Stream<'_> {
        Stream { scrubber: self, held: Vec::new(), found: Vec::new() }
    }

    pub fn scrub(&self, text: &[u8]) -> Vec<u8> {
        self.masked(text).unwrap_or_else(|| text.to_vec())
    }

    /// Scrubs a valid JSON document, and leaves it valid.
    pub fn scrub_json(&self, document: Vec<u8>) -> Vec<u8> {
        self.masked(&document).map(|masked| json::repair(&document, &masked)).unwrap_or(document)
    }

    /// `None` if there is nothing to mask.
    fn masked(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut masked, mut start) = (None, 0);
        loop {
            let end = text.len().min(start + self.piece());
            layers::search(&text[start..end], &self.needles, &mut |found| {
                masked.get_or_insert_with(|| text.to_vec())[start..][found].fill(b'*');
            });
            if end == text.len() {
                return masked;
            }
            start += self.settled(&text[start..end]);
        }
    }

    fn piece(&self) -> usize {
        PIECE.max(self.window * 16)
    }

    /// How much of a text's beginning can be part of no occurrence that goes on after its end.
    fn settled(&self, text: &[u8]) -> usize {
        layers::cut_at_or_before(text, text.len().saturating_sub(self.window))
    }
}

impl Stream<'_> {
    /// Takes the next chunk. Once it has a whole piece, it releases what is settled of that.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        self.held.extend_from_slice(chunk);
        if self.held.len() >= self.scrubber.piece() {
            self.release(self.scrubber.settled(&self.held), out);
        }
    }

    /// Releases what is settled and every finished line, so that an event is not held up by the
    /// silence after it. A line of wrapped base64 waits for the next, with which it may spell a secret.
    pub fn release_lines(&mut self, out: &mut Vec<u8>) {
        let mut ends = memchr::memchr2_iter(b'\n', b'\r', &self.held).rev().map(|at| at + 1);
        let last_end = ends
            .find(|end| !may_be_wrapped(&self.held[..*end]))
            .filter(|_| !self.scrubber.spans_lines);
        self.release(self.scrubber.settled(&self.held).max(last_end.unwrap_or(0)), out);
    }

    /// Releases the rest. Drop the stream instead if the body was cut.
    pub fn finish(mut self, out: &mut Vec<u8>) {
        self.release(self.held.len(), out);
    }

    fn release(&mut self, count: usize, out: &mut Vec<u8>) {
        if count == 0 {
            return;
        }
        layers::search(&self.held, &self.scrubber.needles, &mut |range| self.found.push(range));
        // The buffer is handed on, and only the rest is copied. After a full one, more is likely.
        let is_full = self.held.len() >= PIECE;
        let mut rest = Vec::with_capacity(if is_full { self.held.len() + (32 << 10) } else { 0 });
        rest.extend_from_slice(&self.held[count..]);
        let mut released = std::mem::replace(&mut self.held, rest);
        released.truncate(count);
        self.found.sort_unstable_by_key(|range| (range.start, range.end));
        self.found.dedup();
        self.found.retain_mut(|range| {
            released[range.start.min(count)..range.end.min(count)].fill(b'*');
            *range = range.start.saturating_sub(count)..range.end.saturating_sub(count);
            range.end > 0
        });
        if out.is_empty() { *out = released } else { out.extend_from_slice(&released) }
    }
}

/// Whether a finished line ends as one of base64 does, escaped or not. Encoders wrap at 60 to 76
/// characters. A digest or an id is shorter, or has letters of one case only.
fn may_be_wrapped(line: &[u8]) -> bool {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let is_part = |byte: &u8| starts::is_base64(*byte) || b"%&#;\\".contains(byte);
    line.last_chunk::<60>().is_some_and(|last| {
        last.iter().all(is_part)
            && last.iter().any(u8::is_ascii_uppercase)
            && last.iter().any(u8::is_ascii_lowercase)
    })
}
