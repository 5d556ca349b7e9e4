//! Limits. An amount is reserved and stored before its request leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ledger::{Key, Ledger};
use super::lineage::Account;
use super::saved::Saved;
use super::window::Window;
use crate::clock::Certainty;
use crate::manifest::{Amount, Limit, Manifest};
use crate::model::{AgentName, Code, Refusal};
use crate::request::Draft;
use crate::store::{Durability, Recovery, Store, StoreError};

/// A count over a shorter time is not worth a flush to disk. It still survives a kill.
const SHORT: Duration = Duration::from_secs(3600);

pub struct Budgets {
    store: Arc<Store>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    ledger: Ledger,
    lineage_saved: Saved,
    /// What each limit counts, by its account and, unless it is shared, the agent. These are made
    /// from the ledger when they are needed, and again once the limits or the clock have changed.
    windows: foldhash::HashMap<Key, Window>,
    clock_version: u64,
    latest: foldhash::HashMap<Key, Latest>,
}

/// The latest slice of an account and agent, and what the store has for it. For a count of calls
/// that is up to a thousandth of the limit ahead, so that most calls need no write. A crash
/// forfeits that much.
struct Latest {
    lapses: i64,
    stored: u128,
    saved: Saved,
}

/// It is given back on drop, unless it has been spent.
pub struct Reservation<'b> {
    budgets: &'b Budgets,
    parts: Vec<(Key, i64, u128)>,
    pub is_spent: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Spending {
    pub limit: Arc<str>,
    /// `None` if it is shared, or if nobody has drawn on it.
    pub agent: Option<AgentName>,
    pub is_shared: bool,
    pub counts: String,
    pub used: String,
    pub max: String,
    pub per: Duration,
}

impl Budgets {
    pub fn load(store: Arc<Store>) -> Result<Self, StoreError> {
        let inner = Inner { ledger: Ledger::load(&store)?, ..Inner::default() };
        Ok(Self { store, inner: inner.into() })
    }

    /// Comes before any call is made under `manifest`.
    pub fn apply(&self, manifest: &Manifest) {
        let Inner { ledger, lineage_saved, windows, .. } = &mut *self.inner.lock();
        let lives: foldhash::HashMap<_, _> = ledger
            .keys()
            .map(|(account, _)| (account.clone(), ledger.extra_life(account)))
            .collect();
        // Before the edit and not after it, for the calls that are in flight across it.
        ledger.prune_lineage();
        if ledger.lineage.apply(&manifest.policy.limits, &manifest.operation_names()) {
            let lasts_longer = |account: &Account| ledger.extra_life(account) > lives[account];
            let mut writes = ledger.rows(&self.store, lasts_longer);
            writes.push(ledger.lineage_row(&self.store));
            *lineage_saved = Saved::of(&self.store, writes, Durability::PowerLoss);
            windows.clear();
        }
    }

    /// Whether there is room for the call now. Nothing is reserved.
    pub fn check(&self, draft: &Draft) -> Result<(), Refusal> {
        let (charges, agent) = (super::charges::of(draft)?, &draft.caller().agent().name);
        self.check_room(&mut self.inner.lock(), &charges, agent).map(drop)
    }

