//! Getting quickly to the few places in a text that are worth a closer look.
//!
//! `dispatch!` compiles a function for each family of vector instructions, and calls the best that
//! the processor has. It reaches only what is inlined, hence `#[inline(always)]`.

use std::convert::identity;
use std::ops::{Not, Range, RangeInclusive};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x32};

/// How many characters make a long run.
const LONG: usize = 16;
/// How many bytes are looked at together.
pub const BLOCK: usize = 32;
/// How many bytes a mask has bits for.
pub const WINDOW: usize = 2 * BLOCK;

/// The first [`BLOCK`] bytes, with zeros for any that are missing.
#[inline(always)]
pub fn block<S: Simd>(simd: S, bytes: &[u8]) -> u8x32<S> {
    if let Some(whole) = bytes.first_chunk() {
        return u8x32::load_array_ref(simd, whole);
    }
    u8x32::load_array(simd, padded(bytes))
}

#[inline(always)]
fn padded<const LENGTH: usize>(bytes: &[u8]) -> [u8; LENGTH] {
    let mut padded = [0; LENGTH];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// The entry of `table` for each index, which is below 16.
#[inline(always)]
pub fn look_up<S: Simd>(simd: S, table: &[u8; 16], indices: u8x32<S>) -> u8x32<S> {
    u8x32::block_splat(u8x16::load_array_ref(simd, table)).swizzle_dyn_within_blocks(indices)
}

/// A bit for each byte, set if the byte has this flag.
#[inline(always)]
pub fn having<S: Simd>(bytes: u8x32<S>, flag: u8) -> u64 {
    (bytes & flag).simd_eq(flag).to_bitmask()
}

/// A mask of fewer than [`WINDOW`] bits.
#[inline(always)]
pub fn first_bits(count: usize) -> u64 {
    (1 << count) - 1
}

/// The places of the bits that are set, from the lowest.
#[inline(always)]
pub fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(place)
    })
}

/// A byte is a member if the entries for its two halves share a bit. There are only eight bits, so
/// the high halves of two members must not differ by 8.
#[derive(Clone, Copy)]
pub struct ByteSet {
    low: [u8; 16],
    high: [u8; 16],
}

impl ByteSet {
    pub const fn of(mut bytes: &[u8]) -> Self {
        let mut set = Self { low: [0; 16], high: [0; 16] };
        while let [byte, rest @ ..] = bytes {
            (set, bytes) = (set.and(*byte..=*byte), rest);
        }
        set
    }

    pub const fn alphanumeric_and(more: &[u8]) -> Self {
        Self::of(more).and(b'0'..=b'9').and(b'A'..=b'Z').and(b'a'..=b'z')
    }

    pub const fn and(mut self, bytes: RangeInclusive<u8>) -> Self {
        let mut byte = *bytes.start() as usize;
        while byte <= *bytes.end() as usize {
            let (low, high) = (byte % 16, byte / 16);
            assert!(self.high[high ^ 8] == 0, "two high halves would share a bit");
            self.high[high] = 1 << (high % 8);
            self.low[low] |= self.high[high];
            byte += 1;
        }
        self
    }

    pub fn has(&self, byte: u8) -> bool {
        self.low[usize::from(byte % 16)] & self.high[usize::from(byte / 16)] != 0
    }

    pub fn search<'a>(&'a self, bytes: &'a [u8]) -> Search<'a> {
        Search { set: self, bytes, read: 0..0, members: 0 }
    }

    /// Where the members are.
    pub fn places<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = usize> {
        let (mut search, mut from) = (self.search(bytes), 0);
        std::iter::from_fn(move || search.next_from(from).inspect(|at| from = at + 1))
    }

    /// The longest run of members around `inner`, not reaching below `floor`.
    pub fn around(&self, text: &str, inner: Range<usize>, floor: usize) -> Range<usize> {
        let before = text.as_bytes()[floor..inner.start].iter().rev();
        inner.start - before.take_while(|byte| self.has(**byte)).count()..self.end(text, inner.end)
    }

    /// Each whole run of members that is at least [`LONG`].
    pub fn long_runs(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        // A member begins a long run if the next ones are members too.
        let starts = |members| [1, 2, 4, 8].iter().fold(members, |run, length| run & run >> length);
        let mut at = 0;
        std::iter::from_fn(move || {
            let rest = text.as_bytes().get(at..).filter(|rest| rest.len() >= LONG)?;
            let (window, starts) = self.first_window::<{ WINDOW - LONG }>(rest, 0, starts);
            let start = at + window + ones(starts).next()?;
            at = self.end(text, start + LONG);
            Some(start..at)
        })
    }

    /// Where the run of members that goes on at `from` ends.
    fn end(&self, text: &str, from: usize) -> usize {
        let (window, others) = self.first_window::<WINDOW>(text.as_bytes(), from, u64::not);
        window + others.trailing_zeros() as usize
    }

    /// Moves a window over the bytes until `pick` keeps a bit or they end, and gives its start and
    /// those bits. `pick` gets a bit for each byte in the window, set if it is a member.
    #[inline(never)]
    fn first_window<const STRIDE: usize>(
        &self,
        bytes: &[u8],
        from: usize,
        pick: impl Fn(u64) -> u64,
    ) -> (usize, u64) {
        dispatch!(Level::new(), simd => {
            let (set, mut at) = (*self, from);
            while let Some(window) = bytes[at..].first_chunk::<WINDOW>() {
                let picked = pick(set.members(simd, window));
                if picked != 0 {
                    return (at, picked);
                }
                at += STRIDE;
            }
            // The last window reaches back, or else is filled up.
            let left = bytes.len() - at;
            let members = match bytes.last_chunk() {
                Some(last) => set.members(simd, last).unbounded_shr((WINDOW - left) as u32),
                None => set.members(simd, &padded(&bytes[at..])) & first_bits(left),
            };
            (at, pick(members))
        })
    }

    #[inline(always)]
    fn members<S: Simd>(&self, simd: S, window: &[u8; WINDOW]) -> u64 {
        let mut others = 0;
        for at in [0, BLOCK] {
            let bytes = block(simd, &window[at..]);
            let shared =
                look_up(simd, &self.low, bytes & 15) & look_up(simd, &self.high, bytes >> 4);
            others |= shared.simd_eq(0).to_bitmask() << at;
        }
        !others
    }
}

/// The long runs of base64's characters, in either alphabet. Keys and encoded text lie in them.
pub fn tokens(text: &str) -> Vec<Range<usize>> {
    const { ByteSet::alphanumeric_and(b"+/-_") }.long_runs(text).collect()
}

/// Unlike `memchr`, it remembers the members near the last one, where the next often is.
pub struct Search<'a> {
    set: &'a ByteSet,
    bytes: &'a [u8],
    read: Range<usize>,
    /// A bit for each byte of `read`.
    members: u64,
}

impl Search<'_> {
    /// The first member at `from` or later. Each call begins after what the last one found.
    #[inline(always)]
    pub fn next_from(&mut self, from: usize) -> Option<usize> {
        if from < self.read.end
            && let Some(ahead) = ones(self.members >> (from - self.read.start)).next()
        {
            return Some(from + ahead);
        }
        let from = Some(from.max(self.read.end)).filter(|from| *from < self.bytes.len())?;
        let (start, members) = self.set.first_window::<WINDOW>(self.bytes, from, identity);
        (self.read, self.members) = (start..start + WINDOW, members);
        Some(start + ones(members).next()?)
    }
}
