//! Text on its way between a browser and a page.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::cli::literal::{literal, literal_lines};
use crate::cli::output::counted;

/// Of a query or a form.
pub type Fields = HashMap<String, String>;

/// An agent's text in pieces, each with whether it is ASCII. A letter that is not may pass for one.
pub fn runs(text: &str) -> Vec<(String, bool)> {
    let text = literal(text);
    let pieces = text.as_bytes().chunk_by(|a, b| a.is_ascii() == b.is_ascii());
    pieces.map(|piece| (String::from_utf8_lossy(piece).into_owned(), piece.is_ascii())).collect()
}

/// The lines to show beside the exact text, if that has a script which it shows backwards.
pub fn readable(text: &str) -> Option<String> {
    // Unicode's blocks whose letters run from right to left by default.
    let runs_leftwards = |c| {
        matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefe}'
            | '\u{10800}'..='\u{10fff}' | '\u{1e800}'..='\u{1efff}')
    };
    text.contains(runs_leftwards).then(|| literal_lines(text).join("\n"))
}

/// Such as `in 59 minutes` or `2 days ago`.
pub fn relative(moment: &Timestamp) -> String {
    let seconds = moment.duration_since(Timestamp::now()).as_secs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds.abs() >= 2 * length).unwrap_or((1, "second"));
    let span = counted((seconds.abs() + length / 2) / length, unit);
    if seconds > 0 { format!("in {span}") } else { format!("{span} ago") }
}

pub fn has_passed(moment: &Timestamp) -> bool {
    *moment <= Timestamp::now()
}

pub fn is_soon(moment: &Timestamp) -> bool {
    moment.duration_since(Timestamp::now()).as_hours() < 7 * 24
}
