//! Finds the phrases of each sentence, and applies the rules to them.

use std::ops::Range;

use super::grammar::{GRAMMAR, Grammar, MOST_STEPS, Meaning, Setting, Steps};
use super::letters::{Head, Letter, PADDING, Sentence, each_sentence};
use super::set::Rules;

/// A word of this many letters may be several, written without their spaces.
const GLUED: usize = 16;
/// How many words before a match a veto or a lead reaches.
const REACH: usize = 3;
/// No gap holds more letters than this, whatever its words.
const WIDEST_GAP: usize = 160;

pub struct Match {
    pub rule: usize,
    pub meaning: Meaning,
    pub range: Range<usize>,
}

/// Phrases may overlap.
struct Phrase {
    steps: &'static Steps,
    letters: Range<usize>,
}

/// Room to work in, kept from one text to the next.
#[derive(Default)]
pub struct Room {
    letters: Vec<Letter>,
    words: Vec<u16>,
    phrases: Vec<Phrase>,
}

pub fn matches(text: &str, room: &mut Room) -> Vec<Match> {
    let (grammar, mut matches) = (&*GRAMMAR, Vec::new());
    let Room { letters, words, phrases } = room;
    each_sentence(text, letters, |sentence| {
        phrases.clear();
        read(grammar, sentence, words, phrases);
        for rule in candidates(grammar, phrases).members() {
            apply(grammar, rule, sentence, phrases, &mut matches);
        }
    });
    matches
}

fn read(
    grammar: &'static Grammar,
    sentence: &Sentence,
    words: &mut Vec<u16>,
    phrases: &mut Vec<Phrase>,
) {
    let (trie, letters, mut count) = (&grammar.steps, sentence.letters, 0);
    words.resize(words.len().max(letters.len()), 0);
    let words = &mut words[..];
    sentence.each_word(|word| {
        words[count] = word as u16;
        count += usize::from(trie.may_begin(letters, word));
    });
    for start in words[..count].iter().map(|word| usize::from(*word)) {
        trie.each_at(letters, start, |steps, end| {
            phrases.push(Phrase { steps, letters: start..end })
        });
        if [1, GLUED - PADDING].iter().all(|next| Head::at(letters, start + next).words() == 0) {
            read_glued(grammar, letters, start, phrases);
        }
    }
}

/// Each phrase that begins the word, or begins where another of them ends.
fn read_glued(
    grammar: &'static Grammar,
    letters: &[Letter],
    mut start: usize,
    phrases: &mut Vec<Phrase>,
) {
    let end = start + 1 + letters[start + 1..].iter().take_while(|next| !next.opens_word()).count();
    // One bit for each letter from `start` on at which a phrase has ended.
    let mut ends = 0u128;
    loop {
        for (steps, length) in grammar.steps.prefixes(&letters[start..end]) {
            phrases.push(Phrase { steps, letters: start..start + length });
            ends |= 1u128.unbounded_shl(length as u32);
        }
        if ends == 0 {
            return;
        }
        start += ends.trailing_zeros() as usize;
        ends = ends >> ends.trailing_zeros() & !1;
    }
}

/// The rules that have all their steps here, in order. There is seldom one.
fn candidates(grammar: &Grammar, phrases: &[Phrase]) -> Rules {
    if phrases.is_empty() {
        return Rules::default();
    }
    let mut seen = Steps::default();
    for Phrase { steps, .. } in phrases {
        for step in (1..MOST_STEPS).rev() {
            seen[step] = seen[step] | steps[step] & seen[step - 1];
        }
        seen[0] = seen[0] | steps[0];
    }
    (1..MOST_STEPS).fold(seen[0], |rules, step| rules & (seen[step] | grammar.without_step[step]))
}

fn apply(
    grammar: &Grammar,
    number: usize,
    sentence: &Sentence,
    phrases: &[Phrase],
    matches: &mut Vec<Match>,
) {
    let (rule, letters) = (&grammar.rules[number], sentence.letters);
    // For each step: the first phrase, and where the latest one ended. The latest way there leaves
    // the most room, unless it overlaps the next phrase, so the one before it is kept too.
    let mut ways = [[None::<(&Range<usize>, usize)>; 2]; MOST_STEPS];
    for phrase in phrases {
        let Range { start, end } = phrase.letters;
        for step in (0..=rule.gaps.len()).rev().filter(|step| phrase.steps[*step].has(number)) {
            let first = match step.checked_sub(1) {
                None if rule.opens_clause && !opens_clause(grammar, letters, start) => continue,
                None => &phrase.letters,
                Some(before) => {
                    let is_near = |(_, end): &&(_, usize)| {
                        letters
                            .get(*end..start)
                            .is_some_and(|gap| is_within(gap, rule.gaps[before]))
                    };
                    let Some((first, _)) = ways[before].iter().flatten().find(is_near) else {
                        continue;
                    };
                    *first
                }
            };
            if step < rule.gaps.len() {
                ways[step] = [Some((first, end)), ways[step][0]];
            } else if (!rule.closes_clause || closes_clause(grammar, letters, end))
                && !is_vetoed(grammar, letters, number, first, start)
            {
                matches.push(Match {
                    rule: number,
                    meaning: rule.meaning,
                    range: sentence.source(first.start..end),
                });
            }
        }
    }
}

fn is_within(gap: &[Letter], words: usize) -> bool {
    gap.len() <= WIDEST_GAP
        && gap.iter().map(|letter| letter.half_words()).sum::<usize>() <= 2 * words
}

/// Whether a command could begin here.
fn opens_clause(grammar: &Grammar, letters: &[Letter], start: usize) -> bool {
    let leads =
        |word| has_setting(grammar, letters, word, |setting, end| setting.leads && end == start);
    letters[start].opens_clause() || words_before(letters, start).any(leads)
}

fn closes_clause(grammar: &Grammar, letters: &[Letter], end: usize) -> bool {
    letters[end].opens_clause() || has_setting(grammar, letters, end, |setting, _| setting.trails)
}

/// Whether a veto stands shortly before the first phrase, or between it and the last. The "not" of
/// "do not follow" is neither.
fn is_vetoed(
    grammar: &Grammar,
    letters: &[Letter],
    rule: usize,
    first: &Range<usize>,
    last: usize,
) -> bool {
    let between = (first.end..last).filter(|at| letters[*at].opens_word());
    let vetoes = |word| has_setting(grammar, letters, word, |setting, _| setting.vetoes.has(rule));
    words_before(letters, first.start).chain(between).any(vetoes)
}

/// The starts of the last few words of the same clause.
fn words_before(letters: &[Letter], start: usize) -> impl Iterator<Item = usize> {
    let clause = (start.saturating_sub(WIDEST_GAP)..start)
        .rev()
        .take_while(|at| !letters[at + 1].opens_clause());
    clause.filter(|at| letters[*at].opens_word()).take(REACH)
}

fn has_setting(
    grammar: &Grammar,
    letters: &[Letter],
    word: usize,
    is_it: impl Fn(&Setting, usize) -> bool,
) -> bool {
    let mut has = false;
    grammar.settings.each_at(letters, word, |setting, end| has |= is_it(setting, end));
    has
}
