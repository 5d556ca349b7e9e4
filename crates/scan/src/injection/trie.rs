//! The phrases of the vocabulary, each with a value, to be looked up at the words of a sentence.
//!
//! An edge of the trie is a whole [`Head`] of letters, or the few that end a phrase. So most
//! phrases take one look in a hash table, and a sieve spares most words even that.

use foldhash::HashMap;

use super::letters::{AFTER_COLON, END, HEAD, Head, Letter, opens_word, spelling};

const ROOT: u16 = 0;
const SHORTEST_STEM: usize = 5;
/// The most letters that a stem's ending may have.
const LONGEST_ENDING: usize = 24;

pub struct Trie<T> {
    /// By the number of the parent, and the letters of the edge from it.
    nodes: HashMap<(u16, u64), Node>,
    /// The first is the default, so that 0 can stand for no phrase.
    values: Vec<T>,
    /// Stands in for the `edges` of the root, which has some of every length.
    sieve: Box<Sieve>,
}

#[derive(Default)]
struct Node {
    number: u16,
    edges: Edges,
    /// The value of the phrase that ends here: as it is, with any ending, and before a colon.
    exact: u16,
    stem: u16,
    label: u16,
}

/// A bit for each length of edge, from one letter to [`HEAD`].
pub type Lengths = u8;

/// The lengths of the edges that must end with a word, and above them of those that need not.
#[derive(Clone, Copy, Default)]
struct Edges(u16);

impl Edges {
    fn one(length: usize, ends_word: bool) -> Self {
        Self(1 << (length - 1 + if ends_word { 0 } else { HEAD }))
    }

    /// Those that are worth a look, if words end after these lengths.
    fn fitting(self, word_ends: Lengths) -> Lengths {
        let [with_word, anywhere] = self.0.to_le_bytes();
        with_word & word_ends | anywhere
    }
}

impl<T: Default> Default for Trie<T> {
    fn default() -> Self {
        Self {
            nodes: HashMap::default(),
            values: vec![T::default()],
            sieve: Box::new(Sieve { short: [0; _], heads: [0; _] }),
        }
    }
}

impl<T: Clone> Trie<T> {
    pub fn reserve(&mut self, nodes: usize) {
        self.nodes.reserve(nodes);
    }

    /// Changes the value of each phrase. Those that were added alike share one, so that the values
    /// stay in the cache.
    pub fn add(&mut self, phrases: &[&str], change: impl Fn(&mut T)) {
        let (mut values, mut changed) = (std::mem::take(&mut self.values), HashMap::default());
        for phrase in phrases {
            let index = self.index_of(phrase);
            *index = *changed.entry(*index).or_insert_with(|| {
                let mut value = values[usize::from(*index)].clone();
                change(&mut value);
                values.push(value);
                u16::try_from(values.len() - 1).expect("at most 65,536 values")
            });
        }
        self.values = values;
    }

    /// A phrase may end with `*` or `:`.
    fn index_of(&mut self, phrase: &str) -> &mut u16 {
        let letters = spelling(phrase);
        let (length, is_stem) = (letters.len() - HEAD, phrase.ends_with('*'));
        assert!(length >= if is_stem { SHORTEST_STEM } else { 1 }, "too short: {phrase}");
        // For `begins_like_a_phrase`.
        if (SHORTEST_STEM..HEAD).contains(&length) {
            self.node((ROOT, Head::at(&letters, 0).first(SHORTEST_STEM)));
        }
        let mut key = None;
        for start in (0..length).step_by(HEAD) {
            let (head, rest) = (Head::at(&letters, start), length - start);
            let edge = Edges::one(rest.min(HEAD), rest <= HEAD && !is_stem);
            let parent = match key {
                Some(key) => {
                    let parent = self.node(key);
                    parent.edges.0 |= edge.0;
                    parent.number
                }
                None => {
                    self.sieve.add(&letters, length, edge);
                    ROOT
                }
            };
            key = Some((parent, head.first(rest.min(HEAD))));
        }
        let node = self.node(key.expect("a phrase has letters"));
        match phrase.chars().next_back() {
            Some('*') => &mut node.stem,
            Some(':') => &mut node.label,
            _ => &mut node.exact,
        }
    }

    fn node(&mut self, key: (u16, u64)) -> &mut Node {
        let number = u16::try_from(self.nodes.len() + 1).expect("at most 65,535 nodes");
        self.nodes.entry(key).or_insert_with(|| Node { number, ..Node::default() })
    }

    /// A function from a head, and the lengths at which words end in it, to the lengths to try.
    /// Most heads that begin no phrase have none.
    #[inline(always)]
    pub fn sifter(&self) -> impl Fn(Head, Lengths) -> Lengths {
        let sieve = &*self.sieve;
        #[inline(always)]
        move |head, word_ends| sieve.edges(head).fitting(word_ends)
    }

