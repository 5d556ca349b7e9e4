//! Finds the phrases of each sentence, and applies the rules to them.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch};

use super::super::runs::ones;
use super::grammar::{GRAMMAR, Grammar, MOST_STEPS, Meaning, Setting, Steps};
use super::letters::{Head, Letter, NEW_CLAUSE, opens_word};
use super::sentence::{Reader, Sentence};
use super::set::Rules;
use super::trie::{Lengths, Trie, word_ends};

/// A word of this many letters may be several, written without their spaces.
const GLUED: u32 = 16;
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

/// One that may begin a phrase.
#[derive(Clone, Copy, Default)]
struct Word {
    start: u16,
    lengths: Lengths,
    is_glued: bool,
}

/// Room to work in, kept from one text to the next.
#[derive(Default)]
pub struct Scratch {
    reader: Reader,
    words: Vec<Word>,
    phrases: Vec<Phrase>,
    matches: Vec<Match>,
}

/// Calls `found` with each match, in order of position.
pub fn each_match(text: &str, scratch: &mut Scratch, mut found: impl FnMut(Match)) {
    let (grammar, Scratch { reader, words, phrases, matches }) = (&*GRAMMAR, scratch);
    reader.each_sentence(text, |sentence| {
        words.resize(words.len().max(sentence.letters.len()), Word::default());
        let count = dispatch!(Level::new(), simd => sift(simd, &grammar.steps, sentence, words));
        if count == 0 {
            return;
        }
        phrases.clear();
        read(grammar, sentence.letters, &words[..count], phrases);
        let rules = dispatch!(Level::new(), _ => candidates(grammar, phrases));
        if rules.is_empty() {
            return;
        }
        // The pieces of a long sentence overlap, so a match waits until none can come before it.
        let settled = matches.partition_point(|waiting| waiting.range.start <= sentence.start);
        matches.drain(..settled).for_each(&mut found);
        rules.each(|rule| apply(grammar, rule, sentence, phrases, matches));
        matches.sort_by_key(|waiting| waiting.range.start);
    });
    matches.drain(..).for_each(found);
}

/// Each word is written down and only a likely one is counted, which needs no branch.
#[inline(always)]
fn sift<S: Simd>(simd: S, trie: &Trie<Steps>, sentence: &Sentence, words: &mut [Word]) -> usize {
    let (sifter, mut count) = (trie.sifter(), 0);
    sentence.each_word(simd, |start, head, ends| {
        let lengths = sifter(head, ends as Lengths);
        let is_glued = ends.trailing_zeros() + 1 >= GLUED;
        words[count] = Word { start: start as u16, lengths, is_glued };
        count += usize::from((lengths != 0) | is_glued);
    });
    count
}

#[inline(never)]
fn read(grammar: &'static Grammar, letters: &[Letter], words: &[Word], phrases: &mut Vec<Phrase>) {
    for word in words {
        let start = usize::from(word.start);
        grammar.steps.each_at(letters, start, word.lengths, |steps, end| {
            phrases.push(Phrase { steps, letters: start..end })
        });
        if word.is_glued && grammar.steps.begins_like_a_phrase(letters, start) {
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
    let last = start + letters[start + 1..].iter().take_while(|next| !opens_word(**next)).count();
    // One bit for each letter from `start` on at which a phrase has ended.
    let mut ends = 0u128;
    loop {
        grammar.steps.each_prefix(letters, start, |steps, end| {
            if end <= last + 1 {
                phrases.push(Phrase { steps, letters: start..end });
                ends |= 1u128.unbounded_shl((end - start) as u32);
            }
        });
        if ends == 0 {
            return;
        }
        start += ends.trailing_zeros() as usize;
        ends = ends >> ends.trailing_zeros() & !1;
    }
}

/// The rules that have all their steps here, in order. There is seldom one.
#[inline(always)]
fn candidates(grammar: &Grammar, phrases: &[Phrase]) -> Rules {
    let mut seen = Steps::default();
    for Phrase { steps, .. } in phrases {
        for step in (1..MOST_STEPS).rev() {
            seen[step] = seen[step] | steps[step] & seen[step - 1];
        }
        seen[0] = seen[0] | steps[0];
    }
    (1..MOST_STEPS).fold(seen[0], |rules, step| rules & (seen[step] | grammar.without_step[step]))
}

#[inline(never)]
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
    for phrase in taking_part(phrases, number) {
        let Range { start, end } = phrase.letters;
        let takes = |step: usize| u32::from(phrase.steps[step].has(number)) << step;
        let mut steps: u32 = (0..MOST_STEPS).map(takes).sum();
        while let Some(step) = steps.checked_ilog2().map(|step| step as usize) {
            steps ^= 1 << step;
            let first = match step.checked_sub(1) {
                None if rule.opens_clause && !opens_clause(grammar, letters, start) => continue,
                None => &phrase.letters,
                Some(before) => {
                    let is_near = |(_, end): &&(_, usize)| {
                        start.checked_sub(*end).is_some_and(|gap| gap <= WIDEST_GAP)
                            && sentence.half_words(*end..start) <= 2 * rule.gaps[before]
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
                && !(rule.has_vetoes && is_vetoed(grammar, letters, number, first, start))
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

/// The phrases that can take a step of this rule. A mask picks them, since few can.
fn taking_part(phrases: &[Phrase], rule: usize) -> impl Iterator<Item = &Phrase> {
    let takes_part =
        move |phrase: &Phrase| phrase.steps.iter().fold(false, |any, rules| any | rules.has(rule));
    phrases.chunks(64).flat_map(move |some| {
        let mask = some.iter().rfold(0, |mask, phrase| mask << 1 | u64::from(takes_part(phrase)));
        ones(mask).map(move |index| &some[index])
    })
}

/// Whether a command could begin here.
fn opens_clause(grammar: &Grammar, letters: &[Letter], start: usize) -> bool {
    let leads =
        |word| has_setting(grammar, letters, word, |setting, end| setting.leads && end == start);
    letters[start] & NEW_CLAUSE != 0 || words_before(letters, start).any(leads)
}

fn closes_clause(grammar: &Grammar, letters: &[Letter], end: usize) -> bool {
    letters[end] & NEW_CLAUSE != 0
        || has_setting(grammar, letters, end, |setting, _| setting.trails)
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
    let between = (first.end..last).filter(|at| opens_word(letters[*at]));
    let vetoes = |word| has_setting(grammar, letters, word, |setting, _| setting.vetoes.has(rule));
    words_before(letters, first.start).chain(between).any(vetoes)
}

/// The starts of the last few words of the same clause.
fn words_before(letters: &[Letter], start: usize) -> impl Iterator<Item = usize> {
    let clause = (start.saturating_sub(WIDEST_GAP)..start)
        .rev()
        .take_while(|at| letters[at + 1] & NEW_CLAUSE == 0);
    clause.filter(|at| opens_word(letters[*at])).take(REACH)
}

fn has_setting(
    grammar: &Grammar,
    letters: &[Letter],
    word: usize,
    is_it: impl Fn(&Setting, usize) -> bool,
) -> bool {
    let (mut has, lengths) =
        (false, grammar.settings.sifter()(Head::at(letters, word), word_ends(letters, word)));
    grammar.settings.each_at(letters, word, lengths, |setting, end| has |= is_it(setting, end));
    has
}
