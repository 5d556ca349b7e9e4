//! Getting quickly to the few places in a text that are worth a closer look.

use std::hint::black_box;
use std::ops::Range;

/// How many characters make a long run.
const LONG: usize = 16;
/// How many bytes one [`mask`] covers.
pub const BLOCK: usize = 64;

/// A byte for each of 16, in two halves: 1 if it is wanted.
#[inline(always)]
fn ones<T: Copy>(chunk: &[T; 16], is_wanted: impl Fn(T) -> bool) -> [u64; 2] {
    let mut ones = [0; 16];
    for (one, byte) in ones.iter_mut().zip(chunk) {
        *one = u8::from(is_wanted(*byte));
    }
    // The compiler uses vector instructions only if it must put the result in memory.
    let ones = u128::from_le_bytes(*black_box(&ones));
    [ones as u64, (ones >> 64) as u64]
}

/// As `Iterator::position`, 16 bytes at a time.
#[inline(always)]
pub fn position(bytes: &[u8], is_wanted: impl Fn(u8) -> bool + Copy) -> Option<usize> {
    let Some(last) = bytes.len().checked_sub(16) else {
        return bytes.iter().position(|byte| is_wanted(*byte));
    };
    let mut at = 0;
    loop {
        let [low, high] = ones(bytes[at..].first_chunk()?, is_wanted);
        if low | high != 0 {
            let ones = u128::from(high) << 64 | u128::from(low);
            return Some(at + ones.trailing_zeros() as usize / 8);
        }
        if at == last {
            return None;
        }
        at = last.min(at + 16);
    }
}

/// One bit for each of the first [`BLOCK`] bytes, set if it is wanted.
#[inline(always)]
pub fn mask<T: Copy>(bytes: &[T], is_wanted: impl Fn(T) -> bool + Copy) -> u64 {
    // The product gathers the lowest bit of each byte in the highest byte.
    let gather = |ones: u64| ones.wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let Some(last) = bytes.len().min(BLOCK).checked_sub(16) else {
        return bytes.iter().rfold(0, |mask, byte| mask << 1 | u64::from(is_wanted(*byte)));
    };
    let mut mask = 0;
    for at in [0, last.min(16), last.min(32), last] {
        let Some(chunk) = bytes[at..].first_chunk() else { break };
        let [low, high] = ones(chunk, is_wanted);
        mask |= (gather(low) | gather(high) << 8) << at;
    }
    mask
}

/// A set of ASCII characters: the letters, the digits and some more.
#[derive(Clone, Copy)]
pub struct Alphabet<const MORE: usize>([u8; MORE]);

impl<const MORE: usize> Alphabet<MORE> {
    pub const fn alphanumeric_and(more: &[u8; MORE]) -> Self {
        Self(*more)
    }

    #[inline(always)]
    fn has(self, byte: u8) -> bool {
        let is_alphanumeric =
            ((byte | 32).wrapping_sub(b'a') < 26) | (byte.wrapping_sub(b'0') < 10);
        self.0.iter().fold(is_alphanumeric, |has, more| has | (byte == *more))
    }

    /// The longest run of these characters around `inner`, not reaching below `floor`.
    pub fn around(self, text: &str, inner: Range<usize>, floor: usize) -> Range<usize> {
        let before = text.as_bytes()[floor..inner.start].iter().rev();
        inner.start - before.take_while(|byte| self.has(**byte)).count()..self.end(text, inner.end)
    }

    fn end(self, text: &str, from: usize) -> usize {
        position(&text.as_bytes()[from..], |byte| !self.has(byte)).map_or(text.len(), |n| from + n)
    }

    /// Each whole run of these characters that is at least [`LONG`].
    #[inline(always)]
    pub fn long_runs(self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let mut at = 0;
        std::iter::from_fn(move || {
            while at + LONG <= text.len() {
                let members = mask(&text.as_bytes()[at..], |byte| self.has(byte));
                let starts = [1, 2, 4, 8].iter().fold(members, |run, length| run & run >> length);
                if starts != 0 {
                    let start = at + starts.trailing_zeros() as usize;
                    at = self.end(text, start + LONG);
                    return Some(start..at);
                }
                // A run that the block cuts short is read again with the next.
                at += BLOCK - members.leading_ones() as usize;
            }
            None
        })
    }
}
