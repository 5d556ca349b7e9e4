//! Which spending each limit counts, so that no edit of the manifest refills one. No I/O.
//!
//! A limit spends into an *account* of its own for as long as it stays as it is. Once edited it
//! gets a new account, and goes on counting the accounts of the limits that it replaces.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::manifest::{Limit, LimitTerms};
use crate::sys;

pub type Account = Arc<str>;

/// The limits in force, and those that are gone and whose spending may still count.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lineage(pub Vec<Entry>);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub account: Account,
    /// `None` if only the account's spending is known.
    pub terms: Option<Arc<LimitTerms>>,
    /// Every account that it counts, with its own.
    pub counts: BTreeSet<Account>,
    pub is_in_force: bool,
}

impl Lineage {
    pub fn get(&self, account: &Account) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.account == *account)
    }

    /// The latest entry with these terms. A call can be under a limit that has just been replaced.
    pub fn of(&self, limit: &Limit) -> Option<&Entry> {
        let same = self.0.iter().filter(|entry| entry.terms.as_ref() == Some(&limit.terms));
        same.max_by_key(|entry| entry.is_in_force)
    }

    /// Notes an account that has spending. State format 1 named it after its limit.
    pub fn discover(&mut self, account: &Account) {
        if self.get(account).is_none() {
            let terms = LimitTerms::of_identity(account).map(Arc::new);
            let (account, counts) = (account.clone(), BTreeSet::from([account.clone()]));
            self.0.push(Entry { account, terms, counts, is_in_force: false });
        }
    }

    /// Adds what a backup knows. Each limit then looks for its predecessors again.
    pub fn merge(&mut self, other: &Self) {
        let new: Vec<_> = other.0.iter().filter(|it| self.get(&it.account).is_none()).collect();
        if !new.is_empty() {
            self.0.extend(new.into_iter().cloned());
            self.0.iter_mut().for_each(|entry| entry.is_in_force = false);
        }
    }

    /// Puts these limits in force. Returns whether anything has changed.
    pub fn apply(&mut self, limits: &[&Arc<LimitTerms>], operations: &BTreeSet<&str>) -> bool {
        let (mut kept, mut edited) = (BTreeSet::new(), Vec::new());
        let mut has_changed = false;
        for &limit in limits {
            let identity = limit.identity();
            let is_own = |entry: &&mut Entry| match &entry.terms {
                Some(terms) if entry.is_in_force => *terms == *limit,
                Some(terms) => *terms == *limit && entry.account == identity,
                None => entry.account == identity,
            };
            let is_last = |account: &Account| {
                self.0.iter().filter(|entry| entry.counts.contains(account)).count() == 1
            };
            let may_resume = is_last(&identity);
            match self.0.iter_mut().find(is_own).filter(|entry| entry.is_in_force || may_resume) {
                Some(entry) => {
                    has_changed |= !entry.is_in_force;
                    (entry.terms, entry.is_in_force) = (Some(limit.clone()), true);
                    kept.insert(entry.account.clone());
                }
                None => edited.push(limit),
            }
        }
        let mut replaced = BTreeSet::new();
        for entry in self.0.iter_mut().filter(|entry| !kept.contains(&entry.account)) {
            replaced.extend(std::mem::take(&mut entry.is_in_force).then(|| entry.account.clone()));
        }
        has_changed |= !replaced.is_empty();

        let gone = self.0.iter().filter(|entry| !entry.is_in_force);
        let gone: Vec<_> = gone.map(|entry| Candidate::new(entry, operations)).collect();
        let edited: Vec<_> =
            edited.into_iter().map(|terms| (terms, covered(terms, operations))).collect();
        let closest: Vec<_> =
            edited.iter().map(|(terms, own)| closest(&gone, terms, own)).collect();
        let in_force = self.0.iter().filter(|entry| entry.is_in_force);
        let heirs = in_force.chain(closest.iter().flatten().map(|candidate| candidate.entry));
        let taken: BTreeSet<_> = heirs.flat_map(|entry| &entry.counts).collect();
        let successor = |((terms, own), first): (&(&Arc<LimitTerms>, _), &Option<&Candidate>)| {
            let account = Account::from(const_hex::encode(sys::random::<12>()));
            let mut counts = inherited(&gone, *first, &taken, terms, own);
            let givers = gone.iter().filter(|other| {
                replaced.contains(&other.entry.account)
                    && first.is_some_and(|first| other.hands_over(first, terms, own))
            });
            counts.extend(givers.flat_map(|giver| giver.entry.counts.iter().cloned()));
            counts.insert(account.clone());
            Entry { account, terms: Some((*terms).clone()), counts, is_in_force: true }
        };
        let new: Vec<_> = edited.iter().zip(&closest).map(successor).collect();
        has_changed |= !new.is_empty();
        self.0.extend(new);
        has_changed
    }

    /// For how many milliseconds an account's spending may be counted, if that is known.
    pub fn longest_window(&self, account: &Account) -> Option<i64> {
        let readers = self.0.iter().filter(|entry| entry.counts.contains(account));
        readers.filter_map(|entry| Some(entry.terms.as_ref()?.per)).max()
    }

    /// Forgets the limits that are gone, once nothing that they counted is left.
    pub fn prune(&mut self, has_spending: impl Fn(&Account) -> bool) {
        for entry in &mut self.0 {
            entry.counts.retain(|account| *account == entry.account || has_spending(account));
        }
        self.0.retain(|entry| entry.is_in_force || entry.counts.iter().any(&has_spending));
    }
}

