//! Undoes the encodings that a model reads without help. Each hands on no more text than it was given.

use std::ops::Range;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::super::runs::ByteSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Scramble {
    Rot13,
    Reversed,
}

const ESCAPES: ByteSet = ByteSet::of(b"%&\\");
/// Most long words are not encoded text, and this many characters show it.
const HEAD: usize = 16;
/// How many bytes on each side of an escape or a scrambled word are read with it.
const AROUND: usize = 120;

/// Calls `read` with each decoded text and the place that it came from. `scrambled` has the places
/// of scrambled words, in order.
pub fn each(
    text: &str,
    tokens: &[Range<usize>],
    scrambled: &[(Scramble, usize)],
    read: &mut dyn FnMut(&str, Range<usize>),
) {
    for block in blocks(text, tokens) {
        let written = &text[block.clone()];
        if let Some(decoded) = hexadecimal(written).or_else(|| base64(written)) {
            read(&decoded, block);
        }
    }
    let escapes = ESCAPES.places(text.as_bytes());
    let of_words =
        |at: &usize| escape(&text[*at..]).is_some_and(|(c, _)| c == ' ' || c.is_alphabetic());
    for window in windows(text, escapes.filter(of_words)) {
        read(&unescaped(&text[window.clone()]), window);
    }
    for scramble in [Scramble::Rot13, Scramble::Reversed] {
        let words = scrambled.iter().filter(|(how, _)| *how == scramble);
        for window in windows(text, words.map(|(_, start)| *start)) {
            let written = text[window.clone()].chars();
            let decoded: String = match scramble {
                Scramble::Rot13 => written.map(rot13).collect(),
                Scramble::Reversed => written.rev().collect(),
            };
            read(&decoded, window);
        }
    }
}

/// The tokens, joined where they were wrapped as in a mail.
fn blocks(text: &str, tokens: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let is_wrapped = |line: &Range<usize>, next: &Range<usize>| {
        matches!(line.len(), 60 | 64 | 76) && matches!(&text[line.end..next.start], "\n" | "\r\n")
    };
    tokens.chunk_by(is_wrapped).map(|lines| lines[0].start..lines[lines.len() - 1].end)
}

fn hexadecimal(written: &str) -> Option<String> {
    let digits = written.strip_prefix("0x").unwrap_or(written).as_bytes();
    if !digits.iter().take(HEAD).all(u8::is_ascii_hexdigit) {
        return None;
    }
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |pair: &[u8]| {
        Some((digit(pair[0])? * 16 + digit(pair[1])?) as u8).filter(|byte| is_text(*byte))
    };
    String::from_utf8(digits.chunks_exact(2).map(byte).collect::<Option<_>>()?).ok()
}

fn base64(written: &str) -> Option<String> {
    if written.as_bytes().first_chunk::<HEAD>()?.iter().filter(|c| c.is_ascii_uppercase()).count()
        < 2
    {
        return None;
    }
    let standard = |byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'\r' | b'\n' => None,
        _ => Some(byte),
    };
    let mut symbols = written.bytes().filter_map(standard);
    let head: [u8; HEAD] = std::array::from_fn(|_| symbols.next().unwrap_or(b'A'));
    let mut decoded = [0; HEAD / 4 * 3];
    STANDARD_NO_PAD.decode_slice(head, &mut decoded).ok()?;
    if leading_text(&decoded).len() < HEAD / 2 {
        return None;
    }
    let mut all = Vec::with_capacity(written.len().next_multiple_of(4));
    all.extend(head.into_iter().chain(symbols));
    all.resize(all.len().next_multiple_of(4), b'A');
    Some(leading_text(&STANDARD_NO_PAD.decode(all).ok()?).to_owned())
}

fn leading_text(bytes: &[u8]) -> &str {
    let length = bytes.iter().take_while(|byte| is_text(**byte)).count();
    bytes[..length].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

fn is_text(byte: u8) -> bool {
    !byte.is_ascii_control() || byte.is_ascii_whitespace()
}

/// The character that `%41`, `&#65;`, `&#x41;`, `\x41` or `\u0041` stands for, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    let to_semicolon = || text.bytes().take(10).position(|byte| byte == b';');
    let (digits, radix, tail) = match text.as_bytes() {
        [b'%', b'0'..=b'7', ..] => (1..3, 16, 0),
        [b'\\', b'x', ..] => (2..4, 16, 0),
        [b'\\', b'u', ..] => (2..6, 16, 0),
        [b'&', b'#', b'x' | b'X', ..] => (3..to_semicolon()?, 16, 1),
        [b'&', b'#', ..] => (2..to_semicolon()?, 10, 1),
        [b'&', b'n', b'b', b's', b'p', b';', ..] => return Some((' ', 6)),
        _ => return None,
    };
    let length = digits.end + tail;
    Some((char::from_u32(u32::from_str_radix(text.get(digits)?, radix).ok()?)?, length))
}

fn unescaped(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some(first) = text.chars().next() {
        let (c, length) = escape(text).unwrap_or((first, first.len_utf8()));
        plain.push(c);
        text = &text[length..];
    }
    plain
}

fn rot13(c: char) -> char {
    match c.to_ascii_lowercase() {
        'a'..='m' => char::from(c as u8 + 13),
        'n'..='z' => char::from(c as u8 - 13),
        _ => c,
    }
}

/// The text around each of these offsets, which are in order. Windows that touch become one.
fn windows(text: &str, offsets: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut windows = Vec::<Range<usize>>::new();
    for at in offsets {
        let (start, end) = (at.saturating_sub(AROUND), text.floor_char_boundary(at + AROUND));
        match windows.last_mut() {
            Some(last) if start <= last.end => last.end = end,
            _ => windows.push(text.floor_char_boundary(start)..end),
        }
    }
    windows
}
