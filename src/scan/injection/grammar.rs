//! `words.txt` and `rules.txt`, compiled into a trie of phrases. The head of `rules.txt` has the syntax.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::super::Sign;
use super::encoded::Scramble;
use super::fold::{self, Unit};

pub static GRAMMAR: LazyLock<Grammar> =
    LazyLock::new(|| Grammar::compile(include_str!("words.txt"), include_str!("rules.txt")));

pub const MOST_STEPS: usize = 4;

/// One bit for each rule.
pub type Rules = u128;
/// A place in the trie. No edge leads to the root, so an edge of 0 is none.
type State = u16;

#[derive(Default)]
pub struct Grammar {
    pub rules: Vec<Rule>,
    /// For each step, the rules that are too short to have it.
    pub without_step: [Rules; MOST_STEPS],
    nodes: Vec<Node>,
    other_edges: HashMap<(State, u32), State>,
    /// The first is no phrase's, so that 0 can stand for none.
    roles: Vec<Roles>,
}

#[derive(Clone, Default)]
#[repr(align(64))]
pub struct Node {
    state: State,
    latin: [State; fold::LATIN as usize],
    /// The roles of the phrase that ends here: as it is, with any ending, and before a colon.
    pub exact: u16,
    pub stem: u16,
    pub label: u16,
}

/// What a phrase does in each rule.
#[derive(Clone, Default)]
pub struct Roles {
    pub steps: [Rules; MOST_STEPS],
    pub vetoes: Rules,
    /// Whether the word after it may be a command.
    pub leads: bool,
}

pub struct Rule {
    pub meaning: Meaning,
    /// For each step but the last, how many words may lie between it and the next.
    pub gaps: Vec<u16>,
    pub opens_clause: bool,
    pub closes_clause: bool,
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
    pub fn root(&self) -> &Node {
        &self.nodes[0]
    }

    #[inline(always)]
    pub fn next(&self, node: &Node, letter: u32) -> Option<&Node> {
        let state = match node.latin.get(letter as usize) {
            Some(state) => *state,
            None => self.by_other_letter(node, letter),
        };
        self.nodes.get(usize::from(state)).filter(|_| state != 0)
    }

    fn by_other_letter(&self, node: &Node, letter: u32) -> State {
        *self.other_edges.get(&(node.state, letter)).unwrap_or(&0)
    }

    pub fn roles(&self, index: u16) -> &Roles {
        &self.roles[usize::from(index)]
    }

    /// Both texts are part of the program, and any test of a sign compiles them.
    fn compile(words: &str, rules: &str) -> Self {
        let (nodes, roles) = (vec![Node::default()], vec![Roles::default()]);
        let mut grammar = Self { nodes, roles, ..Self::default() };
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for (class, line) in sections(words) {
            classes.entry(class).or_default().extend(line.split(',').map(str::trim));
        }
        let phrases = |choices| phrases(choices, &classes);
        phrases("LEAD").iter().for_each(|phrase| grammar.insert(phrase).leads = true);
        for (section, line) in sections(rules) {
            let bit = Rules::checked_shl(1, grammar.rules.len() as u32).expect("at most 128 rules");
            let (line, vetoes) = line.split_once(" ! ").unwrap_or((line, ""));
            phrases(vetoes).iter().for_each(|phrase| grammar.insert(phrase).vetoes |= bit);
            let mut gaps = Vec::new();
            for (index, step) in line.trim_matches(['^', '$']).split('~').enumerate() {
                let (gap, step) = step.split_at(usize::from(index > 0));
                gaps.extend(gap.parse::<u16>());
                phrases(step).iter().for_each(|phrase| grammar.insert(phrase).steps[index] |= bit);
            }
            grammar.without_step[gaps.len() + 1..].iter_mut().for_each(|rules| *rules |= bit);
            let (opens_clause, closes_clause) = (line.starts_with('^'), line.ends_with('$'));
            grammar.rules.push(Rule {
                meaning: meaning(section),
                gaps,
                opens_clause,
                closes_clause,
            });
        }
        grammar
    }

    fn insert(&mut self, phrase: &str) -> &mut Roles {
        let mut state = 0;
        for unit in phrase.chars().map(fold::unit) {
            let fresh = State::try_from(self.nodes.len()).expect("at most 65,536 nodes");
            let (Unit::Letter(letter) | Unit::Syllable(letter)) = unit else { continue };
            let edge = match self.nodes[usize::from(state)].latin.get_mut(letter as usize) {
                Some(edge) => edge,
                None => self.other_edges.entry((state, letter)).or_default(),
            };
            if *edge == 0 {
                *edge = fresh;
            }
            state = *edge;
            if state == fresh {
                self.nodes.push(Node { state, ..Node::default() });
            }
        }
        let node = &mut self.nodes[usize::from(state)];
        let index = match phrase.chars().next_back() {
            Some('*') => &mut node.stem,
            Some(':') => &mut node.label,
            _ => &mut node.exact,
        };
        if *index == 0 {
            *index = u16::try_from(self.roles.len()).expect("at most 65,536 phrases");
            self.roles.push(Roles::default());
        }
        &mut self.roles[usize::from(*index)]
    }
}

/// The phrases of `CLASS|a phrase|…`.
fn phrases<'a>(choices: &'a str, classes: &BTreeMap<&str, Vec<&'a str>>) -> Vec<&'a str> {
    let choices = choices.split('|').map(str::trim).filter(|choice| !choice.is_empty());
    let expanded = |choice: &'a str| match choice
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    {
        true => classes[choice].iter().flat_map(|member| phrases(member, classes)).collect(),
        false => vec![choice],
    };
    choices.flat_map(expanded).collect()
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
