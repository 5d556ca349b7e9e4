//! Showing an agent's text to the person who decides by it.

use crate::model::printable;

/// An agent's text with nothing in it that can hide or move other text. Blank space could push
/// what follows out of sight, so a run of it is counted instead.
pub fn literal(text: &str) -> String {
    let (text, mut shown) = (without_stray_joiners(&printable(text)), String::new());
    let mut rest = text.as_str();
    while let Some(start) = rest.find(char::is_whitespace) {
        let after = rest[start..].trim_start();
        let blank = &rest[start..rest.len() - after.len()];
        shown += &rest[..start];
        shown += &if blank.len() > 16 {
            format!("⟨{} spaces⟩", blank.chars().count())
        } else {
            blank.to_owned()
        };
        rest = after;
    }
    shown + rest
}

/// Emoji and some scripts need these invisible characters. Anywhere else they could only hide data.
fn without_stray_joiners(text: &str) -> String {
    let is_joiner = |c| matches!(c, '\u{200c}' | '\u{200d}' | '\u{fe0e}' | '\u{fe0f}');
    text.chars().fold(String::new(), |mut shown, c| {
        let is_attached = shown.chars().next_back().is_some_and(|last| {
            (last, c) == ('\u{fe0f}', '\u{200d}')
                || !(last.is_ascii() || last.is_whitespace() || is_joiner(last))
        });
        if is_joiner(c) && !is_attached {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
        shown
    })
}

/// The same for a body, whose line ends and indentation stay. A run of empty lines is counted.
pub fn literal_lines(text: &str) -> Vec<String> {
    let one = |line: &&str| {
        let rest = line.trim_start_matches('\t');
        literal(&("  ".repeat(line.len() - rest.len()) + rest))
    };
    let lines = Vec::from_iter(text.lines());
    let runs = lines.chunk_by(|a, b| a.trim().is_empty() && b.trim().is_empty());
    let shown = runs.flat_map(|run| match run.len() {
        ..=2 => run.iter().map(one).collect(),
        count => vec![format!("⟨{count} empty lines⟩")],
    });
    shown.collect()
}
