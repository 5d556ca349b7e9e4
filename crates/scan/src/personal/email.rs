//! What stands around an `@`: an email address, or the password in a URL.

use std::ops::Range;

use super::Kind;

/// Endings that make `name@this.that` a file or a systemd unit. None is a top-level domain.
const NOT_DOMAINS: [&str; 20] = [
    "png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "js", "css", "json", "html", "txt", "tgz",
    "gz", "conf", "service", "socket", "timer", "slice", "mount",
];

#[derive(Default)]
pub struct Emails {
    /// Nothing is read twice: each search stops at the sign before.
    floor: usize,
}

impl Emails {
    pub fn around(&mut self, text: &str, at: usize) -> Option<(Kind, Range<usize>)> {
        let after = match &text.as_bytes()[at..] {
            [b'@', ..] => at + 1,
            [b'%', b'4', b'0', ..] => at + 3,
            _ => return None,
        };
        let floor = std::mem::replace(&mut self.floor, at);
        let before = &text[floor..at];
        match password(before).filter(|_| after == at + 1) {
            Some(password) => Some((Kind::Key, floor + password.start..floor + password.end)),
            None => Some((Kind::Email, at - mailbox(before)?..after + domain(&text[after..])?)),
        }
    }
}

/// In `scheme://user:password`.
fn password(before: &str) -> Option<Range<usize>> {
    let slash = before.bytes().rposition(|byte| b"/ \n\t\"<>[]{}".contains(&byte))?;
    let start = slash + before[slash..].find(':')? + 1;
    let is_given = start < before.len() && !before[start..].starts_with(['$', '*']);
    (before[..=slash].ends_with("://") && is_given).then_some(start..before.len())
}

/// The length of the name that ends `before`.
fn mailbox(before: &str) -> Option<usize> {
    let rest = before.trim_end_matches(|c| is_letter(c) || "._%+-'".contains(c));
    let name = before[rest.len()..].trim_start_matches(['.', '\'', '-', '+']);
    let is_login = name == "git" || rest.ends_with("://");
    (!name.is_empty() && !is_login).then_some(name.len())
}

/// The length of the domain that begins `after`.
fn domain(after: &str) -> Option<usize> {
    let rest = after.trim_start_matches(|c| is_letter(c) || c == '.' || c == '-');
    let written = &after[..after.len() - rest.len()];
    let written = written.split("..").next()?.trim_end_matches(['.', '-']);
    let (name, last) = written.rsplit_once('.')?;
    // A dash may follow the address with no space.
    let top = if last.starts_with("xn--") { last } else { last.split('-').next()? };
    let is_top =
        top.starts_with("xn--") || (top.len() >= 2 && top.chars().all(char::is_alphabetic));
    let is_file = NOT_DOMAINS.iter().any(|ending| ending.eq_ignore_ascii_case(top));
    let is_version =
        !name.trim_start_matches('v').contains(char::is_alphabetic) && name.contains('.');
    (is_top && !is_file && !is_version && !name.is_empty()).then_some(name.len() + 1 + top.len())
}

/// Latin, Greek and Cyrillic. Scripts without spaces would draw the whole sentence in.
fn is_letter(c: char) -> bool {
    c < '\u{530}' && c.is_alphanumeric()
}
