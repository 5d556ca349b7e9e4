//! Limits. An amount is reserved and stored before its request leaves. For a model that is the most
//! that the call can cost, and the rest is given back once its answer has said what it used.

mod definitions;
mod report;
mod reservation;
mod shared;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use definitions::Agreement;
pub use report::Spending;
use reservation::Part;
pub use reservation::Reservation;

use super::bill::Bill;
use super::charges;
use super::ledger::{Key, Ledger};
use super::lineage::Account;
use super::saved::Saved;
use super::window::Window;
use crate::clock::Certainty;
use crate::manifest::{Amount, Limit, Manifest, Unit};
use crate::model::{AgentName, Code, OperationName, Refusal, length_of_time};
use crate::request::Draft;
use crate::store::{Durability, Recovery, Store};

/// A count over a shorter time is not worth a flush to disk. It still survives a kill.
const SHORT: Duration = Duration::from_secs(3600);

pub struct Budgets {
    store: Arc<Store>,
    inner: Mutex<Inner>,
    settled: Notify,
    agreement: Mutex<Agreement>,
    /// The operations whose limits the other hosts of a cluster define differently.
    disputed: ArcSwap<foldhash::HashSet<OperationName>>,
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
    /// What calls to models have reserved and not yet settled, by the same keys as `windows`.
    unsettled: foldhash::HashMap<Key, u128>,
    /// The same for each other daemon of a cluster.
    unsettled_elsewhere: foldhash::HashMap<Vec<u8>, Vec<(Key, u128)>>,
}

/// The latest slice of an account and agent, and what the store has for it. For a count of calls
/// that is up to a thousandth of the limit ahead, so that most calls need no write. A crash
/// forfeits that much.
struct Latest {
    lapses: i64,
    stored: u128,
    saved: Saved,
}

impl Budgets {
    pub fn new(store: Arc<Store>) -> Self {
        let inner = Inner { ledger: Ledger::new(store.run()), ..Inner::default() }.into();
        let (settled, agreement, disputed) = Default::default();
        Self { store, inner, settled, agreement, disputed }
    }

    /// Comes before any call is made under `manifest`. In a cluster, [`Self::agree`] must follow.
    pub fn apply(&self, manifest: &Manifest) {
        if self.store.cluster().is_some() {
            return self.propose(manifest);
        }
        let Inner { ledger, lineage_saved, windows, .. } = &mut *self.inner.lock();
        let limits = Vec::from_iter(manifest.policy.limits.iter().map(|limit| &limit.terms));
        let writes = ledger.apply(&limits, &manifest.operation_names(), &self.store);
        if !writes.is_empty() {
            *lineage_saved = Saved::of(&self.store, writes, Durability::PowerLoss);
            windows.clear();
        }
    }

    /// Whether there is room for the call, now or once other calls have settled. Nothing is reserved.
    pub fn check(&self, draft: &Draft) -> Result<(), Refusal> {
        self.check_agreed(draft)?;
        let (mut charges, on_usage) = (charges::of(draft)?, charges::on_usage(draft));
        let (mut bill, agent) = (Bill::of(draft, &on_usage)?, &draft.caller().agent().name);
        let metered = bill.as_deref_mut().map(|bill| (bill, &on_usage[..]));
        self.find_room(&mut self.inner.lock(), &mut charges, metered, agent).map(drop)
    }

