//! Scanning JSON in place: only the inside of a string changes, or a number that becomes one.

use std::ops::Range;

use foldhash::HashSet;

use super::derived::Derived;
use super::runs::{ByteSet, Search};
use super::scanned::{Found, Listed, Mark, rewritten, sort};
use super::{Checks, Kind, SHORTEST, Scratch, personal};

/// The same keys come in every item of a list, so this many clean ones are read only once.
const MOST_REMEMBERED: usize = 512;

const SPECIALS: ByteSet = ByteSet::of(b"\"\\");

/// An object or array that is open.
struct Level {
    /// Where the keys of this level begin, among those of all open levels.
    first_key: usize,
    /// The key that this level is the value of.
    label: Range<usize>,
}

struct Key {
    range: Range<usize>,
    /// What it reads as after its marks are applied, if they change it.
    changed: Option<String>,
}

pub fn marks(checks: &Checks, json: &str) -> Vec<Mark> {
    let bytes = json.as_bytes();
    let (mut marks, mut levels, mut keys) = (Vec::new(), Vec::<Level>::new(), Vec::new());
    let (mut at, mut label) = (0, 0..0);
    let (mut clean_keys, mut scratch, mut listed) =
        (HashSet::default(), Scratch::default(), Listed::default());
    let (mut specials, mut escapes) = (SPECIALS.search(bytes), Vec::new());
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => {
                let range = at..end_of_string(bytes, at, &mut specials, &mut escapes);
                at = range.end + 1;
                let next = bytes.iter().skip(at).find(|byte| !byte.is_ascii_whitespace());
                let is_key = next == Some(&b':');
                let raw = &json[range.clone()];
                let mut changed = None;
                if !(is_too_short(raw) || is_key && clean_keys.contains(raw)) {
                    let first = marks.len();
                    let string = decoded(raw, escapes.iter().copied());
                    checks.mark(
                        &string.text,
                        if is_key { "" } else { &json[label.clone()] },
                        &mut scratch,
                        &mut listed,
                        &mut marks,
                    );
                    let own = &mut marks[first..];
                    if is_key && own.iter().any(|mark| mark.replacement.is_some()) {
                        sort(own);
                        changed = Some(rewritten(&string.text, own).into_owned());
                    } else if is_key && own.is_empty() && clean_keys.len() < MOST_REMEMBERED {
                        clean_keys.insert(raw);
                    }
                    for mark in own {
                        let inner = string.source(mark.range.clone());
                        mark.range = range.start + inner.start..range.start + inner.end;
                    }
                }
                if is_key {
                    keys.push(Key { range: range.clone(), changed });
                    label = range;
                }
            }
            b'-' | b'0'..=b'9' => {
                let is_part =
                    |byte: &&u8| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E');
                at += bytes[at..].iter().take_while(is_part).count();
                if checks.redact.contains(Kind::Card)
                    && personal::is_card(&json[start..at], &json[label.clone()])
                {
                    marks.push(Mark {
                        range: start..at,
                        found: Some(Found::Kind(Kind::Card)),
                        replacement: Some(format!("\"{}\"", Kind::Card.placeholder()).into()),
                    });
                }
            }
            b'{' | b'[' => levels.push(Level { first_key: keys.len(), label: label.clone() }),
            b'}' | b']' => {
                if let Some(level) = levels.pop() {
                    keep_apart(json, &keys[level.first_key..], &mut marks);
                    keys.truncate(level.first_key);
                    label = level.label;
                }
            }
            _ => {}
        }
    }
    marks
}

/// Whether it has no room for a value, a sign or the escape of an invisible character.
fn is_too_short(raw: &str) -> bool {
    raw.len() < SHORTEST && raw.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// Where the closing quote is. `escapes` gets the offset of each escape from `start`.
fn end_of_string(
    bytes: &[u8],
    start: usize,
    specials: &mut Search,
    escapes: &mut Vec<usize>,
) -> usize {
    escapes.clear();
    let mut at = start;
    while let Some(special) = specials.next_from(at) {
        if bytes[special] == b'"' {
            return special;
        }
        escapes.push(special - start);
        at = special + 2;
    }
    escapes.clear();
    bytes.len()
}

/// Half a surrogate pair, which JSON allows, reads as U+FFFD.
fn decoded(raw: &str, mut backslashes: impl Iterator<Item = usize>) -> Derived<'_> {
    let unit = |at: usize| u16::from_str_radix(raw.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut at = 0;
    let escapes = std::iter::from_fn(|| {
        let start = backslashes.find(|start| *start >= at)?;
        let (length, character) = match raw[start + 1..].chars().next()? {
            'u' => match char::decode_utf16([unit(start)?].into_iter().chain(unit(start + 6)))
                .next()?
            {
                Ok(character) => (6 * character.len_utf16(), character),
                Err(_) => (6, char::REPLACEMENT_CHARACTER),
            },
            'n' => (2, '\n'),
            'r' => (2, '\r'),
            't' => (2, '\t'),
            'b' => (2, '\u{8}'),
            'f' => (2, '\u{c}'),
            other => (1 + other.len_utf8(), other),
        };
        at = start + length;
        Some((start..at, Some(character)))
    });
    Derived::new(raw, escapes)
}

/// Two keys that became the same would lose a value, or let a disguised key replace a real one.
/// So a changed key that is taken gets a number.
fn keep_apart(json: &str, keys: &[Key], marks: &mut Vec<Mark>) {
    if keys.iter().all(|key| key.changed.is_none()) {
        return;
    }
    let unchanged = keys.iter().filter(|key| key.changed.is_none());
    let name =
        |raw: &str| decoded(raw, memchr::memchr_iter(b'\\', raw.as_bytes())).text.into_owned();
    let mut taken: HashSet<String> = unchanged.map(|key| name(&json[key.range.clone()])).collect();
    let mut number = 1;
    for key in keys {
        let Some(name) = &key.changed else { continue };
        let mut suffix = String::new();
        while !taken.insert(format!("{name}{suffix}")) {
            number += 1;
            suffix = format!("#{number}");
        }
        let range = key.range.end..key.range.end;
        marks.push(Mark { range, found: None, replacement: Some(suffix.into()) });
    }
}
