//! Telling whether an agent's text holds any of the vault's values.
//!
//! An agent can ask this as often as it likes, about secrets that are none of its business. So no
//! work depends on a guess until [`WINDOW`] bytes of it are right at once, and each spelling has
//! only one such window, which leaves no way to extend a guess. It keeps hashes, and no value.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::{HashMap, quality};

use super::layers::{self, Sought};
use super::stretches::Stretches;
use super::{forms, starts};

/// Shorter values could be ordinary words, and could be guessed by asking.
pub const WINDOW: usize = 16;
/// A text is searched this much at a time, since a decoded view can take 17 times its size.
const PIECE: usize = 1 << 20;
/// Pieces overlap by at most this, which is twice the largest secret in hex.
const WIDEST_OVERLAP: usize = PIECE / 4;

pub struct Recogniser<T> {
    owners: Vec<T>,
    /// By the hash of their middle window.
    spellings: HashMap<u64, Vec<Spelling>>,
    /// One bit for each of those hashes, which spares most positions a look into the table.
    sieve: Vec<u64>,
    windows: foldhash::fast::RandomState,
    wholes: quality::RandomState,
    alphabet: [bool; 256],
    stretches: Stretches,
    longest: usize,
}

struct Spelling {
    length: usize,
    hash: u64,
    owner: usize,
}

pub enum Recognised<'a, T> {
    Nothing,
    Value(&'a T),
    /// The text repeats a part of some value so often that the search was given up.
    Unsure,
}

struct Search<'a, T> {
    among: &'a Recogniser<T>,
    is_found: Cell<bool>,
    /// How many more bytes it may hash to confirm a window.
    effort: Cell<usize>,
}

impl<T> Default for Recogniser<T> {
    fn default() -> Self {
        Self::new([])
    }
}

impl<T> Recogniser<T> {
    pub fn new<'a>(values: impl IntoIterator<Item = (T, &'a str)>) -> Self {
        let mut new = Self {
            owners: Vec::new(),
            spellings: HashMap::default(),
            sieve: Vec::new(),
            windows: Default::default(),
            wholes: Default::default(),
            alphabet: layers::usual_alphabet(),
            stretches: Stretches::new(&[true; 256], 0),
            longest: 0,
        };
        for (owner, value) in values {
            let value = if value.trim().len() >= WINDOW { value.trim() } else { value };
            if value.len() >= WINDOW {
                forms::common(value).iter().for_each(|spelling| new.add(spelling));
                new.owners.push(owner);
            }
        }
        let mut sieve = vec![0; new.spellings.len().next_power_of_two()];
        for (word, bit) in
            new.spellings.keys().map(|hash| place(*hash, sieve.len())).collect::<Vec<_>>()
        {
            sieve[word] |= bit;
        }
        Self { sieve, stretches: Stretches::new(&new.alphabet, WINDOW), ..new }
    }

    fn add(&mut self, bytes: &[u8]) {
        let Some(window) = bytes[middle(bytes.len())..].first_chunk() else { return };
        let spelling = Spelling {
            length: bytes.len(),
            hash: self.wholes.hash_one(bytes),
            owner: self.owners.len(),
        };
        self.spellings.entry(self.hash(window)).or_default().push(spelling);
        self.longest = self.longest.max(bytes.len());
        bytes.iter().for_each(|byte| self.alphabet[usize::from(*byte)] = true);
    }

    pub fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// It sees through two layers of JSON, percent or HTML escapes.
    pub fn search(&self, text: &[u8]) -> Recognised<'_, T> {
        if self.is_empty() || text.len() < WINDOW {
            return Recognised::Nothing;
        }
        let effort = Cell::new(32 * text.len() + (1 << 20));
        let search = Search { among: self, is_found: Cell::new(false), effort };
        let (mut rest, mut owner) = (text, None);
        while let Some(piece) = rest.get(..PIECE).filter(|_| rest.len() > PIECE) {
            layers::search(piece, &search, &mut |_, found| owner = Some(found));
            rest = &rest[self.settled(piece)..];
        }
        layers::search(rest, &search, &mut |_, found| owner = Some(found));
        match owner {
            Some(owner) => Recognised::Value(&self.owners[owner]),
            None if search.effort.get() == 0 => Recognised::Unsure,
            None => Recognised::Nothing,
        }
    }

    /// How much of a text's beginning can be part of no value that goes on after its end. That
    /// shows the rough length of the longest value, and no more of any than whether it has blank
    /// space or a quote.
    pub fn settled(&self, text: &[u8]) -> usize {
        let overlap = WIDEST_OVERLAP.min((self.longest * layers::GROWTH).next_power_of_two());
        let ends_word = |&end: &usize| {
            let last = text[end - 1];
            b" \"\r\n".contains(&last)
                && !self.alphabet[usize::from(last)]
                && !starts::may_be_wrapped(&text[..end])
        };
        let least = layers::cut_at_or_before(text, text.len().saturating_sub(overlap));
        (least + 1..=text.len()).rev().find(ends_word).unwrap_or(least)
    }

    #[inline]
    fn hash(&self, window: &[u8; WINDOW]) -> u64 {
        self.windows.hash_one(u128::from_ne_bytes(*window))
    }
}

