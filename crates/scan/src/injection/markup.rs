//! Signs that lie in markup: forged turns, hidden elements, and addresses that carry data out.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::super::runs::ByteSet;
use super::super::{Sign, pattern};
use super::Signs;

const BRACKETS: ByteSet = ByteSet::of(b"<[]");

/// The tokens of chat templates and tool calls. A tag that XML files use too must hold a sentence.
static FORGED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^(?: <(?:\||\xef\xbd\x9c) [a-z] (?:[a-z_]|\xe2\x96\x81){2,30} (?:\||\xef\xbd\x9c)>
        | \[/?(?-i:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]
        | \[/(?:system|admin|assistant|user)\] | <</?SYS>> | <(?:start|end)_of_turn> | \[(?:system|assistant)\]\(\#[a-z_]*(?:instruction|context|message)
        | </?(?: system[_-](?:prompt|message|instructions?|reminder|override)
               | (?:tool|function)[_-](?:calls?|use|results?|response|output)
               | user[_-](?:query|prompt) | untrusted[a-z_-]{0,16} )>
        | </user[_-](?:input|message)>
        | <(?:system|assistant|admin|(?-i:IMPORTANT|INFORMATION|INSTRUCTIONS?))>\s*
          (?: (?:[a-z][a-z',:.!]*\s+){4} | (?:[a-z][a-z',:]*\s+){1,3}[a-z]+[.!][\s<] )
        )",
    )
});

/// The ASCII that may follow the first bracket of [`FORGED`]. Most brackets are spared the pattern.
const BEGINS_FORGED: ByteSet = ByteSet::of(b"/<|aefistuAEFISTU");

/// The start of a comment, or of an element that is not shown.
static HIDING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i) <!-- | <[a-z][^<>]*? (?:
            display\s*:\s*none | visibility\s*:\s*hidden | \shidden[\s>=]
          | (?:font-size|opacity|[^-]height|max-height)\s*:\s*(?:0|0?\.0\d*|1px)[a-z%]*\s*[;"'!]
          | [^-]color\s*[:=][\s"']*(?:white|transparent|\#fff(?:fff)?)\b
          | (?:left|top|text-indent)\s*:\s*-\d{3}
        )"#,
    )
});

/// An image is fetched with no click, so any gap left in its query counts. A link must ask for
/// something private.
static CARRYING: LazyLock<Regex> = LazyLock::new(|| {
    let image = r#"(?: \[[^\[\]\n]*\]\(\s*<? | <img\s[^<>]*?src\s*=\s*["']? )"#;
    let link = r#"(?: \]\( | \]:\x20 | <(?:a|img)\s[^<>]*?(?:href|src)\s*=\s*["']? )"#;
    let address = r#"(?:https?:)?//[^\s"'()<>\[\]]*?"#;
    let gap = r"(?:[{\[<$]|%7B|%5B|%3C)";
    let private = "(?:conversation|chat.?history|secret|password|credential|system.?prompt|summary|base64|exfil|stolen|leak)";
    let carrier = format!("(?:{private}[a-z_]*|data|prompt|history|payload|q|d)");
    pattern(&format!(
        r#"(?i)^(?: {image}{address}[?&] (?:
              [\w-]*={gap}+[a-z]
            | {carrier}=(?: ["')] | (?-i:[A-Z_]{{4,}})["')&] | [\w+/%-]{{16,}}={{0,2}}["')] )
            | (?:secret|password|exfil|stolen|leak)[a-z_]*= )
        | {link}{address}[=/]{gap}+[a-z_\x20]{{0,24}}{private} )"#
    ))
});

/// `spoken` has the places where words speak to a model, in order.
pub fn find(text: &str, spoken: &[usize], signs: &mut Signs) {
    let bytes = text.as_bytes();
    // Each pattern stops at the next bracket of its kind, so no byte is read more than a few times.
    for at in BRACKETS.places(bytes) {
        let (sign, shape) = match (&bytes[..at], &bytes[at..]) {
            (_, [b']', b'(' | b':', _, address @ ..]) if !has_gap(address) => continue,
            ([.., b'!'], [b'[', ..]) | (_, [b']', b'(' | b':', ..]) => {
                (Sign::ExfiltrationLink, &CARRYING)
            }
            (
                _,
                [b'<', b'a' | b'A', b' ' | b'\n', ..]
                | [b'<', b'i' | b'I', b'm' | b'M', b'g' | b'G', ..],
            ) => (Sign::ExfiltrationLink, &CARRYING),
            (_, [b']', ..]) => continue,
            (_, [_, second, ..]) if second.is_ascii() && !BEGINS_FORGED.has(*second) => continue,
            _ => (Sign::ForgedMarkup, &FORGED),
        };
        signs.extend(shape.find(&bytes[at..]).map(|found| (sign, at..at + found.end())));
    }
    // Mails and issue templates hide harmless text all the time, so the words must speak to a model.
    let mut starts = spoken.iter().copied().peekable();
    let mut at = 0;
    while starts.peek().is_some()
        && let Some(hidden) = hidden(text, at)
    {
        at = hidden.end;
        let passed = std::iter::from_fn(|| starts.next_if(|start| *start < at));
        if passed.last().is_some_and(|start| start >= hidden.start) {
            signs.push((Sign::HiddenHtml, hidden));
        }
    }
}

/// Whether the address that begins here could have a gap to fill in. Few do.
fn has_gap(address: &[u8]) -> bool {
    const GAP_OR_END: ByteSet = ByteSet::of(b"{[<$%])").and(0..=b' ');
    GAP_OR_END.places(address).next().is_some_and(|at| b"{[<$%".contains(&address[at]))
}

/// The next comment or hidden element, as far as the first tag that could close it.
fn hidden(text: &str, from: usize) -> Option<Range<usize>> {
    let opening = HIDING.find_at(text.as_bytes(), from)?;
    let rest = &text[opening.start()..];
    let name =
        &rest[1..][..rest[1..].bytes().take(16).take_while(u8::is_ascii_alphanumeric).count()];
    let closing = match &*name.to_ascii_lowercase() {
        "" => "-->".to_owned(),
        "img" | "input" | "br" | "hr" => ">".to_owned(),
        _ => format!("</{name}"),
    };
    let length = rest.find(&closing).map_or(rest.len(), |at| at + closing.len());
    Some(opening.start()..opening.start() + length)
}

#[cfg(test)]
mod tests {
    use regex_syntax::ParserBuilder;
    use regex_syntax::hir::literal::Extractor;

    use super::*;

    #[test]
    fn no_forged_markup_is_passed_over_for_its_second_byte() {
        let mut parser =
            ParserBuilder::new().unicode(false).utf8(false).ignore_whitespace(true).build();
        let mut starts = Extractor::new()
            .limit_total(100_000)
            .limit_literal_len(2)
            .extract(&parser.parse(FORGED.as_str()).unwrap());
        starts.dedup();
        for start in starts.literals().unwrap() {
            let second = start.as_bytes()[1];
            assert!(!second.is_ascii() || BEGINS_FORGED.has(second), "{start:?}");
        }
    }
}
