//! Reading what people type, and putting their text into messages.

use std::time::Duration;

/// Whether a character can move a terminal's cursor, reorder text or hide it.
pub fn is_deceptive(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}' | '\u{2800}' | '\u{3164}'
            | '\u{fe00}'..='\u{fe0d}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}'
            | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
            | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180d}' | '\u{180f}' | '\u{fff0}'..='\u{fff8}'
            | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0080}'..='\u{e0fff}')
}

/// The text with every deceptive character written as a JSON escape.
pub fn printable(text: &str) -> String {
    if text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_deceptive(c) {
            shown.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The text without its deceptive characters, but for those that are white space.
pub fn visible(text: &str) -> String {
    text.replace(|c: char| is_deceptive(c) && !c.is_whitespace(), "")
}

/// A word from a manifest as a message may quote it. A long one could be a pasted key.
pub fn quotable(word: &str) -> &str {
    if word.len() < 16 { word } else { "…" }
}

/// The candidate that `typed` is most likely a misspelling of, if any is close.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > 128 {
        return None;
    }
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(4))
        .min()
        .map(|(_, candidate)| candidate)
}

/// Some editors and shells begin a UTF-8 file with a byte order mark, which is no part of the text.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A length of time such as `90s` or `1h 30m`, above zero and at most a century.
pub fn duration(text: &str) -> Option<Duration> {
    // The parser reads `1M` as a month, which some mean as a minute, and can overflow on long input.
    let text = Some(text.trim()).filter(|text| text.len() <= 24 && !text.contains('M'))?;
    let parsed = humantime::parse_duration(&text.to_lowercase()).ok();
    parsed.filter(|length| !length.is_zero() && length.as_secs() <= 100 * 366 * 86_400)
}

/// The other way round, such as `31d` or `1h 30m`. A month has no fixed length, so days are the most.
pub fn length_of_time(length: Duration) -> String {
    let days = length.as_secs() / 86_400;
    match (days, length - Duration::from_secs(days * 86_400)) {
        (0, _) => humantime::format_duration(length).to_string(),
        (_, Duration::ZERO) => format!("{days}d"),
        (_, rest) => format!("{days}d {}", humantime::format_duration(rest)),
    }
}
