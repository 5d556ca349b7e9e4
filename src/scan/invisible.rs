//! Characters that a person does not see and a model does.

use std::ops::Range;

pub struct Run {
    pub range: Range<usize>,
    pub is_suspect: bool,
}

pub fn runs(text: &str) -> Vec<Run> {
    let is_tag = |c| matches!(c, '\u{e0000}'..='\u{e007f}');
    let is_hidden = |c| {
        is_tag(c) || matches!(c, '\u{200b}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
    };
    let hidden = text.char_indices().filter(|(_, c)| is_hidden(*c));
    hidden.map(|(at, c)| Run { range: at..at + c.len_utf8(), is_suspect: is_tag(c) }).collect()
}
