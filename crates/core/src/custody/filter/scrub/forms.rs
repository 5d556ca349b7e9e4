//! The fixed spellings of a value.

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

use crate::request::Escape;

/// A longer value also gets an opening, so that only text which has that must wait for the rest.
const LONGEST_SHORT: usize = 48;
/// A shorter line of a private key could be anything.
const SHORTEST_KEY_LINE: usize = 32;

/// Bytes to look for, in any letter case.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needle {
    pub bytes: Vec<u8>,
    /// In base64, the character before or after can hold a few bits of the value.
    pub shares_before: bool,
    pub shares_after: bool,
    pub part: Part,
}

/// Which part of a value a needle spells. Only a whole one is masked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Whole,
    /// All of a value that a stream need not wait for, since another needle tells when it begins.
    WholeLong,
    /// The beginning of a long value.
    Opening,
    /// The first line of a value, with its line end. So many more line ends take a text past the value.
    FirstLine {
        line_ends: u32,
    },
}

/// For a value that goes to the API, which may misread it before it encodes it in turn.
pub fn of_sent(value: &str) -> Vec<Needle> {
    with_parts(value, |value| {
        let escaped = Escape::ALL.map(|escape| escape.apply(value).into_owned());
        let misread = [
            value.replace('+', " "),
            value.replace('/', "\\/"),
            Escape::Json.apply(value).replace('/', "\\/"),
            value.bytes().map(char::from).collect(),
        ];
        [&as_stored(value)[..], &escaped, &misread].concat()
    })
}

/// For a value that an API can only have in its data, such as a file.
pub fn of_stored(value: &str) -> Vec<Needle> {
    let values = std::iter::once(value).chain(key_lines(value));
    values.flat_map(|value| with_parts(value, |value| as_stored(value).into())).collect()
}

fn as_stored(value: &str) -> [String; 2] {
    [value.to_owned(), value.replace(' ', "+")]
}

/// A file may have a private key indented, or with other line ends, so each line counts by itself.
fn key_lines(value: &str) -> impl Iterator<Item = &str> {
    let blocks = value.split("-----BEGIN ").filter_map(|rest| rest.split_once("PRIVATE KEY-----"));
    let bodies = blocks.filter_map(|(_, rest)| rest.split("-----END ").next());
    // Inside JSON, the line ends are escaped.
    let lines = bodies.flat_map(|body| body.split("\\n")).flat_map(str::split_whitespace);
    lines.filter(|line| line.len() >= SHORTEST_KEY_LINE)
}

fn with_parts(value: &str, readings: impl Fn(&str) -> Vec<String>) -> Vec<Needle> {
    let spell = |text: &str, part| spellings(text, readings(text), part);
    // A line such as `{` would hold up many streams, and gives nothing away.
    let first_word = value.find(char::is_alphanumeric).unwrap_or(0);
    let first_line = value[..first_word].rfind(is_line_end).map_or(0, |at| at + 1);
    let core = value[first_line..].trim();

    let is_long = core.len() > LONGEST_SHORT;
    let whole = if is_long { Part::WholeLong } else { Part::Whole };
    let mut needles = spell(core, whole);
    if core != value {
        needles.extend(spell(value, Part::WholeLong));
    }
    if is_long {
        needles.extend(spell(&core[..core.floor_char_boundary(LONGEST_SHORT)], Part::Opening));
    }
    if let Some(end) = core.find(is_line_end) {
        let part = Part::FirstLine { line_ends: core.matches(is_line_end).count() as u32 };
        let has_line_end = |needle: &Needle| needle.bytes.last() == Some(&core.as_bytes()[end]);
        needles.extend(spell(&core[..=end], part).into_iter().filter(has_line_end));
    }
    needles
}

fn spellings(value: &str, mut readings: Vec<String>, part: Part) -> Vec<Needle> {
    readings.sort();
    readings.dedup();
    let mut needles = vec![exact(utf16(value))];
    for reading in readings.iter().map(String::as_bytes) {
        needles.push(exact(reading.to_vec()));
        needles.push(exact(const_hex::encode(reading).into_bytes()));
        // Less than one group of base64 would be found in any text.
        let encoded = (0..3).flat_map(|offset| base64(reading, offset));
        needles.extend(encoded.filter(|needle| needle.bytes.len() >= 4));
    }
    needles.retain(|needle| !needle.bytes.is_empty());
    for needle in &mut needles {
        needle.bytes.make_ascii_lowercase();
        needle.part = part;
    }
    needles
}

fn is_line_end(c: char) -> bool {
    c == '\r' || c == '\n'
}

/// The few that someone who passes a value on is likely to use, in their own letter case.
pub fn common(value: &str) -> Vec<Vec<u8>> {
    std::iter::once(value).chain(key_lines(value)).flat_map(common_of_one).collect()
}

fn common_of_one(value: &str) -> Vec<Vec<u8>> {
    let encoded =
        (0..3).flat_map(|offset| base64(value.as_bytes(), offset)).map(|needle| needle.bytes);
    let plain = [
        value.to_owned(),
        value.replace(' ', "+"),
        const_hex::encode(value),
        const_hex::encode_upper(value),
    ]
    .map(String::into_bytes);
    let mut all: Vec<_> = plain.into_iter().chain(encoded).chain([utf16(value)]).collect();
    all.dedup();
    all
}

fn exact(bytes: Vec<u8>) -> Needle {
    Needle { bytes, shares_before: false, shares_after: false, part: Part::Whole }
}

/// ASCII text in UTF-16 passes for UTF-8. Without its last byte, this fits both byte orders.
fn utf16(value: &str) -> Vec<u8> {
    let mut bytes: Vec<u8> = value.encode_utf16().flat_map(u16::to_le_bytes).collect();
    bytes.pop();
    bytes.retain(|_| value.is_ascii());
    bytes
}

/// The characters that depend on `value` alone, when `offset` other bytes precede it in its group.
fn base64(value: &[u8], offset: usize) -> [Needle; 2] {
    let shifted = [&[0; 2][..offset], value].concat();
    let (first_bit, end_bit) = (offset * 8, shifted.len() * 8);
    [BASE64_STANDARD_NO_PAD.encode(&shifted), BASE64_URL_SAFE_NO_PAD.encode(&shifted)].map(|text| {
        Needle {
            bytes: text
                .as_bytes()
                .get(first_bit.div_ceil(6)..end_bit / 6)
                .unwrap_or_default()
                .to_vec(),
            shares_before: first_bit % 6 != 0,
            shares_after: end_bit % 6 != 0,
            part: Part::Whole,
        }
    })
}
