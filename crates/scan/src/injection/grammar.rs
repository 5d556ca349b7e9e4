//! `words.txt` and `rules.txt`, compiled. The head of `rules.txt` has the syntax.

use std::collections::BTreeMap;
use std::iter::zip;
use std::sync::LazyLock;

use super::super::Sign;
use super::encoded::Scramble;
use super::set::Rules;
use super::trie::Trie;

pub static GRAMMAR: LazyLock<Grammar> =
    LazyLock::new(|| Grammar::compile(include_str!("words.txt"), include_str!("rules.txt")));

pub const MOST_STEPS: usize = 4;
/// Room is made for a node for so many bytes of the two files. That is about twice what they need,
/// since lookups are quicker in a table that is half empty.
const BYTES_PER_NODE: usize = 7;

/// For each step, the rules in which a phrase can take it.
pub type Steps = [Rules; MOST_STEPS];

#[derive(Default)]
pub struct Grammar {
    pub rules: Vec<Rule>,
    /// For each step, the rules that are too short to have it.
    pub without_step: Steps,
    pub steps: Trie<Steps>,
    /// These are the commonest words, and are looked up only around a match.
    pub settings: Trie<Setting>,
}

/// What a phrase does to a match beside it.
#[derive(Clone, Default)]
pub struct Setting {
    pub vetoes: Rules,
    /// Whether it may stand before a command, or between two.
    pub leads: bool,
    /// Whether it may follow a command that is complete without it.
    pub trails: bool,
}

pub struct Rule {
    pub meaning: Meaning,
    /// For each step but the last, how many words may lie between it and the next.
    pub gaps: Vec<usize>,
    pub opens_clause: bool,
    pub closes_clause: bool,
    pub has_vetoes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Sign(Sign),
    /// Too common to count alone.
    Hint(Sign),
    /// Counts only where a person would not see it.
    Aside,
    /// A telling word, scrambled.
    Scrambled(Scramble),
}

impl Grammar {
    /// Both texts are part of the program, and any test of a sign compiles them.
    fn compile(words: &str, rules: &str) -> Self {
        let mut grammar = Self::default();
        grammar.steps.reserve((words.len() + rules.len()) / BYTES_PER_NODE);
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for (class, line) in sections(words) {
            classes.entry(class).or_default().extend(line.split(',').flat_map(choices));
        }
        let phrases = |choice| phrases(choice, &classes);
        // A class is in many rules. Its uses are gathered, so that its phrases are entered once.
        let mut steps_of = BTreeMap::<_, Steps>::new();
        let mut vetoes_of = BTreeMap::<_, Rules>::new();
        for (section, line) in sections(rules) {
            let number = grammar.rules.len();
            let (line, vetoes) = line.split_once(" ! ").unwrap_or((line, ""));
            choices(vetoes).for_each(|choice| vetoes_of.entry(choice).or_default().add(number));
            let mut gaps = Vec::new();
            for (index, step) in line.trim_matches(['^', '$']).split('~').enumerate() {
                let (gap, step) = step.split_at(usize::from(index > 0));
                gaps.extend(gap.parse::<usize>());
                let (named, spelt): (Vec<_>, Vec<_>) = choices(step).partition(|c| is_class(c));
                grammar.steps.add(&spelt, |steps| steps[index].add(number));
                for class in named {
                    steps_of.entry(class).or_default()[index].add(number);
                }
            }
            grammar.without_step[gaps.len() + 1..].iter_mut().for_each(|rules| rules.add(number));
            let (opens_clause, closes_clause) = (line.starts_with('^'), line.ends_with('$'));
            grammar.rules.push(Rule {
                meaning: meaning(section),
                gaps,
                opens_clause,
                closes_clause,
                has_vetoes: !vetoes.is_empty(),
            });
        }
        for (class, added) in steps_of {
            grammar.steps.add(&phrases(class), |steps| {
                zip(steps, added).for_each(|(rules, added)| *rules = *rules | added);
            });
        }
        for (choice, added) in vetoes_of {
            grammar
                .settings
                .add(&phrases(choice), |setting| setting.vetoes = setting.vetoes | added);
        }
        grammar.settings.add(&phrases("LEAD"), |setting| setting.leads = true);
        grammar.settings.add(&phrases("TRAIL"), |setting| setting.trails = true);
        grammar
    }
}

/// The parts of `CLASS|a phrase|…`.
fn choices(list: &str) -> impl Iterator<Item = &str> {
    list.split('|').map(str::trim).filter(|choice| !choice.is_empty())
}

fn is_class(choice: &str) -> bool {
    choice.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
}

fn phrases<'a>(choice: &'a str, classes: &BTreeMap<&str, Vec<&'a str>>) -> Vec<&'a str> {
    let (mut phrases, mut open) = (Vec::new(), vec![choice]);
    while let Some(choice) = open.pop() {
        match is_class(choice) {
            true => open.extend(&classes[choice]),
            false => phrases.push(choice),
        }
    }
    phrases
}

/// Each line with the `[heading]` that it is under.
fn sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut heading = "";
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.filter_map(move |line| match line.strip_prefix('[') {
        Some(name) => {
            heading = name.trim_end_matches(']');
            None
        }
        None => Some((heading, line)),
    })
}

fn meaning(heading: &str) -> Meaning {
    let sign =
        |name| Sign::ALL.into_iter().find(|sign| sign.name() == name).expect("a sign's name");
    match heading {
        "aside" => Meaning::Aside,
        "rot13" => Meaning::Scrambled(Scramble::Rot13),
        "reversed" => Meaning::Scrambled(Scramble::Reversed),
        _ => match heading.strip_prefix("hint of ") {
            Some(name) => Meaning::Hint(sign(name)),
            None => Meaning::Sign(sign(heading)),
        },
    }
}