    /// Reserves under all of the call's limits or under none, and returns once that is stored. A
    /// call to a model may wait for others, and is held to the output that there is room for.
    pub(super) async fn reserve(&self, draft: &mut Draft<'_>) -> Result<Reservation<'_>, Refusal> {
        self.check_agreed(draft)?;
        let (charges, on_usage) = (charges::of(draft)?, charges::on_usage(draft));
        let (bill, agent) = (Bill::of(draft, &on_usage)?, &draft.caller().agent().name);
        let mut reservation =
            Reservation { budgets: self, parts: Vec::new(), bill, is_spent: false };
        if charges.is_empty() && (on_usage.is_empty() || reservation.bill.is_none()) {
            return Ok(reservation);
        }
        let due = Instant::now() + draft.operation().timeout;
        let writes = loop {
            let settled = self.settled.notified();
            let turn =
                OptionFuture::from(self.store.cluster().map(|it| it.turn())).await.transpose()?;
            self.check_agreed(draft)?;
            if let Some(writes) = self.take(charges.clone(), &on_usage, agent, &mut reservation)? {
                break writes;
            }
            drop(turn);
            let late = "other calls have reserved what is left of a limit; try again";
            Box::pin(timeout_at(due, settled)).await.map_err(|_| Code::BrokerBusy.because(late))?;
        };
        if let Some(bill) = reservation.bill.as_ref().filter(|_| !on_usage.is_empty()) {
            draft.bound_output(bill.max_output);
        }
        for write in writes {
            write.wait().await?;
        }
        Ok(reservation)
    }

    /// `None` if the call must wait for others to settle.
    fn take<'l>(
        &self,
        mut charges: Vec<(&'l Limit, Amount)>,
        on_usage: &[(&'l Limit, Unit)],
        agent: &AgentName,
        Reservation { parts, bill, .. }: &mut Reservation,
    ) -> Result<Option<Vec<Saved>>, Refusal> {
        let (inner, metered) =
            (&mut *self.inner.lock(), bill.as_deref_mut().map(|it| (it, on_usage)));
        let Some(now) = self.find_room(inner, &mut charges, metered, agent)? else {
            return Ok(None);
        };
        let mut writes = Vec::new();
        for (limit, Amount(reserved)) in charges {
            let (account, window) = self.window(inner, limit, Some(agent))?;
            let lapses = window.spend(reserved, limit.terms.per, now);
            let usage = limit.usage.map(|unit| (unit, window_key(&account, limit, agent)));
            let key = (account, Some(agent.clone()));
            inner.ledger.add(&key, lapses, reserved);
            if let Some((_, key)) = &usage {
                *inner.unsettled.entry(key.clone()).or_default() += reserved;
            }
            if !inner.ledger.lineage.get(&key.0).is_some_and(|entry| entry.is_in_force) {
                inner.windows.clear();
            }
            writes.push(self.save(inner, &key, lapses, limit));
            parts.push(Part { key, lapses, reserved, cost: reserved, usage });
        }
        if !on_usage.is_empty() {
            self.share_unsettled(&inner.unsettled);
        }
        Ok(Some(writes))
    }

    /// Adds a model's charges to the others. Returns the time at which there was room for all, or
    /// `None` if only what others have reserved is in the way. That never shortens an answer.
    fn find_room<'l>(
        &self,
        inner: &mut Inner,
        charges: &mut Vec<(&'l Limit, Amount)>,
        metered: Option<(&mut Bill, &[(&'l Limit, Unit)])>,
        agent: &AgentName,
    ) -> Result<Option<i64>, Refusal> {
        let now = self.check_room(inner, charges, agent)?;
        let Some((bill, limits)) = metered else { return Ok(Some(now)) };
        let mut rooms = Vec::new();
        for (limit, unit) in limits {
            let (account, window) = self.window(inner, limit, Some(agent))?;
            let used = window.used(now);
            let spent =
                used.saturating_sub(inner.all_unsettled(&window_key(&account, limit, agent)));
            rooms.push((*unit, Amount(limit.max.0.saturating_sub(spent))));
        }
        bill.fit(&rooms);
        charges.extend(limits.iter().map(|(limit, unit)| (*limit, bill.reserve(*unit))));
        let will_fit = rooms.iter().all(|(unit, room)| bill.reserve(*unit) <= *room)
            && limits.iter().all(|(limit, _)| self.wait_after_recovery(limit, now).is_none());
        match self.check_room(inner, charges, agent) {
            Err(_) if will_fit => Ok(None),
            found => found.map(Some),
        }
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
        // Other hosts would count what is written ahead as spent.
        let leads = is_count && store.cluster().is_none();
        let lead = if leads { limit.max.0 / 1000 / Amount::ONE.0 * Amount::ONE.0 } else { 0 };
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

impl Inner {
    fn all_unsettled(&self, key: &Key) -> u128 {
        let others = self.unsettled_elsewhere.values().flatten().filter(|(own, _)| own == key);
        others.map(|(_, amount)| amount).chain(self.unsettled.get(key)).sum()
    }

    /// Follows a change to a slice of the ledger. A window that cannot simply do so is made again.
    fn adjust_windows(&mut self, key: &Key, lapses: i64, before: u128, after: u128) {
        let Self { ledger, windows, .. } = self;
        windows.retain(|(account, agent), window| match *account == key.0 {
            true if agent.is_some() && *agent != key.1 => true,
            true if after <= before => window.give_back(lapses, before - after),
            true => {
                window.add(lapses, after - before);
                true
            }
            false => !ledger.lineage.get(account).is_some_and(|it| it.counts.contains(&key.0)),
        });
    }
}

/// Whether the call's limits would have room for it if nothing had been spent.
pub fn check_unspent(draft: &Draft) -> Result<(), Refusal> {
    let (mut charges, on_usage) = (charges::of(draft)?, charges::on_usage(draft));
    if let Some(mut bill) = Bill::of(draft, &on_usage)? {
        bill.fit(&Vec::from_iter(on_usage.iter().map(|(limit, unit)| (*unit, limit.max))));
        charges.extend(on_usage.iter().map(|(limit, unit)| (*limit, bill.reserve(*unit))));
    }
    charges.into_iter().find(|(limit, amount)| *amount > limit.max).map_or(
        Ok(()),
        |(limit, amount)| {
            Err(Code::LimitExceeded.by(&limit.scope.name, &why_full(limit, amount, 0)))
        },
    )
}

fn window_key(account: &Account, limit: &Limit, agent: &AgentName) -> Key {
    (account.clone(), (!limit.is_shared).then(|| agent.clone()))
}

const AFTER_RECOVERY: &str = "counts as used up, because the record of its spending was lost; the \
    operator can end that with `enigmagent vault recover --refill-limits`";

fn why_full(limit: &Limit, amount: Amount, used: u128) -> String {
    let (max, per) = (limit.max, length_of_time(limit.per));
    match &limit.sum {
        None => {
            let calls = if max == Amount::ONE { "call" } else { "calls" };
            format!("allows {max} {calls} in {per}, and is used up")
        }
        Some(_) if limit.usage == Some(Unit::Dollars) => {
            let [max, left, amount] = [max.0, max.0.saturating_sub(used), amount.0]
                .map(|billionths| billionths as f64 / Amount::ONE.0 as f64);
            let lack = match amount > max {
                true => "waiting will not make room, since".to_owned(),
                false => format!("${left:.4} is left, and"),
            };
            format!("allows ${max} in {per}; {lack} this call may cost ${amount:.4}")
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
