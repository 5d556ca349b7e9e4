//! Digits in groups, and the two kinds that are no more than that: cards and US social security numbers.

use super::super::runs::ByteSet;
use super::context::{Context, Cue};
use super::{Kind, is_word};

const MOST_GROUPS: usize = 8;

/// Groups of digits from one place on, such as `4111 1111` or `555) 010-99`.
pub struct Number<'a> {
    pub text: &'a [u8],
    pub start: usize,
    count: usize,
    lengths: [usize; MOST_GROUPS],
    ends: [usize; MOST_GROUPS],
    /// What stands before each group: a space, `-`, `.`, or `(` for anything with a bracket.
    joints: [u8; MOST_GROUPS],
}

impl<'a> Number<'a> {
    pub fn read(text: &'a [u8], start: usize) -> Self {
        let (lengths, ends, joints) = Default::default();
        let mut number = Self { text, start, count: 0, lengths, ends, joints };
        let (mut at, mut joint) = (start, 0);
        while number.count < MOST_GROUPS {
            let length =
                text[at..].iter().take(32).take_while(|byte| byte.is_ascii_digit()).count();
            if length == 0 {
                break;
            }
            at += length;
            let group = number.count;
            (number.lengths[group], number.ends[group], number.joints[group]) = (length, at, joint);
            number.count += 1;
            let width;
            (joint, width) = match &text[at..] {
                [b' ', b'(', ..] | [b')', b' ' | b'-', ..] => (b'(', 2),
                [b'(' | b')', ..] => (b'(', 1),
                [joint @ (b' ' | b'-' | b'.'), ..] => (*joint, 1),
                // The spaces and dashes that word processors put in.
                [0xc2, 0xa0, ..] => (b' ', 2),
                [0xe2, 0x80, 0x89 | 0xaf, ..] => (b' ', 3),
                [0xe2, 0x80, 0x90..=0x93, ..] => (b'-', 3),
                _ => break,
            };
            at += width;
        }
        number
    }

    pub fn lengths(&self) -> &[usize] {
        &self.lengths[..self.count]
    }

    pub fn digits(&self) -> usize {
        self.lengths().iter().sum()
    }

    pub fn group(&self, index: usize) -> &[u8] {
        &self.text[self.ends[index] - self.lengths[index]..self.ends[index]]
    }

    /// What joins the first `count` groups.
    pub fn joints(&self, count: usize) -> &[u8] {
        &self.joints[1..count]
    }

    pub fn is_joined_by(&self, count: usize, joint: u8) -> bool {
        self.joints(count).iter().all(|each| *each == joint)
    }

    pub fn end(&self, count: usize) -> usize {
        self.ends[count - 1]
    }

    /// The end of the first `count` groups, unless they are only the head of something longer.
    pub fn whole(&self, count: usize) -> Option<usize> {
        match &self.text[self.end(count)..] {
            [b'-' | b'.', b'0'..=b'9', ..] => None,
            [next, ..] if is_word(*next) => None,
            _ => Some(self.end(count)),
        }
    }
}

/// Whether these could begin a [`Number`] that is a value. None is shorter than `1.2.3.4`.
pub fn may_be_one(first: &[u8; 7]) -> bool {
    const PARTS: ByteSet = ByteSet::of(b"0123456789 -.()");
    first.iter().fold(true, |may, byte| may & (PARTS.has(*byte) | !byte.is_ascii()))
}

/// Where the card number that begins here ends.
pub fn card(number: &Number, context: &Context) -> Option<usize> {
    let counts: &[usize] = match number.lengths() {
        [12..=19, ..] => &[1],
        [4, 4, 4, 4, 3, ..] => &[5, 4],
        [4, 4, 4, 1..=4, ..] => &[4, 3],
        [4, 6, 4 | 5, ..] | [4, 4, 4, ..] => &[3],
        _ => return None,
    };
    counts.iter().find_map(|&count| {
        let end = number.whole(count)?;
        let digits: Vec<u8> = (0..count).flat_map(|index| number.group(index)).copied().collect();
        let is_even = b" -.".iter().any(|joint| number.is_joined_by(count, *joint));
        if !is_even || !passes_luhn(&digits) {
            return None;
        }
        let is_card = match context.name() {
            Cue::Of(Kind::Card) => true,
            Cue::Identifier | Cue::Version => {
                count > 1 && is_issued(&digits) && context.mentions(Kind::Card)
            }
            // Timestamps and most generated ids begin with a 1 or with this century.
            _ if context.mentions(Kind::Card) => {
                is_issued(&digits) || !matches!(digits[..], [b'1', ..] | [b'2', b'0', ..])
            }
            _ => is_issued(&digits) && !context.is_attached() && !context.before.ends_with(b"-"),
        };
        is_card.then_some(end)
    })
}

fn passes_luhn(digits: &[u8]) -> bool {
    let doubled = |digit: u32| digit * 2 % 10 + digit / 5;
    checksum(digits, doubled) && digits.iter().any(|digit| *digit != b'0')
}

/// Whether the digits add up to a multiple of ten, with every second one from the right weighted.
fn checksum(digits: &[u8], weighted: impl Fn(u32) -> u32) -> bool {
    let values = digits.iter().rev().map(|digit| u32::from(digit - b'0')).enumerate();
    let sum: u32 =
        values.map(|(at, value)| if at % 2 == 1 { weighted(value) } else { value }).sum();
    sum.is_multiple_of(10)
}

/// Whether a card network issues numbers of this length and beginning.
fn is_issued(digits: &[u8]) -> bool {
    match (value(&digits[..4]), digits.len()) {
        // The bar codes of Germany and Japan have the same length and beginning.
        (4000..=4999, 13) => !checksum(digits, |digit| digit * 3),
        (4000..=4999 | 6200..=6299, 16 | 19)
        | (2200..=2204 | 2221..=2720 | 3500..=3599 | 5000..=5899 | 6011 | 6440..=6599, 16)
        | (1800 | 2131 | 3400..=3499 | 3700..=3799, 15)
        | (3000..=3059 | 3600..=3699 | 3800..=3999, 14)
        | (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, _) => true,
        _ => false,
    }
}

/// Where the social security number that begins here ends.
pub fn ssn(number: &Number, context: &Context) -> Option<usize> {
    let count = match number.lengths() {
        [3, 2, 4, ..] => 3,
        [9, ..] => 1,
        _ => return None,
    };
    let end = number.whole(count)?;
    let name = context.name();
    let is_ssn = name == Cue::Of(Kind::Ssn)
        || count == 3 && {
            let [area, group, serial] = [0, 1, 2].map(|index| value(number.group(index)));
            let is_assigned = !matches!(area, 0 | 666 | 900..) && group != 0 && serial != 0;
            let is_other = context.is_attached() || matches!(name, Cue::Identifier | Cue::Version);
            context.mentions(Kind::Ssn)
                || (is_assigned && number.is_joined_by(3, b'-') && !is_other)
        };
    is_ssn.then_some(end)
}

/// Of at most nine digits.
pub fn value(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))
}
