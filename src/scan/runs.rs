//! Getting quickly to the few places in a text that are worth a closer look.

use std::ops::Range;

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

    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// Each whole run of these characters that is at least `shortest` long.
    pub fn runs(&self, text: &str, shortest: usize) -> impl Iterator<Item = Range<usize>> {
        let (bytes, mut start) = (text.as_bytes(), 0);
        std::iter::from_fn(move || {
            // No run can begin before the last outsider in a window of its length.
            while let Some(outsider) =
                bytes.get(start..start + shortest)?.iter().rposition(|byte| !self.has(*byte))
            {
                start += outsider + 1;
            }
            let rest = bytes[start + shortest..].iter().take_while(|byte| self.has(**byte));
            let run = start..start + shortest + rest.count();
            start = run.end;
            Some(run)
        })
    }
}
