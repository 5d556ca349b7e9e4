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
mod stream;
mod stretches;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use recognise::{Recognised, Recogniser, WINDOW};
pub use search::Needles;
pub use stream::{Pace, Stream};

use forms::Part;
use layers::Sought;
use stretches::Stretches;

/// A text is searched about this much at a time, so that its decoded views stay small.
const PIECE: usize = 128 << 10;

/// Scrubs the answer to one call, and counts what it masks.
pub struct Scrubber {
    index: Arc<Index>,
    masked: AtomicUsize,
}

/// All that a [`Scrubber`] searches for. Many calls can share one.
pub struct Index {
    /// They are searched together. One after another would not do: once a part of a value is
    /// masked, the rest is no longer found.
    sets: Vec<Arc<Needles>>,
    alphabet: [bool; 256],
    separators: [bool; 256],
    stretches: Stretches,
    /// No short value is longer than this, however it is escaped. Nor is a long one's opening.
    window: usize,
    /// The same for every value.
    reach: usize,
}

impl Index {
    pub fn of(sets: impl IntoIterator<Item = Arc<Needles>>) -> Self {
        let sets: Vec<_> = sets.into_iter().filter(|set| !set.is_empty()).collect();
        let mut alphabet = [false; 256];
        for set in &sets {
            alphabet.iter_mut().zip(&set.alphabet).for_each(|(any, own)| *any |= own);
        }
        let shortest = sets.iter().map(|set| set.shortest).min().unwrap_or(usize::MAX);
        let escaped = |length: fn(&Arc<Needles>) -> usize| {
            ((sets.iter().map(length).max().unwrap_or(0) + 2) * layers::GROWTH).next_power_of_two()
        };
        Self {
            stretches: Stretches::new(&alphabet, shortest),
            window: escaped(|set| set.longest_unannounced),
            reach: escaped(|set| set.longest),
            separators: layers::separators(&alphabet),
            alphabet,
            sets,
        }
    }
}

impl std::ops::Deref for Scrubber {
    type Target = Index;

    fn deref(&self) -> &Index {
        &self.index
    }
}

impl Scrubber {
    /// For values that go to the API.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of([Arc::new(Needles::of_sent(values))])
    }

    pub fn of(sets: impl IntoIterator<Item = Arc<Needles>>) -> Self {
        Self::with(Index::of(sets).into())
    }

    pub fn with(index: Arc<Index>) -> Self {
        Self { index, masked: AtomicUsize::new(0) }
    }

    /// The most bytes that one value can take in a text.
    pub fn reach(&self) -> usize {
        self.reach
    }

    /// How many stretches of text it has masked so far.
    pub fn masked(&self) -> usize {
        self.masked.load(Ordering::Relaxed)
    }

    pub fn stream(self) -> Stream {
        Stream::new(self)
    }

    pub fn scrub(&self, text: &[u8]) -> Vec<u8> {
        self.mask(text).unwrap_or_else(|| text.to_vec())
    }

    /// Scrubs a valid JSON document, and leaves it valid.
    pub fn scrub_json(&self, document: Vec<u8>) -> Vec<u8> {
        self.mask(&document).map(|masked| json::repair(&document, &masked)).unwrap_or(document)
    }

    /// `None` if there is nothing to mask.
    fn mask(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut masked, mut start) = (None, 0);
        loop {
            let end = text.len().min(start + PIECE.max(self.reach * 4));
            layers::search(&text[start..end], self, &mut |at, part| {
                if matches!(part, Part::Whole | Part::WholeLong) {
                    masked.get_or_insert_with(|| text.to_vec())[start..][at].fill(b'*');
                }
            });
            if end == text.len() {
                break;
            }
            start += layers::cut_at_or_before(&text[start..end], end - start - self.reach);
        }
        let masked = masked?;
        self.masked.fetch_add(count_masks(text, &masked, &mut false), Ordering::Relaxed);
        Some(masked)
    }
}

impl Sought for Scrubber {
    type Found = Part;

    fn stretches(&self) -> &Stretches {
        &self.stretches
    }

    fn may_contain(&self, byte: u8) -> bool {
        self.alphabet[usize::from(byte)]
    }

    fn find(&self, text: &[u8], report: &mut dyn FnMut(Range<usize>, Part)) {
        self.sets.iter().for_each(|set| set.find(text, report));
    }
}

/// The runs of `*` in which something was overwritten. `is_inside` says whether the text begins
/// in such a run, and then whether it ends in one.
fn count_masks(original: &[u8], masked: &[u8], is_inside: &mut bool) -> usize {
    let begins_mask = |(old, new): &(&u8, &u8)| {
        let was_inside = *is_inside;
        *is_inside = old != new || was_inside && **new == b'*';
        *is_inside && !was_inside
    };
    original.iter().zip(masked).filter(begins_mask).count()
}
