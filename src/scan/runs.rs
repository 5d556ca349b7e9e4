//! Getting quickly to the few places in a text that are worth a closer look.

use std::ops::Range;

/// Wherever a run this long begins, it fills a chunk.
const LONG: usize = 2 * CHUNK;
const CHUNK: usize = 8;

/// As `Iterator::position`, in a form that the compiler turns into vector instructions.
pub fn position(bytes: &[u8], is_wanted: impl Fn(u8) -> bool) -> Option<usize> {
    let is_empty =
        |chunk: &&[u8; 16]| !chunk.iter().fold(false, |any, byte| any | is_wanted(*byte));
    let skipped = bytes.as_chunks().0.iter().take_while(is_empty).count() * 16;
    Some(skipped + bytes[skipped..].iter().position(|byte| is_wanted(*byte))?)
}

/// A set of ASCII characters: the letters, the digits and some more.
pub struct Alphabet([bool; 256]);

impl Alphabet {
    pub const fn alphanumeric_and(more: &[u8]) -> Self {
        let (mut set, mut at) = ([false; 256], 0);
        while at < 128 {
            set[at] = (at as u8).is_ascii_alphanumeric();
            at += 1;
        }
        at = 0;
        while at < more.len() {
            set[more[at] as usize] = true;
            at += 1;
        }
        Self(set)
    }

    fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// The longest run of these characters around `inner`, not reaching below `floor`.
    pub fn around(&self, text: &str, inner: Range<usize>, floor: usize) -> Range<usize> {
        let (bytes, is_member) = (text.as_bytes(), |byte: &&u8| self.has(**byte));
        let before = bytes[floor..inner.start].iter().rev().take_while(is_member).count();
        inner.start - before..inner.end + bytes[inner.end..].iter().take_while(is_member).count()
    }

    /// Each whole run of these characters that is at least [`LONG`].
    pub fn long_runs(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let (chunks, mut next) = (text.as_bytes().as_chunks::<CHUNK>().0, 0);
        let is_full =
            |chunk: &[u8; CHUNK]| chunk.iter().fold(true, |all, byte| all & self.has(*byte));
        let runs = std::iter::from_fn(move || {
            let start = CHUNK * (next + chunks.get(next..)?.iter().position(is_full)?);
            let run = self.around(text, start..start + CHUNK, 0);
            next = run.end / CHUNK + 1;
            Some(run)
        });
        runs.filter(|run| run.len() >= LONG)
    }
}
