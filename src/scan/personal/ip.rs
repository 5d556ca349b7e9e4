//! IP addresses, told apart from version numbers. Loopback addresses and masks name nobody, and stay.

use std::net::Ipv6Addr;

use super::context::{Context, Cue};
use super::numbers::{Number, value};
use super::{Kind, Spans, is_word};

/// Where the IPv4 address that begins here ends.
pub fn v4(number: &Number, context: &Context) -> Option<usize> {
    if !matches!(number.lengths(), [..=3, ..=3, ..=3, ..=3, ..]) || !number.is_joined_by(4, b'.') {
        return None;
    }
    let octet = |index| match number.group(index) {
        [b'0', _, ..] => None,
        digits => u8::try_from(value(digits)).ok(),
    };
    let octets = [octet(0)?, octet(1)?, octet(2)?, octet(3)?];
    let end = number.end(4);
    let has_port_or_mask = match &number.text[end..] {
        [b':' | b'/', b'0'..=b'9', ..] => true,
        // A range of addresses goes on with another.
        [b'-', ..] if number.lengths().len() == 8 => false,
        [b'.', b'0'..=b'9', ..] => return None,
        [next, ..] | [b'-' | b'+' | b'~', next, ..] if is_word(*next) => return None,
        _ => false,
    };
    let is_pinned = matches!(context.before, [.., b'=' | b'>' | b'<' | b'~', b'='] | [.., b'=', b' ']
        if !context.before.ends_with(b" = "));
    let is_address = match (octets, context.name()) {
        ([0 | 127 | 255, ..], _) | (_, Cue::Version) => false,
        _ if has_port_or_mask || context.before.ends_with(b"//") => true,
        (_, Cue::Of(Kind::Ip)) => true,
        ([..10, ..30, ..30, _] | [11..=255, 0, 0, 0], _) => false,
        ([10 | 172 | 192, ..], _) => !is_pinned,
        _ => !is_pinned && !context.is_attached(),
    };
    is_address.then_some(end)
}

pub fn find_v6(text: &str, found: &mut Spans) {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let is_part = |byte: &&u8| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.');
    while let Some(skipped) = memchr::memchr(b':', &bytes[at..]) {
        let colon = at + skipped;
        at = colon + 1;
        // Every address that names someone begins with four digits.
        let Some(start) = colon.checked_sub(4) else { continue };
        if !bytes[start..colon].iter().all(u8::is_ascii_hexdigit)
            || bytes[..start].last().is_some_and(|byte| is_word(*byte))
        {
            continue;
        }
        at += bytes[at..].iter().take_while(is_part).count();
        let written = text[start..at].trim_end_matches('.');
        let written =
            written.strip_suffix(':').filter(|rest| !rest.ends_with(':')).unwrap_or(written);
        let is_whole =
            start + written.len() < at || !bytes.get(at).is_some_and(|byte| is_word(*byte));
        let is_in_use =
            |address: Ipv6Addr| matches!(address.segments()[0], 0x2001..0x4000 | 0xfc00..0xff00);
        if is_whole && written.parse().is_ok_and(is_in_use) {
            found.push((Kind::Ip, start..start + written.len()));
        }
    }
}
