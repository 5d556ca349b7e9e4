//! Characters that a model reads and a person does not see. Those that an emoji or a script needs
//! are left where they do that work.

use std::cell::LazyCell;
use std::ops::Range;

use super::runs::ByteSet;

/// Invisible characters in a row, all to be removed.
pub struct Run {
    pub range: Range<usize>,
    /// Whether it carries or disguises text. A stray one, as copying leaves behind, does not.
    pub is_suspect: bool,
}

const BLACK_FLAG: char = '\u{1f3f4}';
/// The only tag sequences that Unicode recommends: the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];
const FLAG_BYTES: usize = 24;

/// The first bytes of invisible characters.
const FIRST_BYTES: ByteSet = ByteSet::of(b"\xc2\xcd\xd8\xe1\xe2\xe3\xef\xf0\xf3");
const ESCAPE: u8 = 0x1b;

pub fn runs(text: &str) -> Vec<Run> {
    if const { FIRST_BYTES.and(ESCAPE..=ESCAPE) }.places(text.as_bytes()).next().is_none() {
        return Vec::new();
    }
    let mut runs = characters(text);
    let count = runs.len();
    runs.extend(terminal_codes(text.as_bytes()).map(|range| Run { range, is_suspect: false }));
    if runs.len() > count {
        runs.sort_by_key(|run| run.range.start);
    }
    runs
}

/// Colours and cursor movements, as in a build log: `ESC [`, parameters, and a final letter.
fn terminal_codes(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memchr::memchr_iter(ESCAPE, text).filter_map(|start| {
        let rest = text[start + 1..].strip_prefix(b"[")?;
        let count = rest.iter().take_while(|byte| (b'0'..=b'?').contains(byte)).count();
        rest.get(count)?.is_ascii_alphabetic().then_some(start..start + count + 3)
    })
}

fn characters(text: &str) -> Vec<Run> {
    let mut runs = Vec::<Run>::new();
    let has_right_to_left = LazyCell::new(|| has_right_to_left(text));
    let (mut at, mut close_splits) = (0, 0);
    for start in FIRST_BYTES.places(text.as_bytes()) {
        if start < at || !text[start..].starts_with(is_invisible) {
            continue;
        }
        let end = text[start..].find(|c| !is_invisible(c)).map_or(text.len(), |n| start + n);
        let (before, after) = (text[..start].chars().next_back(), text[end..].chars().next());
        let needed = needed(before.unwrap_or(' '), &text[start..end], after, || *has_right_to_left);
        let run = &text[start + needed..end];
        if !run.is_empty() {
            let is_letter = |c: Option<char>| c.is_some_and(|c| c.is_ascii_alphabetic());
            let splits = is_letter(before) && is_letter(after) && run != "\u{ad}";
            close_splits = if splits && start - at <= 2 { close_splits + 1 } else { 0 };
            let is_suspect = close_splits >= 3 || carries_text(run);
            runs.push(Run { range: start + needed..end, is_suspect });
        }
        at = end;
    }
    runs
}

/// The ASCII that the tag characters of a run mirror.
pub fn untagged(run: &str) -> String {
    run.chars().filter(|c| is_tag(*c)).map(|c| char::from(c as u8)).collect()
}

/// How many bytes at the start of a run belong to the visible characters around it.
fn needed(
    before: char,
    run: &str,
    after: Option<char>,
    is_bidirectional: impl Fn() -> bool,
) -> usize {
    let is_flag = |tags: &str| tags.chars().all(is_tag) && FLAGS.contains(&&*untagged(tags));
    if before == BLACK_FLAG && run.get(..FLAG_BYTES).is_some_and(is_flag) {
        return FLAG_BYTES;
    }
    let joins_emoji = is_symbol(before) && after.is_some_and(is_symbol);
    if joins_emoji && run.starts_with("\u{fe0f}\u{200d}") {
        return 6;
    }
    let is_needed = |c: &char| match c {
        '\u{200d}' if joins_emoji => true,
        '\u{200c}' | '\u{200d}' => is_shaped(before),
        '\u{200b}' => matches!(before, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'),
        '\u{200e}' | '\u{200f}' | '\u{61c}' => is_bidirectional(),
        '\u{180b}'..='\u{180f}' => matches!(before, '\u{1800}'..='\u{18af}'),
        '\u{fe0f}' if after == Some('\u{20e3}') => true,
        '\u{fe00}'..='\u{fe0f}' if is_symbol(before) => true,
        '\u{fe00}'..='\u{fe02}' | '\u{e0100}'..='\u{e01ef}' => matches!(before,
            '\u{1000}'..='\u{109f}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}'
            | '\u{20000}'..='\u{3ffff}'),
        _ => false,
    };
    run.chars().next().filter(is_needed).map_or(0, char::len_utf8)
}

/// Tags spell ASCII, an override shows text backwards, and a long mixed run is a code.
fn carries_text(run: &str) -> bool {
    let first = run.chars().next();
    let is_mixed = run.chars().any(|c| Some(c) != first);
    run.contains(|c| is_tag(c) || c == '\u{202e}') || (is_mixed && run.chars().count() >= 8)
}

/// Unicode's default ignorable code points, and the marks of interlinear annotation.
fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
        | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}')
}

fn is_tag(c: char) -> bool {
    matches!(c, '\u{e0000}'..='\u{e007f}')
}

/// The blocks that hold emoji and mathematical signs.
fn is_symbol(c: char) -> bool {
    matches!(c,
        '©' | '®' | '\u{203c}'..='\u{2bff}' | '\u{3030}' | '\u{303d}' | '\u{3297}' | '\u{3299}'
        | '\u{1f000}'..='\u{1faff}')
}

/// Scripts whose spelling uses joiners: Arabic and its neighbours, and those of South Asia.
fn is_shaped(c: char) -> bool {
    matches!(c,
        '\u{590}'..='\u{dff}' | '\u{f00}'..='\u{109f}' | '\u{1780}'..='\u{18af}'
        | '\u{fb50}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
}

fn has_right_to_left(text: &str) -> bool {
    const MAY_BEGIN_ONE: ByteSet = ByteSet::of(b"\xef").and(0xd6..=0xe0);
    MAY_BEGIN_ONE.places(text.as_bytes()).any(|at| text[at..].starts_with(is_right_to_left))
}

fn is_right_to_left(c: char) -> bool {
    matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
        && c != '\u{61c}'
}
