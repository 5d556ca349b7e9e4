//! International bank account numbers: a country's length, and the checksum.

use std::ops::Range;

use super::is_word;

/// The countries of each length, from the registry of ISO 13616.
const LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

/// The IBAN whose check digits begin at `check`.
pub fn around(text: &[u8], check: usize) -> Option<Range<usize>> {
    let start = check.checked_sub(2)?;
    let head = text.get(start..check + 2)?;
    if text[..start].last().is_some_and(u8::is_ascii_alphanumeric)
        || !head[..2].iter().all(u8::is_ascii_alphabetic)
        || !head[3].is_ascii_digit()
    {
        return None;
    }
    let is_listed = |codes: &str| {
        codes.as_bytes().chunks(3).any(|code| code[..2].eq_ignore_ascii_case(&head[..2]))
    };
    let (length, _) = LENGTHS.iter().find(|(_, codes)| is_listed(codes))?;
    let (mut end, mut remainder) = (check + 2, 0);
    for _ in 4..*length {
        end += match &text[end..] {
            [b' ' | b'-', ..] => 1,
            [0xc2, 0xa0, ..] => 2,
            _ => 0,
        };
        remainder = appended(remainder, *text.get(end)?)?;
        end += 1;
    }
    let remainder = head.iter().try_fold(remainder, |sum, byte| appended(sum, *byte))?;
    // One hexadecimal id in a hundred passes the checksum.
    let is_hexadecimal =
        text[start..end].iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
            && !text[check..end].iter().all(u8::is_ascii_digit);
    let is_whole = !text.get(end).is_some_and(|byte| is_word(*byte));
    (remainder == 1 && is_whole && !is_hexadecimal).then_some(start..end)
}

/// A letter counts as the two digits of 10 to 35.
fn appended(remainder: u32, byte: u8) -> Option<u32> {
    let value = char::from(byte).to_digit(36)?;
    Some((remainder * if value < 10 { 10 } else { 100 } + value) % 97)
}
