//! Finding needles in time that does not depend on near misses.
//!
//! An automaton or `memmem` slows down on text that begins like a needle, and an agent who can
//! have its own text echoed could time that to extend a guess by one byte. Here, each aligned word
//! of the text is looked up in a table of words from the middle of the needles, so nothing differs
//! until eight bytes are right at once. The whole needle is then compared without an early exit.
//! So the time does not depend on how many needles there are, either.

use std::ops::Range;

use foldhash::HashMap;

use super::forms::{self, Needle, Part};
use super::{layers, starts};

/// Needles that are alike in the middle would all be compared wherever one of them nearly stands.
/// Once this many share a word, further ones are filed under other words if they can be.
const CROWD: u32 = 16;

/// The spellings of some values, ready to be searched for.
pub struct Needles {
    needles: Vec<Needle>,
    /// For words of 8, 4, 2 and 1 bytes. A needle uses the widest that it is sure to contain
    /// at an aligned position.
    tables: [Table; 4],
    /// The usual one, and any other byte that a needle has.
    pub(super) alphabet: [bool; 256],
    pub(super) shortest: usize,
    pub(super) longest: usize,
    /// The same without the needles of [`Part::WholeLong`].
    pub(super) longest_unannounced: usize,
}

/// For each word, a chain of the needles that have it.
#[derive(Default)]
struct Table {
    /// The chain's last link, and its length.
    chains: HashMap<u64, (u32, u32)>,
    links: Vec<Link>,
}

struct Link {
    needle: u32,
    /// Where the needle has the word.
    offset: u32,
    previous: u32,
}

impl Needles {
    /// For values that go to the API whose answers are searched.
    pub fn of_sent<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(values.into_iter().flat_map(forms::of_sent).collect())
    }

    /// For values that an API can only have in its data.
    pub fn of_stored<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(values.into_iter().flat_map(forms::of_stored).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    fn new(mut needles: Vec<Needle>) -> Self {
        needles.sort_unstable();
        needles.dedup();
        let mut tables: [Table; 4] = Default::default();
        let mut alphabet = layers::usual_alphabet();
        for (Needle { bytes, .. }, number) in needles.iter().zip(0..) {
            let fits = |(width, _): &(usize, &mut Table)| bytes.len() >= 2 * width - 1;
            if let Some((width, table)) = [8, 4, 2, 1].into_iter().zip(&mut tables).find(fits) {
                table.add(bytes, number, width);
            }
            bytes.iter().for_each(|byte| alphabet[usize::from(*byte)] = true);
        }
        let length = |needle: &Needle| needle.bytes.len();
        let unannounced = needles.iter().filter(|needle| needle.part != Part::WholeLong);
        Self {
            shortest: needles.iter().map(length).min().unwrap_or(usize::MAX),
            longest: needles.iter().map(length).max().unwrap_or(0),
            longest_unannounced: unannounced.map(length).max().unwrap_or(0),
            needles,
            tables,
            alphabet,
        }
    }

    /// Reports every occurrence, overlapping ones included.
    pub(super) fn find(&self, text: &[u8], report: &mut dyn FnMut(Range<usize>, Part)) {
        self.scan::<8>(&self.tables[0], text, report);
        self.scan::<4>(&self.tables[1], text, report);
        self.scan::<2>(&self.tables[2], text, report);
        self.scan::<1>(&self.tables[3], text, report);
    }

    fn scan<const WIDTH: usize>(
        &self,
        table: &Table,
        text: &[u8],
        report: &mut dyn FnMut(Range<usize>, Part),
    ) {
        if table.links.is_empty() {
            return;
        }
        for (position, word) in text.as_chunks::<WIDTH>().0.iter().enumerate() {
            let Some(&(mut next, length)) = table.chains.get(&fold(word)) else { continue };
            for _ in 0..length {
                let Link { needle, offset, previous } = table.links[next as usize];
                let needle = &self.needles[needle as usize];
                let start = (position * WIDTH).checked_sub(offset as usize);
                if let Some(found) = start.and_then(|start| needle.at(text, start)) {
                    report(found, needle.part);
                }
                next = previous;
            }
        }
    }
}

impl Table {
    /// Files a needle under `width` words in a row, one of which is aligned wherever it stands.
    fn add(&mut self, bytes: &[u8], needle: u32, width: usize) {
        let words =
            |first: usize| (first..first + width).map(|at| (at, fold(&bytes[at..][..width])));
        let crowd = |first: &usize| {
            words(*first).filter_map(|(_, word)| Some(self.chains.get(&word)?.1)).max().unwrap_or(0)
        };
        let last = bytes.len() + 1 - 2 * width;
        let first = match last / 2 {
            middle if crowd(&middle) < CROWD => middle,
            middle => (0..=last).step_by(last / 32 + 1).min_by_key(crowd).unwrap_or(middle),
        };
        for (offset, word) in words(first) {
            let (end, length) = self.chains.entry(word).or_default();
            let previous = std::mem::replace(end, self.links.len() as u32);
            *length += 1;
            self.links.push(Link { needle, offset: offset as u32, previous });
        }
    }
}

impl Needle {
    fn at(&self, text: &[u8], start: usize) -> Option<Range<usize>> {
        let end = start + self.bytes.len();
        let pairs = text.get(start..end)?.iter().zip(&self.bytes);
        if pairs.fold(0, |differences, (a, b)| differences | (a.to_ascii_lowercase() ^ b)) != 0 {
            return None;
        }
        let is_base64 = |at: Option<usize>| {
            at.and_then(|at| text.get(at)).is_some_and(|byte| starts::is_base64(*byte))
        };
        let before = usize::from(self.shares_before && is_base64(start.checked_sub(1)));
        let after = usize::from(self.shares_after && is_base64(Some(end)));
        Some(start - before..end + after)
    }
}

/// Up to eight bytes as a number that is the same in any letter case.
#[inline]
fn fold(word: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..word.len()].copy_from_slice(word);
    u64::from_le_bytes(bytes) | 0x2020_2020_2020_2020
}
