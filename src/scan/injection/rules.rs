//! Applies the rules to the phrases of one sentence.

use std::ops::Range;

use super::grammar::{Grammar, MOST_STEPS, Meaning, Roles, Rules};
use super::letters::{Letter, Sentence, WORD};

/// How many words before a match a veto reaches.
const VETO_REACH: u16 = 3;

pub struct Match {
    pub rule: usize,
    pub meaning: Meaning,
    pub range: Range<usize>,
}

/// The phrases found in a sentence, word by word. They may overlap.
pub struct Phrases<'a> {
    grammar: &'a Grammar,
    found: Vec<Phrase<'a>>,
    /// For each step, the rules that have had it, after the steps before it.
    seen: [Rules; MOST_STEPS],
}

struct Phrase<'a> {
    roles: &'a Roles,
    letters: Range<usize>,
}

/// A rule's steps so far: the index of the first phrase, and of the letter after the last.
#[derive(Clone, Copy)]
struct Progress {
    first: usize,
    end: usize,
}

impl<'a> Phrases<'a> {
    pub fn new(grammar: &'a Grammar) -> Self {
        Self { grammar, found: Vec::new(), seen: Default::default() }
    }

    #[inline]
    pub fn push(&mut self, roles: u16, letters: Range<usize>) {
        let roles = self.grammar.roles(roles);
        for step in (1..MOST_STEPS).rev() {
            self.seen[step] |= roles.steps[step] & self.seen[step - 1];
        }
        self.seen[0] |= roles.steps[0];
        self.found.push(Phrase { roles, letters });
    }

    /// Tries the rules that have all their steps here, which is seldom any, and starts afresh.
    pub fn apply_rules(&mut self, sentence: &Sentence, matches: &mut Vec<Match>) {
        let has_step = |step: usize| self.seen[step] | self.grammar.without_step[step];
        let mut candidates = (0..MOST_STEPS).fold(Rules::MAX, |rules, step| rules & has_step(step));
        while candidates != 0 {
            self.apply(sentence, candidates.trailing_zeros() as usize, matches);
            candidates &= candidates - 1;
        }
        self.found.clear();
        self.seen = Default::default();
    }

    fn apply(&self, sentence: &Sentence, number: usize, matches: &mut Vec<Match>) {
        let (rule, bit, letters) = (&self.grammar.rules[number], 1 << number, sentence.letters);
        // The latest way to a step leaves the most room, unless it overlaps the next phrase. So
        // the one before it is kept too.
        let mut ways = [[None::<Progress>; 2]; MOST_STEPS];
        for (index, phrase) in self.found.iter().enumerate() {
            let Range { start, end } = phrase.letters;
            for step in
                (0..=rule.gaps.len()).rev().filter(|step| phrase.roles.steps[*step] & bit != 0)
            {
                let first = match step.checked_sub(1) {
                    None => {
                        (!rule.opens_clause || self.opens_clause(letters, index)).then_some(index)
                    }
                    Some(before) => {
                        let fits = |way: &&Progress| {
                            way.end <= start
                                && letters[start].place - letters[way.end].place
                                    <= rule.gaps[before] * WORD
                        };
                        ways[before].iter().flatten().find(fits).map(|way| way.first)
                    }
                };
                let Some(first) = first else { continue };
                if step < rule.gaps.len() {
                    ways[step] = [Some(Progress { first, end }), ways[step][0]];
                } else if (!rule.closes_clause || self.closes_clause(letters, index))
                    && !self.is_vetoed(letters, bit, first, index)
                {
                    let range = sentence.source(self.found[first].letters.start..end);
                    matches.push(Match { rule: number, meaning: rule.meaning, range });
                }
            }
        }
    }

    /// Whether the phrase stands where a command would.
    fn opens_clause(&self, letters: &[Letter], index: usize) -> bool {
        let start = self.found[index].letters.start;
        let leads = |before: &Phrase| before.letters.end == start && before.roles.leads;
        letters[start].opens_clause() || self.found[..index].iter().rev().take(8).any(leads)
    }

    fn closes_clause(&self, letters: &[Letter], index: usize) -> bool {
        let end = self.found[index].letters.end;
        let leads = |after: &Phrase| after.letters.start == end && after.roles.leads;
        letters[end].opens_clause() || self.found[index..].iter().take(8).any(leads)
    }

    /// Whether a veto stands between the two phrases, or shortly before the first in its clause.
    fn is_vetoed(&self, letters: &[Letter], bit: Rules, first: usize, last: usize) -> bool {
        let own = &self.found[first].letters;
        let from = letters[own.start].place.saturating_sub(VETO_REACH * WORD);
        let near = self.found[..last].iter().rev().take(32);
        let mut near = near.take_while(|phrase| letters[phrase.letters.start].place >= from);
        near.any(|phrase| {
            let at = phrase.letters.start;
            // The "not" of "do not follow" is part of the match.
            phrase.roles.vetoes & bit != 0
                && !own.contains(&at)
                && !(at + 1..=own.start).any(|between| letters[between].opens_clause())
        })
    }
}
