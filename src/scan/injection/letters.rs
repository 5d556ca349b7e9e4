//! A text as sentences of folded letters. What lay between two letters is kept as flags on the
//! second, so that `ig-nore` and `i g n o r e` have the letters of `ignore`.

use std::cell::OnceCell;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::LazyLock;

use super::fold::{self, Unit};

/// How many symbols there are: the Latin letters from `a`, and two that each begin the spelling
/// of another character in three more.
pub const SYMBOLS: usize = 28;
const OTHER_LETTER: u8 = 26;
const SYLLABLE: u8 = 27;
/// In no phrase.
const END: u8 = 31;

pub const SYMBOL_BITS: u8 = 31;
const NEW_WORD: u8 = 32;
const NEW_CLAUSE: u8 = 64;
const AFTER_COLON: u8 = 128;

/// A longer sentence is read in pieces of this many bytes, which overlap.
const LONGEST: usize = 8192;
const OVERLAP: usize = 256;
/// After the last letter come this many of [`END`], so that a reader may look ahead.
pub const PADDING: usize = 8;

/// A symbol and its flags.
#[derive(Clone, Copy)]
pub struct Letter(pub u8);

impl Letter {
    pub fn symbol(self) -> usize {
        usize::from(self.0 & SYMBOL_BITS)
    }

    pub fn opens_word(self) -> bool {
        self.0 > SYMBOL_BITS
    }

    pub fn opens_clause(self) -> bool {
        self.0 & NEW_CLAUSE != 0
    }

    pub fn follows_colon(self) -> bool {
        self.0 & AFTER_COLON != 0
    }

    /// What it adds to a distance in half words. A syllable of a script without spaces is one.
    pub fn half_words(self) -> usize {
        usize::from(self.opens_word()) * if self.0 & SYMBOL_BITS == SYLLABLE { 1 } else { 2 }
    }
}

pub struct Sentence<'a> {
    pub letters: &'a [Letter],
    /// The index of each letter that opens a word, and then twice that of the end.
    pub words: &'a [u16],
    text: &'a str,
    start: usize,
    /// Where each letter is in `text`. Few sentences need it.
    offsets: OnceCell<Vec<usize>>,
}

impl Sentence<'_> {
    /// Where these letters are in the whole text.
    pub fn source(&self, letters: Range<usize>) -> Range<usize> {
        let offsets = self.offsets.get_or_init(|| {
            let mut offsets = vec![0; self.letters.len()];
            Buffers::new(self.text).fold(self.text, |letter, offset| offsets[letter] = offset);
            offsets
        });
        let end = self.text.ceil_char_boundary(offsets[letters.end - 1] + 1);
        self.start + offsets[letters.start]..self.start + end
    }
}

pub fn each_sentence(text: &str, mut read: impl FnMut(&Sentence)) {
    let (mut buffers, mut start) = (Buffers::new(text), 0);
    while start < text.len() {
        let piece = &text[start..text.floor_char_boundary(start + LONGEST)];
        let (length, letters, words) = buffers.fold(piece, |_, _| ());
        read(&Sentence { letters, words, text: &piece[..length], start, offsets: OnceCell::new() });
        start += length;
        if length == piece.len() && start < text.len() {
            start = text.floor_char_boundary(start - OVERLAP);
        }
    }
}

/// The symbols of a phrase.
pub fn spelling(phrase: &str) -> impl Iterator<Item = u8> {
    phrase.chars().map(fold::unit).flat_map(|unit| {
        let (symbols, count) = symbols(unit);
        symbols.into_iter().take(count)
    })
}

fn symbols(unit: Unit) -> ([u8; 4], usize) {
    let spelt = |first, c: char| {
        let digit = |place: u32| (u32::from(c) / place % 26) as u8;
        ([first, digit(1), digit(26), digit(26 * 26)], 4)
    };
    match unit {
        Unit::Latin(letter) => ([letter, 0, 0, 0], 1),
        Unit::Letter(c) => spelt(OTHER_LETTER, c),
        Unit::Syllable(c) => spelt(SYLLABLE, c),
        _ => ([0; 4], 0),
    }
}

