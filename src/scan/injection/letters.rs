//! A text as sentences of folded letters. What lay between two letters is kept as flags on the
//! second, so that `ig-nore` and `i g n o r e` have the letters of `ignore`.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use super::super::runs::{BLOCK, mask, position};
use super::fold::{self, Unit};

/// How many symbols there are: the Latin letters from `a`, and two that each begin the spelling
/// of another character in three more.
pub const SYMBOLS: usize = 28;
const OTHER_LETTER: u8 = 26;
const SYLLABLE: u8 = 27;
/// In no phrase.
const END: u8 = 31;

const SYMBOL_BITS: u8 = 31;
const NEW_WORD: u8 = 32;
/// Never without [`NEW_WORD`].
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

/// [`PADDING`] letters in one number, the first in its lowest byte.
#[derive(Clone, Copy)]
pub struct Head(u64);

impl Head {
    #[inline(always)]
    pub fn at(letters: &[Letter], start: usize) -> Self {
        let mut bytes = [0; PADDING];
        for (byte, letter) in bytes.iter_mut().zip(&letters[start..start + PADDING]) {
            *byte = letter.0;
        }
        Self(u64::from_le_bytes(bytes))
    }

    /// The same whatever the flags, and with no byte that is 0.
    pub fn symbols(self) -> u64 {
        self.0 | u64::from_le_bytes([!SYMBOL_BITS; _])
    }

    /// The lowest bit of each letter that opens a word.
    pub fn words(self) -> u64 {
        self.0 >> NEW_WORD.ilog2() & u64::from_le_bytes([1; _])
    }
}

pub struct Sentence<'a> {
    pub letters: &'a [Letter],
    text: &'a str,
    start: usize,
    /// Where each letter is in `text`. Few sentences need it.
    offsets: OnceCell<Vec<usize>>,
}

impl Sentence<'_> {
    /// Calls `read` with the index of each letter that opens a word.
    #[inline(always)]
    pub fn each_word(&self, mut read: impl FnMut(usize)) {
        let letters = &self.letters[..self.letters.len() - PADDING];
        for (block, first) in letters.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            let mut words = mask(block, Letter::opens_word);
            while words != 0 {
                read(first + words.trailing_zeros() as usize);
                words &= words - 1;
            }
        }
    }

    /// Where these letters are in the whole text.
    pub fn source(&self, letters: Range<usize>) -> Range<usize> {
        let offsets = self.offsets.get_or_init(|| {
            let mut offsets = vec![0; self.letters.len()];
            fold(self.text, &mut Vec::new(), |letter, offset| offsets[letter] = offset);
            offsets
        });
        let end = self.text.ceil_char_boundary(offsets[letters.end - 1] + 1);
        self.start + offsets[letters.start]..self.start + end
    }
}

/// `buffer` is only room to work in.
pub fn each_sentence(text: &str, buffer: &mut Vec<Letter>, mut read: impl FnMut(&Sentence)) {
    let mut start = 0;
    while start < text.len() {
        let piece = &text[start..text.floor_char_boundary(start + LONGEST)];
        let (length, letters) = fold(piece, buffer, |_, _| ());
        read(&Sentence { letters, text: &piece[..length], start, offsets: OnceCell::new() });
        start += length;
        if length == piece.len() && start < text.len() {
            start = text.floor_char_boundary(start - OVERLAP);
        }
    }
}

/// The symbols of a phrase.
pub fn spelling(phrase: &str) -> impl Iterator<Item = u8> {
    phrase.chars().map(Folded::of).flat_map(|c| c.symbols.into_iter().take(c.count.into()))
}

/// What one character adds to a sentence.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Folded {
    symbols: [u8; 4],
    count: u8,
    /// For its own first symbol, and for the next character's.
    flags: u8,
    /// The bits that it hands on: the flags before it, unless it has a symbol to take them.
    passes: u8,
    is_stop: bool,
}

/// Each block of 256 characters is worked out when it is first met.
static BLOCKS: [OnceLock<Box<[Folded; 256]>>; 512] = [const { OnceLock::new() }; 512];
static FIRST_BLOCK: LazyLock<[Folded; 256]> = LazyLock::new(|| Folded::block(0));

impl Folded {
    #[inline(always)]
    fn of(c: char) -> Self {
        match BLOCKS.get(c as usize >> 8) {
            Some(block) => {
                block.get_or_init(|| Box::new(Self::block(c as u32 >> 8)))[usize::from(c as u8)]
            }
            None => Self::new(c, Unit::Syllable(c)),
        }
    }

