//! Passing over the text that cannot hold a key.
//!
//! Prose, JSON and binary data are full of bytes that few keys have, and that no escape of another
//! byte has either. So only a long stretch without any of those needs a closer look.

use std::ops::Range;

/// Nearer stretches are searched as one, which is quicker than to begin again.
const LEAST_GAP: usize = 256;

#[derive(Clone, Copy)]
pub struct Stretches {
    /// In place of one that a key has, there is a byte that is not in UTF-8.
    breaks: [u8; 3],
    highest: u8,
    shortest: usize,
}

impl Stretches {
    /// For spellings that have at least `shortest` bytes, all from the alphabet.
    pub fn new(alphabet: &[bool; 256], shortest: usize) -> Self {
        let breaks =
            [b' ', b'"', b','].map(|byte| if alphabet[usize::from(byte)] { 0xff } else { byte });
        Self {
            breaks,
            highest: if alphabet[0x80..].contains(&true) { 0xff } else { 0x7f },
            shortest,
        }
    }

    /// Visits ranges that between them hold every spelling, however it is escaped.
    pub fn each(&self, text: &[u8], mut visit: impl FnMut(Range<usize>)) {
        match self.shortest {
            31.. => self.by_blocks::<16>(text, visit),
            15.. => self.by_blocks::<8>(text, visit),
            _ => visit(0..text.len()),
        }
    }

    /// A stretch that is long enough covers a whole block. The test of a block has no branches, so
    /// the compiler does it for all the bytes at once.
    fn by_blocks<const SIZE: usize>(self, text: &[u8], mut visit: impl FnMut(Range<usize>)) {
        let Self { breaks: [first, second, third], highest, shortest } = self;
        let is_break =
            |byte: &u8| (*byte == first) | (*byte == second) | (*byte == third) | (*byte > highest);
        let is_broken =
            |block: &[u8; SIZE]| block.iter().fold(false, |any, byte| any | is_break(byte));
        let (blocks, mut next, mut pending) = (text.as_chunks::<SIZE>().0, 0, None::<Range<usize>>);
        while let Some(skipped) = blocks[next..].iter().position(|block| !is_broken(block)) {
            let from = next + skipped;
            next = from + blocks[from..].iter().take_while(|block| !is_broken(block)).count();
            let start = text[..from * SIZE].iter().rposition(is_break).map_or(0, |at| at + 1);
            let end = text[next * SIZE..]
                .iter()
                .position(is_break)
                .map_or(text.len(), |at| next * SIZE + at);
            match &mut pending {
                _ if end - start < shortest => {}
                Some(near) if start < near.end + LEAST_GAP => near.end = end,
                _ => pending.replace(start..end).into_iter().for_each(&mut visit),
            }
        }
        pending.into_iter().for_each(visit);
    }
}