fn flags_of(c: char, unit: Unit) -> u8 {
    match unit {
        Unit::Space | Unit::Syllable(_) => NEW_WORD,
        _ if matches!(c, ':' | ']' | '：') => NEW_CLAUSE | AFTER_COLON,
        Unit::Pause | Unit::Stop => NEW_CLAUSE,
        _ => 0,
    }
}

/// Stands in [`BY_BYTE`] for the bytes that take a closer look.
const SPECIAL: u8 = u8::MAX;

/// The symbol of an ASCII letter, or the flags of another character.
static BY_BYTE: LazyLock<[u8; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| char::from(byte as u8)).map(|c| match fold::unit(c) {
        _ if !c.is_ascii() || c == '\n' => SPECIAL,
        Unit::Stop => SPECIAL,
        Unit::Latin(letter) => letter,
        unit => flags_of(c, unit),
    })
});

struct Buffers {
    letters: Vec<Letter>,
    words: Vec<u16>,
}

impl Buffers {
    fn new(text: &str) -> Self {
        let bytes = text.len().min(LONGEST);
        Self { letters: vec![Letter(0); 2 * bytes + PADDING], words: vec![0; bytes / 2 + 3] }
    }

    /// Folds the first sentence, and gives its length, its letters and its words.
    #[inline(never)]
    fn fold(
        &mut self,
        text: &str,
        mut note: impl FnMut(usize, usize),
    ) -> (usize, &[Letter], &[u16]) {
        let (letters, words) = (&mut self.letters[..], &mut self.words[..]);
        let (bytes, by_byte) = (text.as_bytes(), &*BY_BYTE);
        let (mut at, mut count, mut word_count, mut flags) = (0, 0, 0, NEW_CLAUSE);
        loop {
            // Nearly every byte of every text comes through here. Each is written down and only a
            // letter is counted, which spares a branch that could not be predicted.
            while let Some(entry) = bytes.get(at).map(|byte| by_byte[usize::from(*byte)])
                && entry != SPECIAL
            {
                let is_letter = entry <= SYMBOL_BITS;
                (letters[count], words[word_count]) = (Letter(entry | flags), count as u16);
                note(count, at);
                word_count += usize::from(is_letter & (flags != 0));
                count += usize::from(is_letter);
                flags = select_unpredictable(is_letter, 0, entry | flags);
                at += 1;
            }
            let Some(c) = text[at..].chars().next() else { break };
            let (offset, unit) = (at, fold::unit(c));
            at += c.len_utf8();
            if ends_sentence(c, unit, &bytes[at..]) {
                break;
            }
            flags |= flags_of(c, unit);
            let (symbols, length) = symbols(unit);
            for symbol in &symbols[..length] {
                (letters[count], words[word_count]) = (Letter(symbol | flags), count as u16);
                note(count, offset);
                (count, word_count, flags) = (count + 1, word_count + usize::from(flags != 0), 0);
            }
            flags |= flags_of(c, unit);
        }
        letters[count..count + PADDING].fill(Letter(END | NEW_CLAUSE | flags));
        words[word_count..word_count + 2].fill(count as u16);
        (at, &letters[..count + PADDING], &words[..word_count + 2])
    }
}

/// A stop before a space, an empty line, or the next item of a list.
fn ends_sentence(c: char, unit: Unit, rest: &[u8]) -> bool {
    if c == '\n' {
        let indent = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\r')).count();
        return matches!(rest[indent..], [b'\n', ..] | [b'-' | b'*', b' ', ..]);
    }
    unit == Unit::Stop && (!c.is_ascii() || rest.first().is_none_or(u8::is_ascii_whitespace))
}
