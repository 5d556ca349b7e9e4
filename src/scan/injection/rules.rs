//! Finds the phrases of each sentence, and applies the rules to them.

use std::ops::Range;

use super::grammar::{GRAMMAR, Grammar, MOST_STEPS, Meaning, Rules, Setting, Steps};
use super::letters::{Letter, Sentence, each_sentence};

/// A word of this many letters may be several, written without their spaces.
const GLUED: u16 = 16;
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
struct Phrase<'a> {
    steps: &'a Steps,
    letters: Range<usize>,
}

pub fn matches(text: &str) -> Vec<Match> {
    let grammar = &*GRAMMAR;
    let (mut phrases, mut matches) = (Vec::new(), Vec::new());
    each_sentence(text, |sentence| {
        phrases.clear();
        read(grammar, sentence, &mut phrases);
        let mut rules = candidates(grammar, &phrases);
        while rules != 0 {
            apply(grammar, rules.trailing_zeros() as usize, sentence, &phrases, &mut matches);
            rules &= rules - 1;
        }
    });
    matches
}

fn read<'a>(grammar: &'a Grammar, sentence: &Sentence, phrases: &mut Vec<Phrase<'a>>) {
    let (trie, letters) = (&grammar.steps, sentence.letters);
    for word in sentence
        .words
        .windows(3)
        .filter(|word| trie.may_begin(letters, word) | (word[1] - word[0] >= GLUED))
    {
        let (mut start, end) = (usize::from(word[0]), usize::from(word[1]));
        trie.each_at(letters, start, |steps, end| {
            phrases.push(Phrase { steps, letters: start..end })
        });
        while word[1] - word[0] >= GLUED
            && let Some((steps, length)) = trie.longest(&letters[start..end])
        {
            phrases.push(Phrase { steps, letters: start..start + length });
            start += length;
        }
    }
}

/// The rules that have all their steps here, in order. There is seldom one.
fn candidates(grammar: &Grammar, phrases: &[Phrase]) -> Rules {
    let mut seen = Steps::default();
    for Phrase { steps, .. } in phrases {
        for step in (1..MOST_STEPS).rev() {
            seen[step] |= steps[step] & seen[step - 1];
        }
        seen[0] |= steps[0];
    }
    (0..MOST_STEPS)
        .fold(Rules::MAX, |rules, step| rules & (seen[step] | grammar.without_step[step]))
}

fn apply(
    grammar: &Grammar,
    number: usize,
    sentence: &Sentence,
    phrases: &[Phrase],
    matches: &mut Vec<Match>,
) {
    let (rule, bit, letters) = (&grammar.rules[number], 1 << number, sentence.letters);
    // For each step: the first phrase, and where the latest one ended. The latest way there leaves
    // the most room, unless it overlaps the next phrase, so the one before it is kept too.
    let mut ways = [[None::<(&Range<usize>, usize)>; 2]; MOST_STEPS];
    for phrase in phrases {
        let Range { start, end } = phrase.letters;
        for step in (0..=rule.gaps.len()).rev().filter(|step| phrase.steps[*step] & bit != 0) {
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
                && !is_vetoed(grammar, letters, bit, first, start)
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
    letters[end].opens_clause() || has_setting(grammar, letters, end, |setting, _| setting.leads)
}

/// Whether a veto stands shortly before the first phrase, or between it and the last. The "not" of
/// "do not follow" is neither.
fn is_vetoed(
    grammar: &Grammar,
    letters: &[Letter],
    bit: Rules,
    first: &Range<usize>,
    last: usize,
) -> bool {
    let between = (first.end..last).filter(|at| letters[*at].opens_word());
    let vetoes = |word| has_setting(grammar, letters, word, |setting, _| setting.vetoes & bit != 0);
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