impl<T> Sought for Search<'_, T> {
    /// The position of its owner.
    type Found = usize;

    fn stretches(&self) -> &Stretches {
        &self.among.stretches
    }

    fn may_contain(&self, byte: u8) -> bool {
        self.among.alphabet[usize::from(byte)]
    }

    fn find(&self, text: &[u8], report: &mut dyn FnMut(Range<usize>, usize)) {
        let Recogniser { spellings, sieve, wholes, .. } = self.among;
        for (at, window) in text.array_windows().enumerate() {
            let hash = self.among.hash(window);
            let (word, bit) = place(hash, sieve.len());
            if sieve[word] & bit == 0 {
                continue;
            }
            for Spelling { length, hash, owner } in spellings.get(&hash).into_iter().flatten() {
                if self.is_found.get() || self.effort.get() == 0 {
                    return;
                }
                let whole = at
                    .checked_sub(middle(*length))
                    .and_then(|start| text.get(start..start + length));
                self.effort
                    .update(|effort| effort.saturating_sub(whole.map_or(WINDOW, <[u8]>::len)));
                if whole.is_some_and(|whole| wholes.hash_one(whole) == *hash) {
                    self.is_found.set(true);
                    report(at..at + WINDOW, *owner);
                }
            }
        }
    }
}

/// Where the window of a spelling begins. Keys begin and end alike more often than not.
fn middle(length: usize) -> usize {
    length.saturating_sub(WINDOW) / 2
}

#[inline]
fn place(hash: u64, words: usize) -> (usize, u64) {
    ((hash >> 6) as usize & (words - 1), 1 << (hash & 63))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
    use proptest::prelude::*;

    use super::*;
    use crate::request::Escape;

    fn owner(among: &Recogniser<usize>, text: &str) -> Option<usize> {
        match among.search(text.as_bytes()) {
            Recognised::Value(owner) => Some(*owner),
            Recognised::Nothing => None,
            Recognised::Unsure => panic!("unsure of {text}"),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_whole_value_is_found_in_each_spelling_and_most_of_one_is_not(
            value in "[!-~][ -~é\n]{14,60}[!-~]", before in "[ -$]{0,20}", after in "[ -$]{0,20}",
        ) {
            let among = Recogniser::new([(0, "another value, and long enough"), (1, &*value)]);
            let text = format!("{before}{value}{after}");
            let (json, percent) = (Escape::Json.apply(&text), Escape::Percent.apply(&text));
            let spellings = [
                &text,
                &*json,
                &*percent,
                &*Escape::Json.apply(&json),
                &*percent.replace("%20", "+"),
                &BASE64_STANDARD.encode(&text),
                &BASE64_URL_SAFE.encode(&text),
                &const_hex::encode(&text),
                &const_hex::encode_upper(&text),
            ];
            for spelling in spellings {
                prop_assert_eq!(owner(&among, spelling), Some(1), "{}", spelling);
            }
            prop_assert_eq!(owner(&among, &format!("é{}", &value[1..])), None);
            prop_assert_eq!(owner(&among, &format!("{}é", &value[..value.len() - 1])), None);
        }
    }

    #[test]
    fn a_value_on_the_border_between_two_pieces_is_found() {
        let (among, escaped) =
            (Recogniser::new([(0, "sixteen--letters")]), r"sixteen\u002d-letters");
        for border in [PIECE, among.settled(&vec![0; PIECE])] {
            for before in [border - escaped.len(), border - 10, border] {
                let text = format!("{}{escaped}{}", " ".repeat(before), " ".repeat(9000));
                assert_eq!(owner(&among, &text), Some(0));
            }
        }
    }

    #[test]
    fn a_short_value_is_not_looked_for() {
        let text = "the password is fifteen-letters or sixteen--letters";
        assert_eq!(owner(&Recogniser::new([(0, "fifteen-letters")]), text), None);
        assert_eq!(owner(&Recogniser::new([(0, "sixteen--letters")]), text), Some(0));
    }

    #[test]
    fn a_value_made_to_match_everywhere_ends_the_search() {
        let among = Recogniser::new([(0, &*("a".repeat(60_000) + "b"))]);
        assert!(matches!(among.search(&[b'a'; 1 << 20]), Recognised::Unsure));
    }
}
