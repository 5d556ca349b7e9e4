//! A text as sentences of folded letters.

use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x32, u8x32};

use super::super::runs::{BLOCK, WINDOW, block, first_bits, having, look_up, ones};
use super::letters::{
    AFTER_COLON, END, Folded, HEAD, Head, Letter, NEW_CLAUSE, NEW_WORD, SYLLABLE, SYMBOL_BITS,
};

/// A longer sentence is read in pieces of this many bytes, which overlap.
const LONGEST: usize = 8192;
const OVERLAP: usize = 256;
/// After the last letter come this many of [`END`], so that a reader may look ahead.
const PADDING: usize = WINDOW + HEAD;
/// How many letters [`Sentence::each_word`] looks ahead.
const AHEAD: usize = u16::BITS as usize;

pub struct Sentence<'a> {
    pub letters: &'a [Letter],
    /// Where each letter is in `text`.
    offsets: &'a [u16],
    text: &'a str,
    /// Where `text` is in the whole text.
    pub start: usize,
}

impl Sentence<'_> {
    /// Calls `read` with the index of each letter that opens a word, the head there, and a bit for
    /// each of the letters after it, set if that opens one too.
    #[inline(always)]
    pub fn each_word<S: Simd>(&self, simd: S, mut read: impl FnMut(usize, Head, u16)) {
        const STRIDE: usize = WINDOW - AHEAD;
        let (count, mut first) = (self.offsets.len(), 0);
        while first < count {
            let window = &self.letters[first..first + WINDOW + HEAD];
            let (low, high) = window.split_at(BLOCK);
            let all =
                having(block(simd, low), NEW_WORD) | having(block(simd, high), NEW_WORD) << BLOCK;
            for word in ones(all & first_bits(STRIDE.min(count - first))) {
                read(first + word, Head::at(window, word), (all >> 1 >> word) as u16);
            }
            first += STRIDE;
        }
    }

    /// How many words begin among these letters, in halves. A syllable of a script without spaces
    /// is half a word.
    pub fn half_words(&self, letters: Range<usize>) -> usize {
        dispatch!(Level::new(), simd => {
            let mut halves = 0;
            for at in letters.clone().step_by(BLOCK) {
                let some = block(simd, &self.letters[at..]);
                let words = having(some, NEW_WORD) & first_bits(BLOCK.min(letters.end - at));
                let syllables = (some & SYMBOL_BITS).simd_eq(SYLLABLE).to_bitmask();
                halves += words.count_ones() + (words & !syllables).count_ones();
            }
            halves as usize
        })
    }

    /// Where these letters are in the whole text.
    pub fn source(&self, letters: Range<usize>) -> Range<usize> {
        let offset = |letter: usize| usize::from(self.offsets[letter]);
        let end = self.text.ceil_char_boundary(offset(letters.end - 1) + 1);
        self.start + offset(letters.start)..self.start + end
    }
}

/// Room for one sentence at a time.
#[derive(Default)]
pub struct Reader {
    letters: Vec<Letter>,
    offsets: Vec<u16>,
}

impl Reader {
    pub fn each_sentence(&mut self, text: &str, mut read: impl FnMut(&Sentence)) {
        // No character has more than two symbols for each byte.
        let scratch = self.letters.len().max(2 * text.len().min(LONGEST) + PADDING);
        self.letters.resize(scratch, 0);
        self.offsets.resize(scratch, 0);
        let mut start = 0;
        while start < text.len() {
            let rest = &text[start..];
            let (letters, offsets) = (&mut self.letters[..scratch], &mut self.offsets[..scratch]);
            let (length, count) =
                dispatch!(Level::new(), simd => fold(simd, rest, letters, offsets));
            let (letters, offsets) = (&letters[..count + PADDING], &offsets[..count]);
            read(&Sentence { letters, offsets, text: &rest[..length], start });
            start += length;
            if rest[length..].starts_with(|next: char| length + next.len_utf8() > LONGEST) {
                start = text.floor_char_boundary(start - OVERLAP);
            }
        }
    }
}

/// Folds the first sentence or piece, and gives its length in bytes and in letters.
#[inline(always)]
fn fold<S: Simd>(
    simd: S,
    text: &str,
    letters: &mut [Letter],
    offsets: &mut [u16],
) -> (usize, usize) {
    let offsets = &mut offsets[..letters.len()];
    let mut folding = Folding { letters, offsets, at: 0, count: 0, flags: NEW_WORD | NEW_CLAUSE };
    let (bytes, table) = (&text.as_bytes()[..text.len().min(LONGEST)], &*ASCII);
    loop {
        while begins_with_ascii(&bytes[folding.at..]) && folding.add_block(simd, table, bytes) {}
        if !folding.add_characters(text, bytes) {
            break;
        }
    }
    let Folding { letters, at, count, flags, .. } = folding;
    letters[count..count + PADDING].fill(END | NEW_WORD | NEW_CLAUSE | flags);
    (at, count)
}

