//! The fixed spellings of a value.

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

use crate::request::Escape;

/// Bytes to look for, in any letter case.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needle {
    pub bytes: Vec<u8>,
    /// In base64, the character before or after can hold a few bits of the value.
    pub shares_before: bool,
    pub shares_after: bool,
}

pub fn of(value: &str) -> Vec<Needle> {
    // The value as the API may have received it or misread it, before it encodes it in turn.
    let mut readings = vec![
        value.to_owned(),
        value.trim().to_owned(),
        value.replace(' ', "+"),
        value.replace('+', " "),
        value.replace('/', "\\/"),
        Escape::Json.apply(value).replace('/', "\\/"),
        value.bytes().map(char::from).collect(),
    ];
    readings.extend(Escape::ALL.map(|escape| escape.apply(value).into_owned()));
    readings.sort();
    readings.dedup();

    let mut needles = vec![exact(utf16(value))];
    for reading in readings.iter().map(String::as_bytes) {
        needles.push(exact(reading.to_vec()));
        needles.push(exact(const_hex::encode(reading).into_bytes()));
        needles.extend((0..3).flat_map(|offset| base64(reading, offset)));
    }
    needles.retain(|needle| !needle.bytes.is_empty());
    needles.iter_mut().for_each(|needle| needle.bytes.make_ascii_lowercase());
    needles
}

/// The few that someone who passes a value on is likely to use, in their own letter case.
pub fn common(value: &str) -> Vec<Vec<u8>> {
    let encoded =
        (0..3).flat_map(|offset| base64(value.as_bytes(), offset)).map(|needle| needle.bytes);
    let plain = [
        value.to_owned(),
        value.replace(' ', "+"),
        const_hex::encode(value),
        const_hex::encode_upper(value),
    ]
    .map(String::into_bytes);
    let mut all: Vec<_> = plain.into_iter().chain(encoded).collect();
    all.dedup();
    all
}

fn exact(bytes: Vec<u8>) -> Needle {
    Needle { bytes, shares_before: false, shares_after: false }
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
        }
    })
}