/// A limit that is gone, and those of today's operations that it would cover.
struct Candidate<'a> {
    entry: &'a Entry,
    operations: BTreeSet<&'a str>,
}

impl<'a> Candidate<'a> {
    fn new(entry: &'a Entry, all: &BTreeSet<&'a str>) -> Self {
        let operations = entry.terms.as_ref().map(|terms| covered(terms, all)).unwrap_or_default();
        Self { entry, operations }
    }

    /// If it covers no operation, its operations may have been renamed.
    fn resembles(&self, new: &LimitTerms, operations: &BTreeSet<&str>) -> bool {
        let Some(old) = &self.entry.terms else { return true };
        let overlaps = self.operations.is_empty() || !self.operations.is_disjoint(operations);
        old.name.is_some() && old.name == new.name
            || old.sum.is_some() == new.sum.is_some() && overlaps
    }

    fn likeness(&self, new: &LimitTerms, operations: &BTreeSet<&str>) -> impl Ord + use<> {
        self.entry.terms.as_ref().map(|old| {
            let overlaps = !self.operations.is_disjoint(operations);
            let same =
                [old.sum == new.sum, self.operations == *operations, old.agents == new.agents];
            let ratio = old.per.max(new.per).saturating_mul(16) / old.per.min(new.per).max(1);
            let [before, after] = [&old.sum, &new.sum].map(|sum| sum.as_deref().unwrap_or(""));
            let respelling = strsim::levenshtein(before, after);
            (overlaps, same, Reverse(ratio), old.name == new.name, Reverse(respelling))
        })
    }

    /// Whether it counted calls that `new` covers, and that `first` did not. That is so when an
    /// operation or an agent moves from one limit to another.
    fn hands_over(&self, first: &Self, new: &LimitTerms, operations: &BTreeSet<&str>) -> bool {
        let (Some(own), Some(theirs)) = (&self.entry.terms, &first.entry.terms) else {
            return false;
        };
        let covers = |terms: &LimitTerms, agent: &str| {
            let mut globs = terms.agents.iter();
            terms.agents.is_empty() || globs.any(|glob| WildMatch::new(glob).matches(agent))
        };
        let agents = own.agents.iter().chain(&new.agents).map(String::as_str).chain(["*"]);
        let is_moved = |agent| {
            let mut common = self.operations.intersection(operations);
            common.any(|it| !(first.operations.contains(it) && covers(theirs, agent)))
        };
        own.sum.is_some() == new.sum.is_some()
            && agents.filter(|agent| covers(own, agent) && covers(new, agent)).any(is_moved)
    }

    fn follows(&self, other: &Self) -> bool {
        self.entry.counts.contains(&other.entry.account)
    }

    /// Whether it counted every call that `other` did under these operations. Two with the same
    /// terms were never in force together.
    fn includes(&self, other: &Self, operations: &BTreeSet<&str>) -> bool {
        let (Some(own), Some(theirs)) = (&self.entry.terms, &other.entry.terms) else {
            return false;
        };
        (own.agents.is_empty() || own.agents == theirs.agents)
            && own != theirs
            && (self.operations.is_empty() || !other.operations.is_empty())
            && other.operations.intersection(operations).all(|it| self.operations.contains(it))
    }
}

/// Limits that were in force together counted the same calls. So an edited limit starts from the
/// one that is most like it.
fn closest<'a>(
    gone: &'a [Candidate<'a>],
    new: &LimitTerms,
    operations: &BTreeSet<&str>,
) -> Option<&'a Candidate<'a>> {
    let similar = gone.iter().filter(|candidate| candidate.resembles(new, operations));
    similar.max_by_key(|candidate| candidate.likeness(new, operations))
}

/// The accounts of `first`, of each limit that was merged with it, and of all that followed those.
/// What is `taken` has a successor already.
fn inherited(
    gone: &[Candidate],
    first: Option<&Candidate>,
    taken: &BTreeSet<&Account>,
    new: &LimitTerms,
    operations: &BTreeSet<&str>,
) -> BTreeSet<Account> {
    let is_free = |other: &&Candidate| {
        other.resembles(new, operations) && !taken.contains(&other.entry.account)
    };
    let picked = without_repeats(first.into_iter().chain(gone.iter().filter(is_free)), operations);
    let is_last = |one: &&Candidate| gone.iter().filter(|other| other.follows(one)).count() == 1;
    let successors = gone.iter().filter(|later| picked.iter().any(|it| later.follows(it)));
    let mut last: Vec<_> = successors.filter(is_last).collect();
    last.sort_by_key(|candidate| Reverse(candidate.likeness(new, operations)));
    let counted = without_repeats(last.into_iter(), operations).into_iter().chain(first);
    counted.flat_map(|candidate| candidate.entry.counts.iter().cloned()).collect()
}

/// Leaves out each one whose calls an earlier one has counted.
fn without_repeats<'a, 'b>(
    candidates: impl Iterator<Item = &'a Candidate<'b>>,
    operations: &BTreeSet<&str>,
) -> Vec<&'a Candidate<'b>> {
    let mut kept: Vec<&Candidate> = Vec::new();
    for candidate in candidates {
        if !kept.iter().any(|earlier| earlier.includes(candidate, operations)) {
            kept.push(candidate);
        }
    }
    kept
}

fn covered<'a>(terms: &LimitTerms, all: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let globs: Vec<_> = terms.operations.iter().map(|glob| WildMatch::new(glob)).collect();
    all.iter().copied().filter(|name| globs.iter().any(|glob| glob.matches(name))).collect()
}
