//! The values that stand whole in a task's text.

use super::links;
use crate::gate::agent_states::MOST_KNOWN;

const MOST_WORDS: usize = 6;

/// Its words and links, and then ever longer runs of words, for up to half of what a task can know.
pub fn phrases(text: &str) -> Vec<&str> {
    let words = Vec::from_iter(text.split_whitespace());
    let start = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    let runs = (1..=MOST_WORDS).flat_map(|count| words.windows(count));
    let runs = runs.map(|run| (run[0], run[run.len() - 1]));
    let runs = runs.map(|(first, last)| &text[start(first)..start(last) + last.len()]);
    let mut seen = foldhash::HashSet::default();
    let all = links::find(text).chain(runs.flat_map(spellings));
    all.filter(|it| !it.is_empty() && seen.insert(*it)).take(MOST_KNOWN / 2).collect()
}

/// As it stands, and without the marks of the sentence around it, as in `(#12)` and `Bob's,`.
fn spellings(run: &str) -> impl Iterator<Item = &str> {
    let bare = links::trimmed(run);
    let owner = ["'s", "’s"].iter().find_map(|end| bare.strip_suffix(end));
    [Some(bare), Some(run), bare.strip_prefix('#'), owner].into_iter().flatten()
}
