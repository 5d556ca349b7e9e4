//! Whatever a mail or chat program could take for a link.
//!
//! A link runs to the end of its word, and a word in doubt counts. So a mistake here asks a person,
//! and lets nothing out.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use crate::model::is_deceptive;

const OPENING: &str = "([{<\"'`*“‘";
const CLOSING: &str = ")]}>\"'`*”’.,;:!?";
/// These need no `//`.
const SCHEMES: [&str; 9] =
    ["data:", "file:", "ftp:", "http:", "https:", "javascript:", "mailto:", "sms:", "tel:"];
/// In HTML, these take a URL.
const ATTRIBUTES: [&str; 7] = ["action", "background", "data", "href", "poster", "src", "srcset"];
/// Any other entity could spell a part of a URL.
const PLAIN_ENTITIES: [&str; 4] = ["amp", "gt", "lt", "quot"];

pub fn find(text: &str) -> impl Iterator<Item = &str> {
    suspects(text)
        .flat_map(str::split_whitespace)
        .flat_map(in_word)
        .flatten()
        .chain(attributes(text))
}

fn in_word(word: &str) -> [Option<&str>; 2] {
    match word.split_once("](") {
        // Markdown's destination may come after a space, so even an empty one counts.
        Some((before, after)) => [
            is_link(before).then(|| trimmed(before)),
            Some(trimmed(after)).filter(|it| !it.is_empty()).or(Some(word)),
        ],
        None => [is_link(word).then(|| trimmed(word)), None],
    }
}

/// The stretches between spaces that have a character which every link needs one of. A dot at the
/// end of a word is none.
fn suspects(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (bytes, mut at) = (rest.as_bytes(), 0);
        loop {
            at += first_sign(&bytes[at..])?;
            if !bytes[at..].starts_with(b". ") {
                break;
            }
            at += 2;
        }
        let start = memchr::memrchr(b' ', &bytes[..at]).map_or(0, |space| space + 1);
        let end = memchr::memchr(b' ', &bytes[at..]).map_or(bytes.len(), |space| at + space);
        let suspect = &rest[start..end];
        rest = &rest[end..];
        Some(suspect)
    })
}

fn first_sign(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 16;
    let is_sign = |byte: &u8| b".:/\\&(%".iter().fold(*byte >= 0x80, |is, it| is | (byte == it));
    // With no early exit inside a block, this compiles to vector instructions.
    let is_plain = |block: &&[u8; BLOCK]| !block.iter().fold(false, |any, it| any | is_sign(it));
    let start = bytes.as_chunks().0.iter().take_while(is_plain).count() * BLOCK;
    bytes[start..].iter().position(is_sign).map(|at| start + at)
}

/// Each that may be in a tag, with the first word of its value. Spaces can stand around the `=`.
fn attributes(text: &str) -> impl Iterator<Item = &str> {
    let tags = &text[text.find('<').unwrap_or(text.len())..];
    tags.match_indices('=').filter_map(|(at, _)| {
        let before = tags[..at].trim_end();
        let name = before.rsplit(|c: char| !c.is_ascii_alphabetic()).next()?;
        ATTRIBUTES.iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let value = tags[at + 1..].trim_start();
        let length = value.find(|c: char| c.is_whitespace() || c == '=').unwrap_or(value.len());
        Some(&tags[before.len() - name.len()..tags.len() - value.len() + length])
    })
}

/// Without the brackets, quotes and stops around it.
pub fn trimmed(word: &str) -> &str {
    word.trim_start_matches(|c| OPENING.contains(c)).trim_end_matches(|c| CLOSING.contains(c))
}

fn is_link(word: &str) -> bool {
    if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b',') {
        return false;
    }
    // Markdown makes a link of whatever begins with `www.`.
    let is_mail = is_mail_address(trimmed(word)) && !word.to_ascii_lowercase().contains("www.");
    let word = as_a_browser_reads(word);
    let (slashed, plain) = (word.replace('\\', "/"), word.replace('\\', ""));
    let after = |start: &str| {
        let is_own_word = |at: usize| !plain[..at].ends_with(char::is_alphanumeric);
        plain
            .match_indices(start)
            .any(|(at, _)| is_own_word(at) && has_letter(&plain[at + start.len()..]))
    };
    slashed.split_once("//").is_some_and(|(_, rest)| has_letter(rest))
        || plain.contains("url(")
        || has_entity(&plain)
        || SCHEMES.into_iter().any(after)
        || !is_mail && has_host(&plain)
}

/// Host names ignore letter case, width, percent-encoding and invisible characters.
fn as_a_browser_reads(word: &str) -> Cow<'_, str> {
    let is_shown = |c: &char| {
        !is_deceptive(*c) && !matches!(c, '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}')
    };
    if word.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'%' | b'A'..=b'Z')) {
        return word.into();
    }
    let decoded = percent_decode_str(word).decode_utf8_lossy();
    String::from_iter(decoded.nfkc().filter(is_shown)).replace('。', ".").to_lowercase().into()
}

fn has_entity(word: &str) -> bool {
    word.split('&').skip(1).any(|rest| {
        let name = rest.split_once(';').map(|(name, _)| name);
        rest.starts_with('#') || name.is_some_and(|name| !PLAIN_ENTITIES.contains(&name))
    })
}

fn has_letter(text: &str) -> bool {
    text.contains(char::is_alphanumeric)
}

fn is_mail_address(word: &str) -> bool {
    let is_plain = |part: &str, more: &str| {
        has_letter(part) && part.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    word.split_once('@').is_some_and(|(user, host)| is_plain(user, "._+-") && is_plain(host, ".-"))
}

/// A name with a top-level domain after any of its dots, or an address with a port or a path.
fn has_host(word: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '.' || c == '-';
    let is_top_level =
        |label: &str| psl::suffix(format!("a.{label}").as_bytes()).is_some_and(|it| it.is_known());
    word.split_inclusive(|c| !is_in_name(c)).any(|run| {
        let name = run.trim_end_matches(|c| !is_in_name(c));
        let labels = name
            .split('.')
            .skip(1)
            .flat_map(|label| [label, label.split('-').next().unwrap_or(label)]);
        labels.filter(|label| !label.is_empty()).any(is_top_level)
            || run.ends_with(['/', ':', '?']) && name.parse::<Ipv4Addr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_that_are_passed_over_hold_no_link() {
        let pieces = "a|com|www|1|.|. | |  |\n|\t|\u{1}|\u{a0}|:|/|\\|&|#|;|%2e|(|]|url|tel|。|@|?|-|A|'|a long plain stretch";
        let (pieces, mut random) =
            (Vec::from_iter(pieces.split('|')), fastrand::Rng::with_seed(17));
        for _ in 0..30_000 {
            let text = String::from_iter(
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]),
            );
            let in_all = text.split_whitespace().flat_map(in_word).flatten();
            assert_eq!(Vec::from_iter(find(&text)), Vec::from_iter(in_all), "{text:?}");
        }
    }
}