    /// Reserves under all of the call's limits or under none, and returns once that is stored.
    pub(super) async fn reserve(&self, draft: &Draft<'_>) -> Result<Reservation<'_>, Refusal> {
        let mut reservation = Reservation { budgets: self, parts: Vec::new(), is_spent: false };
        let (charges, agent) = (super::charges::of(draft)?, &draft.caller().agent().name);
        let mut writes = Vec::new();
        if !charges.is_empty() {
            let inner = &mut *self.inner.lock();
            let now = self.check_room(inner, &charges, agent)?;
            for (limit, Amount(amount)) in charges {
                let (account, window) = self.window(inner, limit, Some(agent))?;
                let lapses = window.spend(amount, limit.terms.per, now);
                let key = (account, Some(agent.clone()));
                inner.ledger.add(&key, lapses, amount);
                if !inner.ledger.lineage.get(&key.0).is_some_and(|entry| entry.is_in_force) {
                    inner.windows.clear();
                }
                writes.push(self.save(inner, &key, lapses, limit));
                reservation.parts.push((key, lapses, amount));
            }
        }
        for write in writes {
            write.wait().await?;
        }
        Ok(reservation)
    }

    /// Stores what is really spent in place of what was written ahead, and forgets what has lapsed.
    pub fn tend(&self) {
        let Inner { ledger, windows, latest, .. } = &mut *self.inner.lock();
        let mut writes = Vec::new();
        for (key, Latest { lapses, stored, .. }) in latest.drain() {
            let held = ledger.held(&key, lapses);
            writes.extend((held != stored).then(|| ledger.row(&self.store, &key, lapses, held)));
        }
        let moved = ledger.maintain(&self.store);
        let now = self.store.now().as_millisecond();
        windows.retain(|_, window| moved.is_empty() && window.used(now) > 0);
        writes.extend(moved);
        if !writes.is_empty() {
            drop(self.store.commit(writes, Durability::Crash));
        }
    }

    pub fn report(&self, limits: &[Arc<Limit>]) -> Vec<Spending> {
        let (inner, now) = (&mut *self.inner.lock(), self.store.now().as_millisecond());
        let agents: BTreeSet<_> = inner.ledger.keys().filter_map(|key| key.1.clone()).collect();
        let mut report = Vec::new();
        for limit in limits {
            let mut used = |agent: Option<&AgentName>| match self.wait_after_recovery(limit, now) {
                Some(_) => limit.max.0,
                None => self.window(inner, limit, agent).map_or(0, |(_, window)| window.used(now)),
            };
            let own =
                agents.iter().filter(|agent| !limit.is_shared && limit.scope.has_agent(agent));
            let mut uses: Vec<_> = own.map(|agent| (Some(agent), used(Some(agent)))).collect();
            uses.retain(|(_, used)| *used > 0);
            if uses.is_empty() {
                uses.push((None, used(None)));
            }
            report.extend(uses.into_iter().map(|(agent, used)| Spending {
                limit: limit.scope.name.clone(),
                agent: agent.cloned(),
                is_shared: limit.is_shared,
                counts: limit.sum.as_ref().map_or("calls".into(), |sum| sum.text.clone()),
                used: Amount(used).to_string(),
                max: limit.max.to_string(),
                per: limit.per,
            }));
        }
        report
    }

    /// Returns the time at which there was room. If several limits are full, the refusal is for
    /// the one that takes longest to have room.
    fn check_room(
        &self,
        inner: &mut Inner,
        charges: &[(&Limit, Amount)],
        agent: &AgentName,
    ) -> Result<i64, Refusal> {
        // In this order, so that no window from before a jump is read with a time from after it.
        let (now, version) = (self.store.now().as_millisecond(), self.store.clock().version());
        if std::mem::replace(&mut inner.clock_version, version) != version {
            inner.windows.clear();
        }
        let mut refusals = Vec::new();
        for (limit, amount) in charges {
            let (_, window) = self.window(inner, limit, Some(agent))?;
            let shortfall = match self.wait_after_recovery(limit, now) {
                Some(wait) => Some((wait, AFTER_RECOVERY.to_owned())),
                None => (window.wait_for(amount.0, limit.max.0, limit.terms.per, now))
                    .map(|wait| (wait, why_full(limit, *amount, window.used(now)))),
            };
            refusals.extend(shortfall.map(|(wait, why)| Refusal {
                retry_after: u32::try_from((wait + 999) / 1000).ok(),
                ..Code::LimitExceeded.by(&limit.scope.name, &why)
            }));
        }
        refusals.into_iter().max_by_key(|refusal| refusal.retry_after).map_or(Ok(now), Err)
    }

    fn window<'a>(
        &self,
        Inner { ledger, windows, .. }: &'a mut Inner,
        limit: &Limit,
        agent: Option<&AgentName>,
    ) -> Result<(Account, &'a mut Window), Refusal> {
        let replaced = || Code::BrokerBusy.because("the manifest has just changed; try again");
        let account = ledger.lineage.of(limit).ok_or_else(replaced)?.account.clone();
        let agent = agent.filter(|_| !limit.is_shared);
        let window = (windows.entry((account.clone(), agent.cloned())))
            .or_insert_with(|| ledger.window(&account, &limit.terms, agent, self.store.clock()));
        Ok((account, window))
    }

