//! Personal data and keys.

mod context;
mod email;
mod iban;
mod ip;
mod keys;
mod numbers;
mod phone;

use std::ops::Range;

use super::runs::ByteSet;
use super::scanned::order;
use super::{Kind, Kinds, SHORTEST};
use context::Context;
use email::Emails;
use ip::Ipv6;
use numbers::Number;

type Spans = Vec<(Kind, Range<usize>)>;

/// Every value but a key has one of these, and is read from there.
const ANCHORS: ByteSet = ByteSet::of(b"@%:0123456789");

/// The values of the wanted kinds, in order and apart. `label` says what the whole text is.
pub fn find(text: &str, tokens: &[Range<usize>], label: &str, wanted: Kinds) -> Spans {
    let mut found = Spans::new();
    if wanted.is_empty() || text.len() < SHORTEST {
        return found;
    }
    if wanted.contains(Kind::Key) {
        keys::find(text, tokens, &mut found);
    }
    // Every kind is read, wanted or not, so that part of one number is not taken for another.
    find_anchored(text, label, &mut found);
    found.retain(|(kind, _)| wanted.contains(*kind));
    // A password is a key, whatever else it looks like.
    found.sort_by_key(|(kind, range)| (order(range), *kind != Kind::Key));
    found.dedup_by(|(_, next), (_, kept)| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

/// Whether a JSON number, the value of the key `label`, is a card's.
pub fn is_card(number: &str, label: &str) -> bool {
    let context = Context { before: b"", label: label.as_bytes(), follows: None };
    number.len() >= 12
        && number.bytes().all(|byte| byte.is_ascii_digit())
        && numbers::card(&Number::read(number.as_bytes(), 0), &context).is_some()
}

fn find_anchored(text: &str, label: &str, found: &mut Spans) {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let mut anchors = ANCHORS.search(bytes);
    let (mut emails, mut addresses) = (Emails::default(), Ipv6::default());
    let mut last_number = None;
    while let Some(anchor) = anchors.next_from(at) {
        at = anchor + 1;
        let value = match bytes[anchor] {
            b'@' | b'%' => emails.around(text, anchor),
            b':' => addresses.around(text, anchor),
            _ => {
                let follows = last_number
                    .and_then(|(kind, end)| joins_list(&bytes[end..anchor]).then_some(kind));
                let context =
                    Context { before: &bytes[..anchor], label: label.as_bytes(), follows };
                let number = number_at(bytes, anchor, &context);
                match &number {
                    Some((kind, range)) => {
                        (at, last_number) = (range.end, Some((*kind, range.end)))
                    }
                    None => at += bytes[at..].iter().take_while(|byte| is_word(**byte)).count(),
                }
                number
            }
        };
        if let Some(value) = value {
            found.push(value);
        }
    }
}

fn joins_list(between: &[u8]) -> bool {
    matches!(between, b"," | b", " | b"; " | b"\n" | b" / " | b" or " | b" and ")
}

fn number_at(bytes: &[u8], start: usize, context: &Context) -> Option<(Kind, Range<usize>)> {
    match context.before {
        [.., last] if is_word(*last) => return Some((Kind::Iban, iban::around(bytes, start)?)),
        [.., b'0'..=b'9', b'.'] => return None,
        _ => {}
    }
    // Most numbers are too short to be anything.
    if !bytes[start..].first_chunk().is_some_and(numbers::may_be_one) {
        return None;
    }
    let number = Number::read(bytes, start);
    if let Some(end) = ip::v4(&number, context) {
        return Some((Kind::Ip, start..end));
    }
    if number.digits() < 7 || matches!(context.before, [.., b'0'..=b'9', b'-']) {
        return None;
    }
    let card = || Some((Kind::Card, start..numbers::card(&number, context)?));
    let ssn = || Some((Kind::Ssn, start..numbers::ssn(&number, context)?));
    let phone = || Some((Kind::Phone, phone::around(&number, context)?));
    if context.before.ends_with(b"+") {
        phone().or_else(card)
    } else {
        card().or_else(ssn).or_else(phone)
    }
}

fn is_word(byte: u8) -> bool {
    const { &ByteSet::alphanumeric_and(b"_") }.has(byte)
}
