//! Passing over the text that cannot hold a key.
//!
//! Prose, JSON and binary data are full of bytes that few keys have, and that no escape of another
//! byte has either. So only a long stretch without any of those needs a closer look.

use std::ops::Range;

/// Nearer stretches are searched as one, which is quicker than to begin again.
const LEAST_GAP: usize = 256;
const BLOCK: usize = 16;
const HALF: usize = BLOCK / 2;
/// It is not in UTF-8, so no key has it.
const NEVER: u8 = 0xff;

#[derive(Clone, Copy)]
pub struct Stretches {
    /// A stretch ends at each of these, and at any byte from `ceiling` up.
    breaks: [u8; 3],
    ceiling: u8,
    shortest: usize,
}

impl Stretches {
    /// For spellings that have at least `shortest` bytes, all from the alphabet.
    pub fn new(alphabet: &[bool; 256], shortest: usize) -> Self {
        let breaks = b" \",".map(|byte| if alphabet[usize::from(byte)] { NEVER } else { byte });
        let ceiling = if alphabet[0x80..].contains(&true) { NEVER } else { 0x80 };
        Self { breaks, ceiling, shortest }
    }

    /// Visits ranges that between them hold every spelling, however it is escaped.
    pub fn each(&self, text: &[u8], mut visit: impl FnMut(Range<usize>)) {
        // A stretch that is long enough covers a whole block, or at least one half of one.
        if self.shortest >= 2 * BLOCK - 1 {
            self.by_blocks(text, |marks| marks == [0; BLOCK], visit);
        } else if self.shortest >= 2 * HALF - 1 {
            self.by_blocks(text, |marks| marks.as_chunks().0.contains(&[0; HALF]), visit);
        } else {
            visit(0..text.len());
        }
    }

    fn by_blocks(
        self,
        text: &[u8],
        has_room: impl Fn([u8; BLOCK]) -> bool,
        mut visit: impl FnMut(Range<usize>),
    ) {
        let Self { breaks: [first, second, third], ceiling, shortest } = self;
        // Written so, the compiler tests all the bytes of a block at once.
        let is_break = |&byte: &u8| {
            (byte ^ first).min(byte ^ second).min(byte ^ third).min(ceiling.saturating_sub(byte))
                == 0
        };
        let marks = |block: &[u8; BLOCK]| block.map(|byte| u8::from(is_break(&byte)));
        let (blocks, _) = text.as_chunks();
        let (mut next, mut start, mut pending) = (0, 0, None::<Range<usize>>);
        // What is left after the last block counts as one that has room.
        while next <= blocks.len() {
            let from =
                next + blocks[next..].iter().take_while(|block| !has_room(marks(block))).count();
            let clear = blocks.iter().skip(from + 1).take_while(|block| marks(block) == [0; BLOCK]);
            let passed = &text[next * BLOCK..from * BLOCK];
            start = passed.iter().rposition(is_break).map_or(start, |at| next * BLOCK + at + 1);
            next = from + 1 + clear.count();
            let after = text.len().min(next * BLOCK);
            let end = text[after..].iter().position(is_break).map_or(text.len(), |at| after + at);
            match &mut pending {
                _ if end - start < shortest => {}
                Some(near) if start < near.end + LEAST_GAP => near.end = end,
                _ => pending.replace(start..end).into_iter().for_each(&mut visit),
            }
        }
        pending.into_iter().for_each(visit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stretch_that_is_long_enough_lies_within_one_range() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..3000 {
            let (shortest, mut text, mut long) = (random.usize(10..40), Vec::new(), Vec::new());
            for _ in 0..random.usize(..8) {
                text.extend(
                    [b' ', 0x80][random.usize(..2)..][..1].repeat([1, 2, 300][random.usize(..3)]),
                );
                let stretch = text.len()..text.len() + random.usize(..45);
                text.resize(stretch.end, b'x');
                long.extend(Some(stretch).filter(|stretch| stretch.len() >= shortest));
            }
            let mut ranges = Vec::new();
            Stretches::new(&[false; 256], shortest).each(&text, |range| ranges.push(range));
            for stretch in long {
                assert!(
                    ranges
                        .iter()
                        .any(|range| range.start <= stretch.start && stretch.end <= range.end)
                );
            }
        }
    }
}
