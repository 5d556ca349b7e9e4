//! The phrases of the vocabulary, each with a value, to be looked up at the words of a sentence.

use super::letters::{Head, Letter, PADDING, SYMBOLS, spelling};

/// How many letters of a phrase the sieve knows, unless it has enough to fill a [`Head`].
const HEAD: usize = 5;
const SIEVE_BITS: u32 = 11;
/// The most letters that a stem's ending may have.
const LONGEST_ENDING: usize = 24;

pub struct Trie<T> {
    nodes: Vec<Node>,
    /// The first is no phrase's, so that 0 can stand for none.
    values: Vec<T>,
    /// Two bits for the hash of each phrase's head. It is small enough to stay in the cache.
    sieve: Box<[u64; 1 << SIEVE_BITS]>,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Node {
    /// No edge leads to the root, so 0 is none.
    edges: [u16; SYMBOLS],
    /// The value of the phrase that ends here: as it is, with any ending, and before a colon.
    exact: u16,
    stem: u16,
    label: u16,
}

impl<T: Default> Default for Trie<T> {
    fn default() -> Self {
        Self { nodes: vec![Node::default()], values: vec![T::default()], sieve: Box::new([0; _]) }
    }
}

impl<T: Default> Trie<T> {
    /// A phrase may end with `*` or `:`.
    pub fn entry(&mut self, phrase: &str) -> &mut T {
        let (mut node, mut head, mut length) = (0, [Letter(0); PADDING + 1], 0);
        for symbol in spelling(phrase) {
            let fresh = u16::try_from(self.nodes.len()).expect("at most 65,536 nodes");
            let edge = &mut self.nodes[node].edges[usize::from(symbol)];
            if *edge == 0 {
                *edge = fresh;
            }
            node = usize::from(*edge);
            self.nodes.resize_with(self.nodes.len().max(node + 1), Node::default);
            head[length.min(PADDING)] = Letter(symbol);
            length += 1;
        }
        let known = if length < PADDING { (1 << (8 * length.min(HEAD))) - 1 } else { u64::MAX };
        let (index, [first, second]) = hash(Head::at(&head, 0).symbols() & known);
        self.sieve[index] |= 1 << first | 1 << second;
        let node = &mut self.nodes[node];
        let index = match phrase.chars().next_back() {
            Some('*') if length >= HEAD => &mut node.stem,
            Some('*') => panic!("a stem has at least {HEAD} letters"),
            Some(':') => &mut node.label,
            _ => &mut node.exact,
        };
        if *index == 0 {
            *index = u16::try_from(self.values.len()).expect("at most 65,536 phrases");
            self.values.push(T::default());
        }
        &mut self.values[usize::from(*index)]
    }

    /// False for most words that begin no phrase.
    #[inline(always)]
    pub fn may_begin(&self, letters: &[Letter], word: usize) -> bool {
        const HEAD_END: u64 = 1 << (8 * HEAD);
        let head = Head::at(letters, word);
        let second = head.words() & !1 | HEAD_END;
        let third = second & (second - 1) | HEAD_END;
        // Whether a phrase has the letters before the lowest of these bits.
        let has = |ends: u64| {
            let (index, [first, second]) = hash(head.symbols() & !ends & ends.wrapping_sub(1));
            self.sieve[index] >> first & self.sieve[index] >> second
        };
        let is_spaced_out = second & 0x01_0100 == 0x01_0100;
        ((has(0) | has(HEAD_END) | has(second) | has(third)) & 1 != 0) | is_spaced_out
    }

    /// Calls `found` with the value and the end of each phrase that begins at `start` and ends
    /// with a word. The work is bounded by the longest phrase.
    #[inline(always)]
    pub fn each_at<'a>(
        &'a self,
        letters: &[Letter],
        start: usize,
        mut found: impl FnMut(&'a T, usize),
    ) {
        for (node, end) in self.path(&letters[start..]).zip(start + 1..) {
            if (node.exact != 0) & letters[end].opens_word() {
                found(self.value(node.exact), end);
            }
            if node.stem != 0 {
                let ending = letters[end..].iter().take(LONGEST_ENDING);
                found(
                    self.value(node.stem),
                    end + ending.take_while(|next| !next.opens_word()).count(),
                );
            }
            if node.label != 0 && letters[end].follows_colon() {
                found(self.value(node.label), end);
            }
        }
    }

    /// The value and length of each phrase that `letters` begin with, wherever it ends.
    pub fn prefixes(&self, letters: &[Letter]) -> impl Iterator<Item = (&T, usize)> {
        let values = self.path(letters).zip(1..);
        let values = values.flat_map(|(node, length)| [(node.exact, length), (node.stem, length)]);
        values.filter(|(value, _)| *value != 0).map(|(value, length)| (self.value(value), length))
    }

    #[inline(always)]
    fn path(&self, letters: &[Letter]) -> impl Iterator<Item = &Node> {
        letters.iter().scan(&self.nodes[0], |node, letter| {
            let next = node.edges.get(letter.symbol()).filter(|edge| **edge != 0)?;
            *node = &self.nodes[usize::from(*next)];
            Some(*node)
        })
    }

    fn value(&self, index: u16) -> &T {
        &self.values[usize::from(index)]
    }
}

/// A word of the sieve, and two of its bits.
#[inline(always)]
fn hash(symbols: u64) -> (usize, [u64; 2]) {
    let hash = symbols.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> (64 - SIEVE_BITS)) as usize, [hash >> 47 & 63, hash >> 41 & 63])
}
