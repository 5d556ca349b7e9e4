//! What has been spent, by account and agent, and its rows in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lineage::{Account, Lineage};
use super::window::{self, Window};
use crate::clock::{Certainty, Clock};
use crate::manifest::LimitTerms;
use crate::model::{AgentName, RunId};
use crate::store::{Kind, Sealer, Store, StoreError, Write};

/// The agent is `None` only where state format 1 kept a shared limit.
pub type Key = (Account, Option<AgentName>);

/// In a cluster each daemon has slices of its own, which no other changes.
type Owner = Option<RunId>;

/// All times are Unix milliseconds.
#[derive(Clone, Default)]
pub struct Ledger {
    pub lineage: Lineage,
    /// Whose slices it spends into.
    owner: Owner,
    /// For each slice, when it lapses under its account's own `per`, and what it holds.
    slices: foldhash::HashMap<Key, BTreeMap<(i64, Owner), u128>>,
}

/// One slice, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    #[serde(rename = "limit")]
    account: Account,
    agent: Option<AgentName>,
    pub lapses: i64,
    pub amount: u128,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Owner,
}

impl Slice {
    fn new((account, agent): Key, (lapses, owner): (i64, Owner), amount: u128) -> Self {
        Self { account, agent, lapses, amount, owner }
    }

    pub fn key(&self) -> Key {
        (self.account.clone(), self.agent.clone())
    }
}

impl Ledger {
    pub fn new(owner: Owner) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn load(store: &Store) -> Result<Self, StoreError> {
        let mut ledger = Self::default();
        ledger.set_lineage(store.all(Kind::Limits)?.pop().unwrap_or_default());
        ledger.raise_to(store.all(Kind::Spending)?.into_iter());
        Ok(ledger)
    }

    pub fn set_lineage(&mut self, lineage: Lineage) {
        self.lineage = lineage;
        self.slices.keys().for_each(|(account, _)| self.lineage.discover(account));
    }

    /// Puts these limits in force. Returns the rows to write, of which there are none unless
    /// something has changed.
    pub fn apply(
        &mut self,
        limits: &[&Arc<LimitTerms>],
        operations: &BTreeSet<&str>,
        sealer: &Sealer,
    ) -> Vec<Write> {
        let lives: foldhash::HashMap<_, _> =
            self.keys().map(|(account, _)| (account.clone(), self.extra_life(account))).collect();
        // Before the edit and not after it, for the calls that are in flight across it.
        let slices = &self.slices;
        self.lineage.prune(|account| slices.keys().any(|(spent, _)| spent == account));
        if !self.lineage.apply(limits, operations) {
            return Vec::new();
        }
        let mut writes = self.rows(sealer, |account| self.extra_life(account) > lives[account]);
        writes.push(self.lineage_row(sealer));
        writes
    }

    /// What the slice holds, to be read or changed.
    pub fn amount_of(&mut self, slice: &Slice) -> &mut u128 {
        self.lineage.discover(&slice.account);
        self.slices.entry(slice.key()).or_default().entry((slice.lapses, slice.owner)).or_default()
    }

    /// Makes each of these slices hold at least this much.
    pub fn raise_to(&mut self, slices: impl Iterator<Item = Slice>) {
        for slice in slices {
            let held = self.amount_of(&slice);
            *held = slice.amount.max(*held);
        }
    }

