//! The phrases of the vocabulary, each with a value, to be looked up at the words of a sentence.

use super::letters::{Letter, PADDING, SYMBOL_BITS, SYMBOLS, spelling};

/// How many letters of a phrase the sieve knows.
const HEAD: usize = 5;
const SIEVE_BITS: u32 = 17;
/// The most letters that a stem's ending may have.
const LONGEST_ENDING: usize = 24;

pub struct Trie<T> {
    nodes: Vec<Node>,
    /// The first is no phrase's, so that 0 can stand for none.
    values: Vec<T>,
    /// One bit for the hash of each phrase's head. It is small enough to stay in the cache.
    sieve: Box<[u64; 1 << (SIEVE_BITS - 6)]>,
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
        let (mut node, mut head, mut length) = (0, [Letter(0); PADDING], 0);
        for symbol in spelling(phrase) {
            let fresh = u16::try_from(self.nodes.len()).expect("at most 65,536 nodes");
            let edge = &mut self.nodes[node].edges[usize::from(symbol)];
            if *edge == 0 {
                *edge = fresh;
            }
            node = usize::from(*edge);
            self.nodes.resize_with(self.nodes.len().max(node + 1), Node::default);
            head[length.min(HEAD)] = Letter(symbol);
            length += 1;
        }
        let bit = hash(&head, length);
        self.sieve[bit / 64] |= 1 << (bit % 64);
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

    /// False for most words that begin no phrase. `word` has the start of this word and of the next two.
    #[inline(always)]
    pub fn may_begin(&self, letters: &[Letter], word: &[u16]) -> bool {
        let Some(head) = letters[usize::from(word[0])..].first_chunk() else { return false };
        let has = |length| {
            let bit = hash(head, length);
            self.sieve[bit / 64] >> (bit % 64) & 1 != 0
        };
        let (one, two) = (usize::from(word[1] - word[0]), usize::from(word[2] - word[0]));
        let is_spaced_out = two == 2;
        has(HEAD) | has(one) | has(two) | is_spaced_out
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

    /// The value and length of the longest phrase that `letters` begin with, wherever it ends.
    pub fn longest(&self, letters: &[Letter]) -> Option<(&T, usize)> {
        let values =
            self.path(letters).map(|node| if node.exact == 0 { node.stem } else { node.exact });
        let (value, length) = values.zip(1..).filter(|(value, _)| *value != 0).last()?;
        Some((self.value(value), length))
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

/// Of the first `length` symbols, or the first [`HEAD`].
#[inline(always)]
fn hash(head: &[Letter; PADDING], length: usize) -> usize {
    let symbols =
        u64::from_le_bytes(head.map(|letter| letter.0)) | u64::from_le_bytes([!SYMBOL_BITS; _]);
    let kept = symbols & ((1 << (8 * length.min(HEAD))) - 1);
    (kept.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SIEVE_BITS)) as usize
}