    /// In how many milliseconds the spending that was lost will all have lapsed.
    fn wait_after_recovery(&self, limit: &Limit, now: i64) -> Option<i64> {
        let Recovery { at, .. } = self.store.recovery().filter(|it| it.limits_are_spent)?;
        let doubt = self.store.clock().doubt(at, Certainty::Likely).as_millis() as i64;
        Some((at.as_millisecond() + doubt).min(now) + limit.terms.per - now)
            .filter(|wait| *wait > 0)
    }

    fn save(&self, inner: &mut Inner, key: &Key, lapses: i64, limit: &Limit) -> Saved {
        let Inner { ledger, lineage_saved, latest, .. } = inner;
        let (store, held, last) = (&self.store, ledger.held(key, lapses), latest.get(key));
        if let Some(last) = last
            && last.lapses == lapses
            && last.stored >= held
            && !last.saved.has_failed()
        {
            return last.saved.clone();
        }
        let is_count = limit.sum.is_none();
        let lead = if is_count { limit.max.0 / 1000 / Amount::ONE.0 * Amount::ONE.0 } else { 0 };
        let earlier = last.map(|last| last.lapses).filter(|earlier| *earlier != lapses);
        let mut writes =
            Vec::from_iter(earlier.map(|at| ledger.row(store, key, at, ledger.held(key, at))));
        writes.push(ledger.row(store, key, lapses, held + lead));
        let repeats_lineage = lineage_saved.has_failed();
        if repeats_lineage {
            writes.extend(ledger.rows(store, |account| ledger.extra_life(account) > 0));
            writes.push(ledger.lineage_row(store));
        }
        let is_short = is_count && limit.per <= SHORT;
        let saved = Saved::of(
            store,
            writes,
            if is_short { Durability::Crash } else { Durability::PowerLoss },
        );
        if repeats_lineage {
            *lineage_saved = saved.clone();
        }
        latest.insert(key.clone(), Latest { lapses, stored: held + lead, saved: saved.clone() });
        saved
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.is_spent || self.parts.is_empty() {
            return;
        }
        let store = &self.budgets.store;
        let Inner { ledger, windows, latest, .. } = &mut *self.budgets.inner.lock();
        for (key, lapses, amount) in &self.parts {
            ledger.give_back(key, *lapses, *amount);
            if latest.get(key).is_some_and(|last| last.lapses == *lapses) {
                latest.remove(key);
            }
            let row = ledger.row(store, key, *lapses, ledger.held(key, *lapses));
            drop(store.commit(vec![row], Durability::Crash));
            // A window that cannot simply take it back is made again.
            windows.retain(|(account, agent), window| match *account == key.0 {
                true => agent.is_some() && *agent != key.1 || window.give_back(*lapses, *amount),
                false => !ledger.lineage.get(account).is_some_and(|it| it.counts.contains(&key.0)),
            });
        }
    }
}

const AFTER_RECOVERY: &str = "counts as used up, because the record of its spending was lost; the \
    operator can end that with `enigmagent vault recover --refill-limits`";

fn why_full(limit: &Limit, amount: Amount, used: u128) -> String {
    let (max, per) = (limit.max, humantime::format_duration(limit.per));
    match &limit.sum {
        None => {
            let calls = if max == Amount::ONE { "call" } else { "calls" };
            format!("allows {max} {calls} in {per}, and is used up")
        }
        Some(_) if amount > max => {
            format!("allows {max} in {per}, so waiting will not make room for this call's {amount}")
        }
        Some(_) => {
            let left = Amount(max.0.saturating_sub(used));
            format!("allows {max} in {per}; {left} is left, and this call needs {amount}")
        }
    }
}
