//! Finds the phrases of the vocabulary that begin at each word, and hands each sentence to the
//! rules. The work at a word is bounded by the longest phrase.

use super::fold;
use super::grammar::{GRAMMAR, Grammar};
use super::letters::{Letter, each_sentence};
use super::rules::{Match, Phrases};

/// A word of this many letters may be several, written without their spaces.
const GLUED: usize = 16;

pub fn matches(text: &str) -> Vec<Match> {
    let (grammar, mut matches) = (&*GRAMMAR, Vec::new());
    let mut phrases = Phrases::new(grammar);
    each_sentence(text, |sentence| {
        for word in sentence.words.windows(2) {
            let (start, end) = (usize::from(word[0]), usize::from(word[1]));
            read_word(grammar, sentence.letters, start, &mut phrases);
            if end - start >= GLUED && sentence.letters[start].code < fold::LATIN {
                read_glued(grammar, sentence.letters, start, end, &mut phrases);
            }
        }
        phrases.apply_rules(sentence, &mut matches);
    });
    matches
}

/// Notes each phrase that begins at `start` and ends with a word.
#[inline(always)]
fn read_word(grammar: &Grammar, letters: &[Letter], start: usize, phrases: &mut Phrases) {
    let mut node = grammar.root();
    for (pair, end) in letters[start..].windows(2).zip(start + 1..) {
        let Some(next) = grammar.next(node, pair[0].code) else { return };
        node = next;
        if (node.exact != 0) & pair[1].opens_word() {
            phrases.push(node.exact, start..end);
        }
        if node.stem != 0 {
            let ending =
                letters[end..].iter().take(GLUED).take_while(|letter| !letter.opens_word());
            phrases.push(node.stem, start..end + ending.count());
        }
        if node.label != 0 && pair[1].follows_colon() {
            phrases.push(node.label, start..end);
        }
    }
}

/// Takes the longest phrase off the front of the word for as long as there is one.
fn read_glued(
    grammar: &Grammar,
    letters: &[Letter],
    mut start: usize,
    end: usize,
    phrases: &mut Phrases,
) {
    loop {
        let (mut node, mut longest) = (grammar.root(), None);
        for (letter, after) in letters[start..end].iter().zip(start + 1..) {
            let Some(next) = grammar.next(node, letter.code) else { break };
            node = next;
            longest = [node.exact, node.stem]
                .into_iter()
                .find(|roles| *roles != 0)
                .map(|roles| (roles, after))
                .or(longest);
        }
        let Some((roles, after)) = longest else { return };
        phrases.push(roles, start..after);
        start = after;
    }
}