    pub fn slices(&self) -> impl Iterator<Item = Slice> {
        self.slices.iter().flat_map(|(key, slices)| {
            slices.iter().map(|(&place, &amount)| Slice::new(key.clone(), place, amount))
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.slices.keys()
    }

    pub fn held(&self, key: &Key, lapses: i64) -> u128 {
        self.slices
            .get(key)
            .and_then(|slices| slices.get(&(lapses, self.owner)))
            .copied()
            .unwrap_or(0)
    }

    pub fn add(&mut self, key: &Key, lapses: i64, amount: u128) {
        *self.slices.entry(key.clone()).or_default().entry((lapses, self.owner)).or_default() +=
            amount;
    }

    pub fn give_back(&mut self, key: &Key, lapses: i64, amount: u128) {
        if let Some(held) =
            self.slices.get_mut(key).and_then(|slices| slices.get_mut(&(lapses, self.owner)))
        {
            *held = held.saturating_sub(amount);
        }
    }

    /// All that a limit counts against one agent, or with `None` against all of them.
    pub fn window(
        &self,
        account: &Account,
        terms: &LimitTerms,
        agent: Option<&AgentName>,
        clock: &Clock,
    ) -> Window {
        let (mut window, now) = (Window::default(), clock.now().as_millisecond());
        let counts = self.lineage.get(account).map(|entry| &entry.counts);
        let is_counted = |(source, spender): &Key| {
            counts.is_some_and(|counts| counts.contains(source))
                && (agent.is_none() || spender.is_none() || spender.as_ref() == agent)
        };
        for ((source, _), slices) in self.slices.iter().filter(|(key, _)| is_counted(key)) {
            let per = self.per(source).unwrap_or(terms.per);
            let length = window::slice_length(per);
            // An account that is closed has spent nothing since.
            let latest = if source == account { now + length } else { now };
            for ((lapses, _), amount) in slices {
                let (start, end) = (time(lapses - per - length), lapses - per);
                let doubt = clock.doubt(start, Certainty::Likely).as_millis() as i64;
                window.add((end + doubt).min(latest) + terms.per, *amount);
            }
        }
        window
    }

    /// Forgets what no limit counts any more, and moves what lies in the future because the clock
    /// was wrong. Returns the rows to write.
    pub fn maintain(&mut self, store: &Store) -> Vec<Write> {
        let clock = store.clock();
        let (now, earliest) = (clock.now().as_millisecond(), clock.earliest().as_millisecond());
        let (mut writes, mut moved) = (Vec::new(), Vec::new());
        for key in self.slices.keys().cloned().collect::<Vec<_>>() {
            let (per, extra) = (self.per(&key.0), self.extra_life(&key.0));
            let Some(slices) = self.slices.get_mut(&key) else { continue };
            *slices = slices.split_off(&(earliest - extra + 1, None));
            let Some(per) = per else { continue };
            let length = window::slice_length(per);
            let may_move =
                |(_, owner): &(_, Owner), _: &mut _| self.owner.is_none() || *owner == self.owner;
            for (place @ (lapses, _), amount) in
                slices.extract_if((now + length + per + 1, None).., may_move)
            {
                let error = correction(clock, time(lapses - per - length), lapses - per);
                writes.push(store.delete(Kind::Spending, &id(store, &key, place)));
                moved.push((key.clone(), (lapses - error).min(now + per), amount));
            }
        }
        for (key, lapses, amount) in moved {
            self.add(&key, lapses, amount);
            writes.push(self.row(store, &key, lapses, self.held(&key, lapses)));
        }
        self.slices.retain(|_, slices| !slices.is_empty());
        writes
    }

    /// For one of its own slices.
    pub fn row(&self, sealer: &Sealer, key: &Key, lapses: i64, amount: u128) -> Write {
        self.row_of(sealer, &Slice::new(key.clone(), (lapses, self.owner), amount))
    }

    pub fn lineage_row(&self, sealer: &Sealer) -> Write {
        sealer.put(Kind::Limits, &[], Timestamp::MAX, &self.lineage)
    }

    /// The rows of the accounts that `is_wanted` picks.
    pub fn rows(&self, sealer: &Sealer, is_wanted: impl Fn(&Account) -> bool) -> Vec<Write> {
        let wanted = self.slices().filter(|slice| is_wanted(&slice.account));
        wanted.map(|slice| self.row_of(sealer, &slice)).collect()
    }

    /// For how long after it lapses a slice is still counted by a limit with a longer `per`.
    pub fn extra_life(&self, account: &Account) -> i64 {
        let longest = self.lineage.longest_window(account).unwrap_or(0);
        longest - self.per(account).unwrap_or(longest)
    }

    fn row_of(&self, sealer: &Sealer, slice: &Slice) -> Write {
        let id = id(sealer, &slice.key(), (slice.lapses, slice.owner));
        sealer.put(Kind::Spending, &id, time(slice.lapses + self.extra_life(&slice.account)), slice)
    }

    fn per(&self, account: &Account) -> Option<i64> {
        Some(self.lineage.get(account)?.terms.as_ref()?.per)
    }
}

/// By how much a slice is too late. Either end of it may lie outside the time that was wrong.
fn correction(clock: &Clock, start: Timestamp, end: i64) -> i64 {
    let by = clock.correction(start).or_else(|| clock.correction(time(end)));
    by.map_or(0, |by| by.as_millis() as i64)
}

fn id(sealer: &Sealer, key: &Key, (lapses, owner): (i64, Owner)) -> [u8; 16] {
    let owner = owner.map(|run| run.to_string()).unwrap_or_default();
    sealer.name(format!("{}{owner}", serde_json::json!([key, lapses])).as_bytes())
}

fn time(millisecond: i64) -> Timestamp {
    Timestamp::from_millisecond(millisecond.max(0)).unwrap_or(Timestamp::MAX)
}
