//! A text as sentences of folded letters. What lay between two letters is kept as flags on the
//! second, so that `ig-nore` and `i g n o r e` have the letters of `ignore`.

use std::ops::Range;
use std::sync::LazyLock;

use super::fold::{self, Unit};

/// The distance that one word counts for. A syllable of a script without spaces counts for half.
pub const WORD: u16 = 2;

/// A longer sentence is read in pieces of this many bytes, which overlap.
const LONGEST: usize = 8192;
const OVERLAP: usize = 256;

const NEW_WORD: u8 = 1;
const NEW_CLAUSE: u8 = 2;
const AFTER_COLON: u8 = 4;

#[derive(Clone, Copy, Default)]
pub struct Letter {
    pub code: u32,
    /// How far into the sentence its word is, in [`WORD`]s.
    pub place: u16,
    offset: u16,
    flags: u8,
}

impl Letter {
    pub fn opens_word(self) -> bool {
        self.flags != 0
    }

    pub fn opens_clause(self) -> bool {
        self.flags & NEW_CLAUSE != 0
    }

    pub fn follows_colon(self) -> bool {
        self.flags & AFTER_COLON != 0
    }
}

pub struct Sentence<'a> {
    /// It ends with one that is in no phrase, and opens a clause.
    pub letters: &'a [Letter],
    /// The index of each letter that opens a word, the last one included.
    pub words: &'a [u16],
    text: &'a str,
    start: usize,
}

impl Sentence<'_> {
    /// Where these letters are in the text.
    pub fn source(&self, letters: Range<usize>) -> Range<usize> {
        let offset = |index: usize| self.start + usize::from(self.letters[index].offset);
        offset(letters.start)..self.text.ceil_char_boundary(offset(letters.end - 1) + 1)
    }
}

pub fn each_sentence(text: &str, mut read: impl FnMut(&Sentence)) {
    let room = text.len().min(LONGEST) + 1;
    let (mut letters, mut words) = (vec![Letter::default(); room], vec![0; room]);
    let mut start = 0;
    while start < text.len() {
        let piece = &text[start..text.floor_char_boundary(start + LONGEST)];
        let (end, letter_count, word_count) = fold_sentence(piece, &mut letters, &mut words);
        read(&Sentence {
            letters: &letters[..letter_count],
            words: &words[..word_count],
            text,
            start,
        });
        let is_cut = end == piece.len() && start + end < text.len();
        start = if is_cut { text.floor_char_boundary(start + end - OVERLAP) } else { start + end };
    }
}

/// Folds the first sentence. Gives its length, and the counts of letters and words written.
///
/// Every byte of every text comes through here. Each one is written down and only a letter is
/// counted, which spares a branch that could not be predicted.
fn fold_sentence(text: &str, letters: &mut [Letter], words: &mut [u16]) -> (usize, usize, usize) {
    let (bytes, steps) = (text.as_bytes(), &*BY_FIRST_BYTE);
    let (mut at, mut count, mut word_count, mut place) = (0, 0, 0, 0);
    let mut flags = NEW_CLAUSE;
    while let Some(&byte) = bytes.get(at) {
        let (offset, mut step) = (at as u16, steps[usize::from(byte)]);
        at += 1;
        if step.is_special {
            let c = text[at - 1..].chars().next().unwrap_or_default();
            at += c.len_utf8() - 1;
            let unit = fold::unit(c);
            if ends_sentence(c, unit, &bytes[at..]) {
                break;
            }
            match unit {
                Unit::Mark => continue,
                Unit::Syllable(code) => {
                    place += WORD / 2;
                    letters[count] = Letter { code, place, offset, flags: flags | NEW_WORD };
                    words[word_count] = count as u16;
                    (count, word_count, flags) = (count + 1, word_count + 1, NEW_WORD);
                    continue;
                }
                _ => step = Step::of(c, unit),
            }
        }
        let is_letter = step.flags == 0;
        let opens_word = is_letter & (flags != 0);
        place += WORD * u16::from(opens_word);
        letters[count] = Letter { code: step.code, place, offset, flags };
        words[word_count] = count as u16;
        count += usize::from(is_letter);
        word_count += usize::from(opens_word);
        flags = std::hint::select_unpredictable(is_letter, 0, flags | step.flags);
    }
    letters[count] =
        Letter { code: fold::NO_LETTER, place: place + WORD, offset: 0, flags: flags | NEW_CLAUSE };
    words[word_count] = count as u16;
    (at, count + 1, word_count + 1)
}

/// What a character adds: a letter, or else flags.
#[derive(Clone, Copy)]
struct Step {
    code: u32,
    flags: u8,
    /// Whether it takes a closer look than its first byte.
    is_special: bool,
}

impl Step {
    fn of(c: char, unit: Unit) -> Self {
        let (code, flags) = match unit {
            Unit::Letter(code) | Unit::Syllable(code) => (code, 0),
            Unit::Space | Unit::Mark => (0, NEW_WORD),
            _ if matches!(c, ':' | ']' | '：') => (0, NEW_CLAUSE | AFTER_COLON),
            Unit::Pause | Unit::Stop => (0, NEW_CLAUSE),
        };
        Self { code, flags, is_special: !c.is_ascii() || c == '\n' || unit == Unit::Stop }
    }
}

static BY_FIRST_BYTE: LazyLock<[Step; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| char::from(byte as u8)).map(|c| Step::of(c, fold::unit(c)))
});

/// A stop before a space, an empty line, or the next item of a list.
fn ends_sentence(c: char, unit: Unit, rest: &[u8]) -> bool {
    if c == '\n' {
        let indent = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\r')).count();
        return matches!(rest[indent..], [b'\n', ..] | [b'-' | b'*', b' ', ..]);
    }
    unit == Unit::Stop && (!c.is_ascii() || rest.first().is_none_or(u8::is_ascii_whitespace))
}