    /// Calls `found` with the value and the end of each phrase that begins at `word` and ends
    /// with a word, shortest first. `lengths` are from [`Self::sifter`]. Some calls have the
    /// default value, which costs less than a branch that could not be predicted.
    #[inline(always)]
    pub fn each_at<'a>(
        &'a self,
        letters: &[Letter],
        word: usize,
        lengths: Lengths,
        mut found: impl FnMut(&'a T, usize),
    ) {
        let word_ends = |at| word_ends(letters, at);
        self.walk(letters, word, lengths, word_ends, |node, end| {
            found(self.value(node.exact * u16::from(opens_word(letters[end]))), end);
            if node.stem != 0 {
                found(self.value(node.stem), end + ending(letters, end));
            }
            if node.label != 0 && letters[end] & AFTER_COLON != 0 {
                found(self.value(node.label), end);
            }
        });
    }

    /// Whether a word begins as a phrase does: with a whole head of a long one, or with
    /// [`SHORTEST_STEM`] letters of a shorter one.
    pub fn begins_like_a_phrase(&self, letters: &[Letter], word: usize) -> bool {
        let has = |length| self.nodes.contains_key(&(ROOT, Head::at(letters, word).first(length)));
        has(HEAD) || has(SHORTEST_STEM)
    }

    /// As [`Self::each_at`], but a phrase may begin and end anywhere, and a stem has no ending.
    pub fn each_prefix<'a>(
        &'a self,
        letters: &[Letter],
        start: usize,
        mut found: impl FnMut(&'a T, usize),
    ) {
        let anywhere = |_| Lengths::MAX;
        let lengths = self.sifter()(Head::at(letters, start), Lengths::MAX);
        self.walk(letters, start, lengths, anywhere, |node, end| {
            for index in [node.exact, node.stem].into_iter().filter(|index| *index != 0) {
                found(self.value(index), end);
            }
        });
    }

    /// Visits the nodes on the way of the letters. The work is bounded by the longest phrase.
    #[inline(always)]
    fn walk(
        &self,
        letters: &[Letter],
        mut at: usize,
        mut lengths: Lengths,
        word_ends: impl Fn(usize) -> Lengths,
        mut visit: impl FnMut(&Node, usize),
    ) {
        let mut parent = ROOT;
        while lengths != 0 {
            let length = lengths.trailing_zeros() as usize + 1;
            lengths &= lengths - 1;
            let Some(node) = self.nodes.get(&(parent, Head::at(letters, at).first(length))) else {
                continue;
            };
            visit(node, at + length);
            if length == HEAD {
                (parent, at) = (node.number, at + HEAD);
                lengths = node.edges.fitting(word_ends(at));
            }
        }
    }

    fn value(&self, index: u16) -> &T {
        &self.values[usize::from(index)]
    }
}

/// The lengths from `start` at which a word ends.
#[inline(always)]
pub fn word_ends(letters: &[Letter], start: usize) -> Lengths {
    Head::at(letters, start + 1).words()
}

/// How many letters are left of the word at `start`, up to [`LONGEST_ENDING`].
fn ending(letters: &[Letter], start: usize) -> usize {
    let heads = (0..LONGEST_ENDING).step_by(HEAD);
    let words =
        heads.fold(0, |words, at| words | u32::from(Head::at(letters, start + at).words()) << at);
    LONGEST_ENDING.min(words.trailing_zeros() as usize)
}

/// The edges that may follow from a head, filed by a hash of their first letters. It names a few
/// too many, and never too few.
struct Sieve {
    /// For the edges that are shorter than a head.
    short: [u16; 1 << Self::SHORT_BITS],
    /// A bit for each of the others.
    heads: [u64; (1 << Self::HEAD_BITS) / 64],
}

impl Sieve {
    const SHORT_BITS: u32 = 14;
    const HEAD_BITS: u32 = 17;
    /// How many letters are hashed for the short edges of which lengths.
    const SHELVES: [(usize, Lengths); 2] = [(3, 0b1111), (5, 0b111_0000)];

    fn add(&mut self, letters: &[Letter], length: usize, edge: Edges) {
        let head = Head::at(letters, 0);
        if length >= HEAD {
            let bit = hash(head, HEAD, Self::HEAD_BITS);
            self.heads[bit / 64] |= 1 << (bit % 64);
        } else if length >= Self::SHELVES[0].0 {
            Self::slots(head).for_each(|(slot, shelf)| self.short[slot] |= edge.0 & shelf);
        } else {
            // A phrase with too few letters is filed with all that could follow it.
            let mut longer = letters.to_vec();
            for next in 0..=END {
                longer[length] = next;
                self.add(&longer, length + 1, edge);
            }
        }
    }

    #[inline(always)]
    fn edges(&self, head: Head) -> Edges {
        let bit = hash(head, HEAD, Self::HEAD_BITS);
        let long = Edges::one(HEAD, false).0 * (self.heads[bit / 64] >> (bit % 64) & 1) as u16;
        Edges(Self::slots(head).fold(long, |edges, (slot, shelf)| edges | self.short[slot] & shelf))
    }

    #[inline(always)]
    fn slots(head: Head) -> impl Iterator<Item = (usize, u16)> {
        Self::SHELVES.into_iter().map(move |(known, lengths)| {
            (hash(head, known, Self::SHORT_BITS), u16::from_le_bytes([lengths; 2]))
        })
    }
}

#[inline(always)]
fn hash(head: Head, letters: usize, bits: u32) -> usize {
    (head.first(letters).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize
}
