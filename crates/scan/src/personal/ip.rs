//! IP addresses, told apart from version numbers. Loopback addresses and masks name nobody, and stay.

use std::net::Ipv6Addr;
use std::ops::Range;

use super::context::{Context, Cue};
use super::numbers::{Number, value};
use super::{Kind, is_word};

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

#[derive(Default)]
pub struct Ipv6 {
    /// The end of the last stretch that was read as an address.
    read: usize,
}

impl Ipv6 {
    /// The address that has its first colon here.
    pub fn around(&mut self, text: &str, colon: usize) -> Option<(Kind, Range<usize>)> {
        // Every address that names someone begins with four digits.
        let (bytes, start) = (text.as_bytes(), colon.checked_sub(4)?);
        if colon < self.read
            || !bytes[start..colon].iter().all(u8::is_ascii_hexdigit)
            || bytes[..start].last().is_some_and(|byte| is_word(*byte))
        {
            return None;
        }
        let is_part = |byte: &&u8| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.');
        self.read = colon + bytes[colon..].iter().take_while(is_part).count();
        let written = text[start..self.read].trim_end_matches('.');
        let written =
            written.strip_suffix(':').filter(|rest| !rest.ends_with(':')).unwrap_or(written);
        let end = start + written.len();
        let is_whole = end < self.read || !bytes.get(end).is_some_and(|byte| is_word(*byte));
        let is_in_use =
            |address: Ipv6Addr| matches!(address.segments()[0], 0x2001..0x4000 | 0xfc00..0xff00);
        (is_whole && written.parse().is_ok_and(is_in_use)).then_some((Kind::Ip, start..end))
    }
}