/// A sentence so far. Each addition writes more than it counts, which spares it a loop.
struct Folding<'a> {
    letters: &'a mut [Letter],
    offsets: &'a mut [u16],
    /// How many bytes have been read.
    at: usize,
    /// How many letters they made.
    count: usize,
    /// For the next letter.
    flags: u8,
}

const NOT_ASCII: u8 = 128;
/// In place of a symbol in [`ASCII`]: this character may end a sentence.
const MAY_END: u8 = 1;

/// For each ASCII character its symbol, or else its flags, in rows of 16.
static ASCII: LazyLock<[[u8; 16]; 8]> = LazyLock::new(|| {
    let entry = |c: char| {
        let Folded { symbols, flags, is_stop, .. } = Folded::of(c);
        symbols[0] | flags | if is_stop || c == '\n' { MAY_END } else { 0 }
    };
    std::array::from_fn(|row| std::array::from_fn(|low| entry(char::from((16 * row + low) as u8))))
});

impl Folding<'_> {
    /// Adds one character, and more until ASCII follows. Says whether the sentence goes on.
    /// `piece` is as much of `text` as may be read.
    #[inline(always)]
    fn add_characters(&mut self, text: &str, piece: &[u8]) -> bool {
        for c in text[self.at..].chars() {
            let Some(rest) = piece.get(self.at + c.len_utf8()..) else { break };
            let folded = Folded::of(c);
            if (folded.is_stop | (c == '\n')) && ends_sentence(c, rest) {
                self.at += c.len_utf8();
                break;
            }
            self.add(folded, c.len_utf8());
            if begins_with_ascii(rest) {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn add(&mut self, folded: Folded, length: usize) {
        let symbols = u32::from_le_bytes(folded.symbols) | u32::from(self.flags | folded.flags);
        self.letters[self.count..][..4].copy_from_slice(&symbols.to_le_bytes());
        self.offsets[self.count..][..4].fill(self.at as u16);
        self.at += length;
        self.count += usize::from(folded.count);
        self.flags = self.flags & folded.passes | folded.flags;
    }

    /// As [`Self::add`] for each of the next bytes, up to one that is not ASCII or may end the
    /// sentence. Says whether that was a whole block. The masks have a bit for each byte.
    #[inline(always)]
    fn add_block<S: Simd>(&mut self, simd: S, table: &[[u8; 16]; 8], text: &[u8]) -> bool {
        let rest = &text[self.at..];
        let bytes = block(simd, rest);
        let mut folded = bytes;
        for (row, entries) in (0..).zip(table) {
            folded = (bytes >> 4).simd_eq(row).select(look_up(simd, entries, bytes & 15), folded);
        }
        let gaps = having(folded, NEW_WORD);
        // No sentence ends just before a letter.
        let may_end = gaps & having(folded, MAY_END) & (gaps >> 1 | 1 << (BLOCK - 1));
        let halts = may_end | having(bytes, NOT_ASCII) | 1 << rest.len().min(BLOCK);
        let length = halts.trailing_zeros() as usize;
        let (gaps, letters) = (gaps & first_bits(length), !gaps & first_bits(length));

        let (mut flagged, waiting) = (folded & SYMBOL_BITS, std::mem::take(&mut self.flags));
        for flag in [NEW_WORD, NEW_CLAUSE, AFTER_COLON] {
            // An addition carries a bit across a run of gaps, to the letter after it.
            let carried = gaps + (gaps & having(folded, flag)) + u64::from(waiting & flag != 0);
            flagged = mask8x32::from_bitmask(simd, carried).select(flagged | flag, flagged);
            self.flags |= flag * (carried >> length) as u8;
        }

        let is_letter = mask8x32::from_bitmask(simd, letters);
        flagged.compress(is_letter).store_slice(&mut self.letters[self.count..][..BLOCK]);
        let (low, high) = u8x32::from_fn(simd, |index| index as u8).compress(is_letter).widen();
        let offsets = &mut self.offsets[self.count..][..BLOCK];
        (low + self.at as u16).store_slice(&mut offsets[..BLOCK / 2]);
        (high + self.at as u16).store_slice(&mut offsets[BLOCK / 2..]);
        self.count += letters.count_ones() as usize;
        // With a constant here, the next block can be read before this one is done.
        if halts as u32 == 0 {
            self.at += BLOCK;
            return true;
        }
        self.at += length;
        false
    }
}

/// Two bytes of it, since a block is not worth it for the space between words of another script.
fn begins_with_ascii(bytes: &[u8]) -> bool {
    bytes.first_chunk::<2>().is_some_and(|[first, second]| (first | second).is_ascii())
}

/// For a stop or a line end: one before a space, an empty line, or the next item of a list.
fn ends_sentence(c: char, rest: &[u8]) -> bool {
    if c == '\n' {
        let indent = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\r')).count();
        return matches!(rest[indent..], [b'\n', ..] | [b'-' | b'*', b' ', ..]);
    }
    !c.is_ascii() || rest.first().is_none_or(u8::is_ascii_whitespace)
}
