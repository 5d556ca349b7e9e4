//! Finding needles in time that does not depend on near misses.
//!
//! An automaton or `memmem` slows down on text that begins like a needle, and an agent who can
//! have its own text echoed could time that to extend a guess by one byte. Here, each aligned word
//! of the text is looked up in a table of words from the middle of the needles, so nothing differs
//! until eight bytes are right at once. The whole needle is then compared without an early exit.

use std::ops::Range;

use foldhash::HashMap;

use super::forms::Needle;
use super::layers::{self, Sought};
use super::starts;
use super::stretches::Stretches;

pub struct Needles {
    needles: Vec<Needle>,
    /// For words of 8, 4, 2 and 1 bytes. A needle uses the widest that it is sure to contain
    /// at an aligned position.
    tables: [Table; 4],
    /// The usual one, and any other byte that a needle has.
    alphabet: [bool; 256],
    stretches: Stretches,
}

/// For each word, the needles that have it and at what offset.
type Table = HashMap<u64, Vec<(u32, u32)>>;

impl Needles {
    pub fn new(mut needles: Vec<Needle>) -> Self {
        needles.sort();
        needles.dedup();
        let mut tables: [Table; 4] = Default::default();
        for (needle, number) in needles.iter().zip(0..) {
            let fits = |(width, _): &(usize, &mut Table)| needle.bytes.len() >= 2 * width - 1;
            let Some((width, table)) = [8, 4, 2, 1].into_iter().zip(&mut tables).find(fits) else {
                continue;
            };
            let first = (needle.bytes.len() + 1 - 2 * width) / 2;
            for offset in first..first + width {
                let word = fold(&needle.bytes[offset..offset + width]);
                table.entry(word).or_default().push((number, offset as u32));
            }
        }
        let mut alphabet = layers::usual_alphabet();
        let bytes = needles.iter().flat_map(|needle| &needle.bytes);
        bytes.for_each(|byte| alphabet[usize::from(*byte)] = true);
        let shortest = needles.iter().map(|needle| needle.bytes.len()).min().unwrap_or(usize::MAX);
        Self { stretches: Stretches::new(&alphabet, shortest), needles, tables, alphabet }
    }

    pub fn all(&self) -> &[Needle] {
        &self.needles
    }

    pub fn longest(&self) -> usize {
        self.needles.iter().map(|needle| needle.bytes.len()).max().unwrap_or(0)
    }

    fn scan<const WIDTH: usize>(
        &self,
        table: &Table,
        text: &[u8],
        report: &mut dyn FnMut(Range<usize>),
    ) {
        if table.is_empty() {
            return;
        }
        for (position, word) in text.as_chunks::<WIDTH>().0.iter().enumerate() {
            let Some(candidates) = table.get(&fold(word)) else { continue };
            for (number, offset) in candidates {
                let start = (position * WIDTH).checked_sub(*offset as usize);
                let needle = &self.needles[*number as usize];
                start.and_then(|start| needle.at(text, start)).into_iter().for_each(&mut *report);
            }
        }
    }
}

impl Sought for Needles {
    fn stretches(&self) -> &Stretches {
        &self.stretches
    }

    fn may_contain(&self, byte: u8) -> bool {
        self.alphabet[usize::from(byte)]
    }

    fn find(&self, text: &[u8], report: &mut dyn FnMut(Range<usize>)) {
        self.scan::<8>(&self.tables[0], text, report);
        self.scan::<4>(&self.tables[1], text, report);
        self.scan::<2>(&self.tables[2], text, report);
        self.scan::<1>(&self.tables[3], text, report);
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
