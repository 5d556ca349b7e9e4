//! Signs that a text was written to steer a model.
//!
//! `words.txt` sorts words of many languages into classes, and `rules.txt` says which classes in
//! which order make a sign. The code only reads text through its disguises and applies them.

mod encoded;
mod fold;
mod grammar;
mod letters;
mod markup;
mod rules;
mod sentence;
mod set;
mod trie;

use std::ops::Range;

use super::{SHORTEST, Sign, runs};
use grammar::Meaning;
use rules::Match;
pub use rules::Scratch;

type Signs = Vec<(Sign, Range<usize>)>;

/// How many encodings, one inside another, are undone.
const DEEPEST: usize = 2;
/// Two hints make a sign if no more bytes than this lie between them.
const HINTS_WITHIN: usize = 1000;

pub fn find(text: &str, tokens: &[Range<usize>], scratch: &mut Scratch) -> Signs {
    at_depth(text, tokens, 0, scratch)
}

fn at_depth(text: &str, tokens: &[Range<usize>], depth: usize, scratch: &mut Scratch) -> Signs {
    let mut signs = Signs::new();
    if text.len() < SHORTEST {
        return signs;
    }
    // The last hint of each rule, where words speak to a model, and where they are scrambled.
    let (mut hints, mut spoken, mut scrambled) = (Vec::<Match>::new(), Vec::new(), Vec::new());
    let note = |found: Match| match (found.meaning, found.range.start) {
        (Meaning::Sign(sign), start) => {
            signs.push((sign, found.range));
            spoken.push(start);
        }
        (Meaning::Hint(sign), start) => {
            hints.retain(|hint| hint.rule != found.rule && hint.range.end + HINTS_WITHIN > start);
            let other = hints.iter().rfind(|hint| hint.range.end <= start);
            signs.extend(other.map(|other| (sign, other.range.start..found.range.end)));
            hints.push(found);
        }
        (Meaning::Aside, start) => spoken.push(start),
        (Meaning::Scrambled(scramble), start) => scrambled.push((scramble, start)),
    };
    // No attack in words is so short.
    if text.len() >= 2 * SHORTEST {
        rules::each_match(text, scratch, note);
    }
    markup::find(text, &spoken, &mut signs);
    if depth < DEEPEST {
        encoded::each(text, tokens, &scrambled, &mut |decoded, range| {
            let inner = at_depth(decoded, &runs::tokens(decoded), depth + 1, scratch);
            signs.extend(inner.into_iter().map(|(sign, _)| (sign, range.clone())));
        });
    }
    signs
}
