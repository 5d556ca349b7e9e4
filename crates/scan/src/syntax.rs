//! Whether a text is JSON, at about the speed of copying it.
//!
//! Every answer that is returned whole is asked this, and nearly all of one is strings. A general
//! parser stops at each escape. Here, bit masks find the strings of 64 bytes at once, and only what
//! lies between them is read token by token. The tests hold it to `serde_json`'s verdict.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::runs::{WINDOW, ones};

/// By RFC 8259, with no limit on depth or on the size of a number.
pub fn is_json(text: &str) -> bool {
    dispatch!(Level::new(), simd => check(simd, text.as_bytes())).is_some()
}

#[inline(always)]
fn check<S: Simd>(simd: S, text: &[u8]) -> Option<()> {
    let (windows, rest) = text.as_chunks::<WINDOW>();
    let mut last = [b' '; WINDOW];
    last[..rest.len()].copy_from_slice(rest);
    let (mut strings, mut grammar) = (Strings::default(), Grammar::default());
    for (window, start) in windows.iter().chain([&last]).zip((0..).step_by(WINDOW)) {
        let (tokens, escapes) = strings.read(u8x64::load_array_ref(simd, window))?;
        for at in ones(escapes) {
            check_escape(text.get(start + at..)?)?;
        }
        for at in ones(tokens) {
            grammar.take(text, start + at)?;
        }
    }
    (strings.inside == 0 && grammar.next == Next::Separator && grammar.open.is_empty())
        .then_some(())
}

/// What one window hands to the next.
#[derive(Default)]
struct Strings {
    /// All ones if it begins within a string.
    inside: u64,
    /// 1 if its first byte is escaped.
    escaped: u64,
    /// 1 if the byte before it is part of a word, such as a number.
    in_word: u64,
}

impl Strings {
    /// Returns where tokens begin, and the escaped bytes that have yet to be checked. `None` if a
    /// string has a control character.
    #[inline(always)]
    fn read<S: Simd>(&mut self, bytes: u8x64<S>) -> Option<(u64, u64)> {
        macro_rules! any_of {
            ($($byte:literal)+) => { ($(bytes.simd_eq($byte))|+).to_bitmask() };
        }

        let escaping = escaping(any_of!(b'\\') & !self.escaped);
        let escaped = escaping << 1 | self.escaped;
        let quotes = any_of!(b'"') & !escaped;
        // With the opening quote, and without the closing one.
        let inside = running_parity(quotes) ^ self.inside;
        let controls = bytes.simd_lt(b' ').to_bitmask();
        let outside = !(inside | quotes);
        let punctuation = any_of!(b'{' b'}' b'[' b']' b':' b',') & outside;
        let words = outside & !punctuation & !any_of!(b' ' b'\n' b'\r' b'\t');
        let tokens = quotes & inside | punctuation | words & !(words << 1 | self.in_word);
        *self = Self {
            inside: (inside >> 63).wrapping_neg(),
            escaped: escaping >> 63,
            in_word: words >> 63,
        };
        (controls & inside == 0).then_some((tokens, escaped & !any_of!(b'"' b'n' b'/')))
    }
}

/// The backslashes that begin an escape: in a row of them, every second one.
#[inline(always)]
fn escaping(mut backslashes: u64) -> u64 {
    if backslashes & backslashes << 1 == 0 {
        return backslashes;
    }
    let mut found = 0;
    while backslashes != 0 {
        let first = backslashes & backslashes.wrapping_neg();
        (found, backslashes) = (found | first, backslashes & !(first | first << 1));
    }
    found
}

/// Each bit says whether an odd number of bits is set up to it.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, distance| bits ^ bits << distance)
}

#[inline(always)]
fn check_escape(after_backslash: &[u8]) -> Option<()> {
    match after_backslash.first()? {
        b'\\' | b'b' | b'f' | b'r' | b't' => Some(()),
        b'u' => after_backslash.get(1..5)?.iter().all(u8::is_ascii_hexdigit).then_some(()),
        _ => None,
    }
}

#[derive(Default)]
struct Grammar {
    next: Next,
    /// The bracket that closes each open object and array.
    open: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Next {
    #[default]
    Value,
    FirstItem,
    Key,
    FirstKey,
    Colon,
    Separator,
}

impl Grammar {
    #[inline(always)]
    fn take(&mut self, text: &[u8], at: usize) -> Option<()> {
        use Next::{Colon, FirstItem, FirstKey, Key, Separator, Value};

        self.next = match (self.next, text[at]) {
            (Key | FirstKey, b'"') => Colon,
            (Colon, b':') => Value,
            (Value | FirstItem, b'"') => Separator,
            (Separator, b',') if *self.open.last()? == b'}' => Key,
            (Separator, b',') => Value,
            (Separator | FirstKey | FirstItem, bracket @ (b'}' | b']')) => {
                (self.open.pop()? == bracket).then_some(Separator)?
            }
            (Value | FirstItem, b'{') => self.enter(b'}', FirstKey),
            (Value | FirstItem, b'[') => self.enter(b']', FirstItem),
            (Value | FirstItem, _) => match after_word(&text[at..])?.first() {
                None | Some(b',' | b'}' | b']' | b' ' | b'\n' | b'\r' | b'\t') => Separator,
                Some(_) => return None,
            },
            _ => return None,
        };
        Some(())
    }

    #[inline(always)]
    fn enter(&mut self, closing: u8, next: Next) -> Next {
        self.open.push(closing);
        next
    }
}

/// What follows the literal or number that the text begins with.
#[inline(always)]
fn after_word(text: &[u8]) -> Option<&[u8]> {
    let mut rest = match text {
        [b't', ..] => return text.strip_prefix(b"true"),
        [b'f', ..] => return text.strip_prefix(b"false"),
        [b'n', ..] => return text.strip_prefix(b"null"),
        [b'-', b'0', rest @ ..] | [b'0', rest @ ..] => rest,
        [b'-', digits @ ..] | digits => after_digits(digits)?,
    };
    if let [b'.', digits @ ..] = rest {
        rest = after_digits(digits)?;
    }
    if let [b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..] = rest {
        rest = after_digits(digits)?;
    }
    Some(rest)
}

/// `None` if there is no digit.
#[inline(always)]
fn after_digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &text[count..])
}