    fn block(number: u32) -> [Self; 256] {
        std::array::from_fn(|low| {
            let c = char::from_u32(number << 8 | low as u32).unwrap_or(' ');
            Self::new(c, fold::unit(c))
        })
    }

    fn new(c: char, unit: Unit) -> Self {
        let spelt = |first, c: char| {
            let digit = |place: u32| (u32::from(c) / place % 26) as u8;
            ([first, digit(1), digit(26), digit(26 * 26)], 4)
        };
        let (symbols, count) = match unit {
            Unit::Latin(letter) => ([letter, 0, 0, 0], 1),
            // The digits that look like no letter.
            Unit::Letter('0'..='9') => ([OTHER_LETTER, 0, 0, 0], 1),
            Unit::Letter(c) => spelt(OTHER_LETTER, c),
            Unit::Syllable(c) => spelt(SYLLABLE, c),
            _ => ([0; 4], 0),
        };
        let flags = match unit {
            Unit::Space | Unit::Syllable(_) => NEW_WORD,
            _ if matches!(c, ':' | ']' | '：') => NEW_WORD | NEW_CLAUSE | AFTER_COLON,
            Unit::Pause | Unit::Stop => NEW_WORD | NEW_CLAUSE,
            _ => 0,
        };
        let passes = if count == 0 { u8::MAX } else { 0 };
        Self { symbols, count, flags, passes, is_stop: unit == Unit::Stop }
    }
}

/// Whether a byte is ASCII that cannot end a sentence.
fn is_plain(byte: u8) -> bool {
    byte.is_ascii() & (byte != b'\n') & (byte != b'.') & (byte != b'!') & (byte != b'?')
}

/// Folds the first sentence, and gives its length and its letters. `note` hears where each is from.
#[inline(never)]
fn fold<'a>(
    text: &str,
    buffer: &'a mut Vec<Letter>,
    mut note: impl FnMut(usize, usize),
) -> (usize, &'a [Letter]) {
    // No character has more than two symbols for each byte.
    buffer.resize(buffer.len().max(2 * text.len() + PADDING), Letter(0));
    let (letters, bytes, ascii) = (&mut buffer[..], text.as_bytes(), &*FIRST_BLOCK);
    let (mut at, mut count, mut flags) = (0, 0, NEW_WORD | NEW_CLAUSE);
    while let Some(c) = text[at..].chars().next() {
        if is_plain(bytes[at]) {
            let length = position(&bytes[at..], |byte| !is_plain(byte)).unwrap_or(bytes.len() - at);
            // Nearly every byte of every text comes through here. Each is written down and only a
            // letter is counted, which spares a branch that could not be predicted.
            for (byte, offset) in bytes[at..at + length].iter().zip(at..) {
                let folded = &ascii[usize::from(*byte)];
                flags |= folded.flags;
                letters[count] = Letter(folded.symbols[0] | flags);
                note(count, offset);
                count += usize::from(folded.count);
                flags &= folded.passes;
            }
            at += length;
            continue;
        }
        let (offset, folded) = (at, Folded::of(c));
        at += c.len_utf8();
        if ends_sentence(c, folded.is_stop, &bytes[at..]) {
            break;
        }
        let written = u32::from_le_bytes(folded.symbols) | u32::from(flags | folded.flags);
        for (letter, byte) in letters[count..count + 4].iter_mut().zip(written.to_le_bytes()) {
            *letter = Letter(byte);
        }
        (count..count + usize::from(folded.count)).for_each(|letter| note(letter, offset));
        count += usize::from(folded.count);
        flags = flags & folded.passes | folded.flags;
    }
    letters[count..count + PADDING].fill(Letter(END | NEW_WORD | NEW_CLAUSE | flags));
    (at, &letters[..count + PADDING])
}

/// A stop before a space, an empty line, or the next item of a list.
fn ends_sentence(c: char, is_stop: bool, rest: &[u8]) -> bool {
    if c == '\n' {
        let indent = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\r')).count();
        return matches!(rest[indent..], [b'\n', ..] | [b'-' | b'*', b' ', ..]);
    }
    is_stop && (!c.is_ascii() || rest.first().is_none_or(u8::is_ascii_whitespace))
}
