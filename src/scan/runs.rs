//! Getting quickly to the few places in a text that are worth a closer look.

use std::ops::Range;

/// How many characters make a long run.
const LONG: usize = 16;
/// How many bytes one [`mask`] covers.
pub const BLOCK: usize = 64;

/// As `Iterator::position`, in a form that the compiler turns into vector instructions.
#[inline(always)]
pub fn position(bytes: &[u8], is_wanted: impl Fn(u8) -> bool) -> Option<usize> {
    let within = |chunk: &[u8; 16], start: usize| {
        let ones = u128::from_le_bytes(chunk.map(|byte| u8::from(is_wanted(byte))));
        (ones != 0).then(|| start + ones.trailing_zeros() as usize / 8)
    };
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().position(|byte| is_wanted(*byte));
    };
    let mut chunks = bytes.as_chunks().0.iter().enumerate();
    chunks.find_map(|(n, chunk)| within(chunk, 16 * n)).or_else(|| within(last, bytes.len() - 16))
}

/// One bit for each of the first [`BLOCK`] bytes, set if it is wanted. Also vectorised.
#[inline(always)]
pub fn mask<T: Copy>(bytes: &[T], is_wanted: impl Fn(T) -> bool) -> u64 {
    let of = |chunk: &[T; 16]| {
        let ones = u128::from_le_bytes(chunk.map(|byte| u8::from(is_wanted(byte))));
        // The product gathers the lowest bit of each byte in the highest byte.
        let gather = |ones: u64| ones.wrapping_mul(0x0102_0408_1020_4080) >> 56;
        gather(ones as u64) | gather((ones >> 64) as u64) << 8
    };
    let bytes = &bytes[..bytes.len().min(BLOCK)];
    let (chunks, rest) = bytes.as_chunks();
    let whole = chunks.iter().rfold(0, |mask, chunk| mask << 16 | of(chunk));
    match bytes.last_chunk() {
        _ if rest.is_empty() => whole,
        Some(last) => whole | of(last) << (bytes.len() - 16),
        None => rest.iter().rfold(0, |mask, byte| mask << 1 | u64::from(is_wanted(*byte))),
    }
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
