//! Folded letters. What lay between two letters is kept as flags on the second, so that `ig-nore`
//! and `i g n o r e` have the letters of `ignore`.

use std::sync::OnceLock;

use super::fold::{self, Unit};

/// The symbols are the Latin letters from `a`, and these two, which each begin the spelling of
/// another character in three more.
const OTHER_LETTER: u8 = 26;
pub const SYLLABLE: u8 = 27;
/// In no phrase.
pub const END: u8 = 31;

pub const SYMBOL_BITS: u8 = 31;
pub const NEW_WORD: u8 = 128;
/// Never without [`NEW_WORD`].
pub const NEW_CLAUSE: u8 = 64;
pub const AFTER_COLON: u8 = 32;

/// How many letters a [`Head`] has.
pub const HEAD: usize = 8;

/// A symbol and its flags.
pub type Letter = u8;

pub fn opens_word(letter: Letter) -> bool {
    letter & NEW_WORD != 0
}

/// Letters in one number, the first in its lowest byte.
#[derive(Clone, Copy)]
pub struct Head(u64);

impl Head {
    #[inline(always)]
    pub fn at(letters: &[Letter], start: usize) -> Self {
        Self(u64::from_le_bytes(*letters[start..].first_chunk().expect("padding")))
    }

    /// A number that stands for the first `count` symbols, whatever their flags.
    pub fn first(self, count: usize) -> u64 {
        (self.0 | u64::from_le_bytes([!SYMBOL_BITS; _])) << (8 * (HEAD - count))
    }

    /// A bit for each letter, set if it opens a word. The product gathers them in its highest byte.
    pub fn words(self) -> u8 {
        let flags = self.0 & u64::from_le_bytes([NEW_WORD; _]);
        (flags.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u8
    }
}

/// The letters of a phrase, and a [`Head`] of padding.
pub fn spelling(phrase: &str) -> Vec<Letter> {
    const FIRST_KANA: char = '\u{3040}';
    let mut letters = Vec::with_capacity(2 * phrase.len() + HEAD);
    for c in phrase.chars() {
        // The vocabulary has a few characters from each of very many blocks of syllables.
        let folded = if c < FIRST_KANA { Folded::of(c) } else { Folded::new(c, fold::unit(c)) };
        letters.extend(folded.symbols.into_iter().take(folded.count.into()));
    }
    letters.extend([END; HEAD]);
    letters
}

/// What one character adds to a sentence.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Folded {
    pub symbols: [u8; 4],
    pub count: u8,
    /// For its own first symbol, and for the next character's.
    pub flags: u8,
    /// The bits that it hands on: the flags before it, unless it has a symbol to take them.
    pub passes: u8,
    pub is_stop: bool,
}

/// Each block of 256 characters is worked out when it is first met.
static BLOCKS: [OnceLock<Box<[Folded; 256]>>; 512] = [const { OnceLock::new() }; 512];

impl Folded {
    #[inline(always)]
    pub fn of(c: char) -> Self {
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
