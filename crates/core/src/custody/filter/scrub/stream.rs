//! Scrubbing a body as it arrives.

use std::ops::Range;

use super::forms::Part;
use super::{Index, PIECE, Scrubber, count_masks, layers, starts};

/// While more than this waits behind a long value's opening, it is not searched at every chunk.
const SEARCHED_AT_ONCE: usize = 16 << 10;
/// What follows the JSON in a frame of an AWS event stream.
const CHECKSUM: usize = 4;

/// What counts as finished when a stream pauses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Lines,
    /// Also whatever ends in a [separator](layers::separators).
    Words,
    /// Also a checksum after that.
    Frames,
}

/// The output has the same length as the input.
///
/// What is held back depends on the text, and on whether it has a whole opening or first line of a
/// value. Of the values' characters, only their [kind](layers::separators) counts. A near miss makes
/// no difference, or an agent could guess a secret byte by byte.
pub struct Stream {
    scrubber: Scrubber,
    held: Vec<u8>,
    /// Occurrences within `held`, which is kept as it came so that it can be searched again.
    found: Vec<Range<usize>>,
    /// How much `held` must have for another search to be worth its time.
    next_search: usize,
    /// The bytes that are given out, counted from the start of `held`. The others only give context.
    shown: Range<u64>,
    masked: usize,
    ends_in_mask: bool,
}

impl Stream {
    pub(super) fn new(scrubber: Scrubber) -> Self {
        let (held, found, shown) = (Vec::new(), Vec::new(), 0..u64::MAX);
        Self { scrubber, held, found, next_search: 0, shown, masked: 0, ends_in_mask: false }
    }

    /// One that gives out only this part of the body.
    pub fn showing(self, shown: Range<u64>) -> Self {
        Self { shown, ..self }
    }

    /// For a stream that outlasts a change of the vault.
    pub fn set_scrubber(&mut self, scrubber: Scrubber) {
        self.scrubber = scrubber;
    }

    /// How many stretches it has masked in what it gave out.
    pub fn masked(&self) -> usize {
        self.masked
    }

    /// Takes the next chunk. Once it has a whole piece, it releases what is settled of that.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        self.held.extend_from_slice(chunk);
        if self.held.len() >= PIECE {
            self.release_settled(0, out);
        }
    }

    /// Releases what is settled, and all that is finished, so that the silence after it holds up
    /// nothing. A line of wrapped base64 waits for the next, with which it may spell a secret.
    pub fn release_finished(&mut self, pace: Pace, out: &mut Vec<u8>) {
        let is_end = |at: &usize| match self.held[*at] {
            b'\n' | b'\r' => !starts::may_be_wrapped(&self.held[..=*at]),
            byte => pace != Pace::Lines && self.scrubber.separators[usize::from(byte)],
        };
        let last_end = (0..self.held.len()).rev().find(is_end);
        self.release_settled(last_end.map_or(0, |at| at + 1), out);
        if pace == Pace::Frames && self.held.len() <= CHECKSUM && self.shown.end > u32::MAX.into() {
            self.search();
            // It stays as context, so if a value does begin here, all the rest of that is masked.
            if let Some(unseen) =
                self.held.get(self.shown.start as usize..).filter(|_| self.found.is_empty())
            {
                out.extend_from_slice(unseen);
                self.shown.start = self.held.len() as u64;
            }
        }
    }

    /// Releases the rest. It is not for a body that was cut.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.search();
        self.release(self.held.len(), out);
    }

    /// `line_end` is a place that only a value of several lines can lie across.
    fn release_settled(&mut self, line_end: usize, out: &mut Vec<u8>) {
        let (length, Index { window, reach, .. }) = (self.held.len(), &*self.scrubber);
        let (wanted, reach) = (length.saturating_sub(*window).max(line_end), *reach);
        if wanted == 0 || length < self.next_search {
            return;
        }
        let openings = self.search();
        let line_ends: Vec<_> = match openings[..] {
            [] => Vec::new(),
            _ => memchr::memchr2_iter(b'\n', b'\r', &self.held).collect(),
        };
        let may_go_on = |(at, part): &&(Range<usize>, Part)| match part {
            _ if length - at.start >= reach => false,
            Part::FirstLine { line_ends: needed } => {
                let passed = line_ends.len() - line_ends.partition_point(|end| *end < at.end);
                // XML escapes the CR of a line end, and not the LF after it.
                let is_plain = line_ends.binary_search(&(at.end - 1)).is_ok()
                    || self.held.get(at.end) == Some(&b'\n');
                is_plain && passed < *needed as usize
            }
            _ => at.end > line_end,
        };
        let unsettled = openings.iter().filter(may_go_on).map(|(at, _)| at.start).min();
        let count = unsettled.map_or(wanted, |start| start.min(wanted));
        self.release(layers::cut_at_or_before(&self.held, count), out);
        let left = self.held.len();
        self.next_search =
            if count < wanted && left > SEARCHED_AT_ONCE { left + left / 8 } else { 0 };
    }

    /// Notes the values in what is held, and returns the places where one may have begun.
    fn search(&mut self) -> Vec<(Range<usize>, Part)> {
        let mut openings = Vec::new();
        layers::search(&self.held, &self.scrubber, &mut |at, part| match part {
            Part::Whole | Part::WholeLong => self.found.push(at),
            Part::Opening | Part::FirstLine { .. } => openings.push((at, part)),
        });
        self.found.sort_unstable_by_key(|range| (range.start, range.end));
        self.found.dedup();
        openings
    }

    fn release(&mut self, count: usize, out: &mut Vec<u8>) {
        if count == 0 {
            return;
        }
        // The buffer is handed on, and only the rest is copied. After a full one, more is likely.
        let is_full = self.held.len() >= PIECE;
        let mut rest = Vec::with_capacity(if is_full { self.held.len() + (32 << 10) } else { 0 });
        rest.extend_from_slice(&self.held[count..]);
        let mut released = std::mem::replace(&mut self.held, rest);

        let [start, end] = [&mut self.shown.start, &mut self.shown.end].map(|bound| {
            let within = (*bound).min(count as u64);
            *bound -= within;
            within as usize
        });
        released.truncate(end);
        let original = (!self.found.is_empty()).then(|| released[start..].to_vec());
        self.found.retain_mut(|range| {
            released[range.start.min(end)..range.end.min(end)].fill(b'*');
            *range = range.start.saturating_sub(count)..range.end.saturating_sub(count);
            range.end > 0
        });
        released.drain(..start);
        match original {
            Some(original) => {
                self.masked += count_masks(&original, &released, &mut self.ends_in_mask)
            }
            None => self.ends_in_mask = false,
        }
        if out.is_empty() { *out = released } else { out.extend_from_slice(&released) }
    }
}
