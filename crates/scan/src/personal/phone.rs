//! Phone numbers: international ones, those in a well-known national layout, and any that is named as one.

use std::ops::Range;

use super::context::{Context, Cue, cue};
use super::numbers::Number;
use super::{Kind, is_word};

pub fn around(number: &Number, context: &Context) -> Option<Range<usize>> {
    let (count, end) = extent(number)?;
    let (lengths, joints) = (&number.lengths()[..count], number.joints(count));
    let digits: usize = lengths.iter().sum();
    let is_decimal = count == 2 && joints == b".";
    let is_date = matches!(lengths, [4, 2, 2] | [4, 2, 2, 2, ..] | [1 | 2, 1 | 2, 4, ..])
        && matches!(joints, [b'-', b'-', ..] | [b'.', b'.', ..]);
    if digits < 7 || is_decimal || is_date {
        return None;
    }
    let closes_bracket = number.text.get(number.end(1)) == Some(&b')') && count > 1;
    let first = number.group(0);
    let (lead, is_plain) = match context.before {
        [.., last, b'+'] if is_word(*last) || *last == b'~' => return None,
        [.., b'(', b'+'] if closes_bracket => (2, is_international(first, lengths)),
        [.., b'+'] => (1, is_international(first, lengths)),
        [.., b'('] if closes_bracket => (1, matches!(lengths, [3, 3, 4] | [2..=4, 3..=5, 4])),
        _ => (0, is_national(first, lengths, joints) && !context.is_attached()),
    };
    let is_phone = match context.name() {
        Cue::Of(Kind::Phone) => true,
        Cue::Identifier | Cue::Version => is_plain && lead > 0,
        Cue::Call if count > 1 => true,
        _ => is_plain || (count > 2 && is_named_after(&number.text[end..])),
    };
    is_phone.then_some(number.start - lead..end)
}

/// The most groups that can be one number, and their end, with any extension such as `x123`.
fn extent(number: &Number) -> Option<(usize, usize)> {
    (1..=number.lengths().len()).rev().find_map(|count| {
        let (lengths, joints) = (&number.lengths()[..count], number.joints(count));
        // After `555-0100`, a space begins another number.
        let runs_on = matches!(joints, [.., b'-' | b'.', b' ']) && count > 3;
        if lengths.iter().sum::<usize>() > 15 || runs_on {
            return None;
        }
        let end = number.end(count);
        match &number.text[end..] {
            [b'x', rest @ ..] => {
                let length = rest.iter().take(7).take_while(|byte| is_word(**byte)).count();
                let is_extension =
                    (1..7).contains(&length) && rest[..length].iter().all(u8::is_ascii_digit);
                is_extension.then_some((count, end + 1 + length))
            }
            [b':', b'0'..=b'9', ..] => None,
            _ => Some((count, number.whole(count)?)),
        }
    })
}

/// A sign is also put before amounts, time zones and the new lines of a diff.
fn is_international(first: &[u8], lengths: &[usize]) -> bool {
    let digits: usize = lengths.iter().sum();
    match first {
        [b'0', ..] => false,
        [b'1' | b'7', ..] => digits == 11,
        _ if lengths.len() == 1 => matches!(digits, 10..=13),
        _ => digits >= 10 || (digits >= 9 && first.len() <= 3),
    }
}

/// The North American layout, or the leading zero and spaces of most other countries.
fn is_national(first: &[u8], lengths: &[usize], joints: &[u8]) -> bool {
    match (first, lengths, joints) {
        ([b'2'..=b'9', ..], [3, 3, 4], b"--" | b"..") => true,
        (b"1" | b"001", [_, 3, 3, 4], b"---" | b"..." | b"((-") => true,
        ([b'0', b'1'..=b'9'], [2, 2, 2, 2, 2], b"....") => true,
        ([b'0', b'1'..=b'9', ..], [3..=5, 2..=4, 2..=4, ..], _) => {
            joints.iter().all(|joint| *joint == b' ')
                && matches!(lengths.iter().sum(), 10usize | 11)
        }
        _ => false,
    }
}

/// As in a signature: `555 01 00 (mobile)`.
fn is_named_after(rest: &[u8]) -> bool {
    let rest = &rest[rest.iter().take(2).take_while(|byte| b" -(".contains(byte)).count()..];
    let word = &rest[..rest.iter().take(12).take_while(|byte| byte.is_ascii_alphabetic()).count()];
    cue(word) == Cue::Of(Kind::Phone) || word.eq_ignore_ascii_case(b"office")
}
