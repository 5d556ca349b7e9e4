//! Limits. An amount is reserved and stored before its request leaves.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::saved::Saved;
use super::window::Window;
use crate::manifest::{Amount, Limit};
use crate::model::{AgentName, Code, Refusal};
use crate::request::Draft;
use crate::store::{Durability, Kind, Store, StoreError, Write};

/// A count over a shorter time is not worth a flush to disk. It still survives a kill.
const SHORT: Duration = Duration::from_secs(3600);

pub struct Budgets {
    store: Arc<Store>,
    all: Mutex<foldhash::HashMap<Key, Budget>>,
}

/// A limit's identity, and the agent unless it is shared.
type Key = (Arc<str>, Option<AgentName>);

#[derive(Default)]
struct Budget {
    window: Window,
    /// The latest slice, and what the store has for it. For a count of calls that is up to a
    /// thousandth of the limit ahead, so that most calls need no write. A crash forfeits that much.
    ahead: Option<(i64, u128)>,
    saved: Saved,
}

/// One slice of a window.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    limit: Arc<str>,
    agent: Option<AgentName>,
    lapses: i64,
    amount: u128,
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
        let mut all = foldhash::HashMap::<Key, Budget>::default();
        for (_, Row { limit, agent, lapses, amount }) in store.all(Kind::Spending)? {
            all.entry((limit, agent)).or_default().window.add(lapses, amount);
        }
        Ok(Self { store, all: all.into() })
    }

    /// Whether there is room for the call now. Nothing is reserved.
    pub fn check(&self, draft: &Draft) -> Result<(), Refusal> {
        check(&mut self.all.lock(), &charges(draft)?, now())
    }

    /// Reserves under all of the call's limits or under none, and returns once that is stored.
    pub(super) async fn reserve(&self, draft: &Draft<'_>) -> Result<Reservation<'_>, Refusal> {
        let mut reservation = Reservation { budgets: self, parts: Vec::new(), is_spent: false };
        let (charges, mut writes) = (charges(draft)?, Vec::new());
        if !charges.is_empty() {
            let (all, now) = (&mut *self.all.lock(), now());
            check(all, &charges, now)?;
            for (limit, key, amount) in charges {
                let budget = all.entry(key.clone()).or_default();
                let slice = budget.window.spend(amount, limit.per.as_millis() as i64, now);
                writes.push(self.save(budget, &key, slice, limit));
                reservation.parts.push((key, slice, amount));
            }
        }
        for write in writes {
            write.wait().await?;
        }
        Ok(reservation)
    }

    fn save(&self, budget: &mut Budget, key: &Key, slice: i64, limit: &Limit) -> Saved {
        let held = budget.window.held_by(slice);
        let is_covered = budget.ahead.is_some_and(|(at, stored)| at == slice && stored >= held);
        if !is_covered || budget.saved.has_failed() {
            let lead = if limit.sum.is_none() {
                limit.max.0 / 1000 / Amount::ONE.0 * Amount::ONE.0
            } else {
                0
            };
            let earlier = budget.ahead.replace((slice, held + lead)).filter(|(at, _)| *at != slice);
            let exact = earlier.map(|(at, _)| self.row(key, at, budget.window.held_by(at)));
            let writes = exact.into_iter().chain([self.row(key, slice, held + lead)]).collect();
            let is_short = limit.sum.is_none() && limit.per <= SHORT;
            budget.saved = Saved::of(
                &self.store,
                writes,
                if is_short { Durability::Crash } else { Durability::PowerLoss },
            );
        }
        budget.saved.clone()
    }

    /// Stores what is really spent in place of what was written ahead, and forgets empty budgets.
    pub fn tend(&self) {
        let now = now();
        self.all.lock().retain(|key, budget| {
            let ahead =
                budget.ahead.take().map(|(at, stored)| (at, stored, budget.window.held_by(at)));
            if let Some((at, _, held)) = ahead.filter(|(_, stored, held)| stored != held) {
                drop(self.store.commit(vec![self.row(key, at, held)], Durability::Crash));
            }
            budget.window.used(now) > 0
        });
    }

    pub fn report(&self, limits: &[Arc<Limit>]) -> Vec<Spending> {
        let (all, now) = (&mut *self.all.lock(), now());
        let of_limit = |limit: &Arc<Limit>| {
            let own = all.iter_mut().filter(|((identity, agent), _)| {
                *identity == limit.identity && agent.is_none() == limit.is_shared
            });
            let mut uses: Vec<_> =
                own.map(|((_, agent), budget)| (agent.clone(), budget.window.used(now))).collect();
            uses.sort();
            uses.resize(uses.len().max(1), (None, 0));
            let spending = |(agent, used)| Spending {
                limit: limit.scope.name.clone(),
                agent,
                is_shared: limit.is_shared,
                counts: limit.sum.as_ref().map_or("calls".into(), |sum| sum.text.clone()),
                used: Amount(used).to_string(),
                max: limit.max.to_string(),
                per: limit.per,
            };
            uses.into_iter().map(spending).collect::<Vec<_>>()
        };
        limits.iter().flat_map(of_limit).collect()
    }

    fn row(&self, key: &Key, lapses: i64, amount: u128) -> Write {
        let id = self.store.name(serde_json::json!([key, lapses]).to_string().as_bytes());
        let (limit, agent) = key.clone();
        let expires = Timestamp::from_millisecond(lapses).unwrap_or(Timestamp::MAX);
        self.store.put(Kind::Spending, &id, expires, &Row { limit, agent, lapses, amount })
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.is_spent || self.parts.is_empty() {
            return;
        }
        let all = &mut *self.budgets.all.lock();
        for (key, slice, amount) in &self.parts {
            let Some(budget) = all.get_mut(key) else { continue };
            budget.window.give_back(*slice, *amount);
            budget.ahead.take_if(|(at, _)| at == slice);
            let row = self.budgets.row(key, *slice, budget.window.held_by(*slice));
            drop(self.budgets.store.commit(vec![row], Durability::Crash));
        }
    }
}

/// What the call costs, and which budget it draws on, under each of its limits.
fn charges<'a>(draft: &Draft<'a>) -> Result<Vec<(&'a Limit, Key, u128)>, Refusal> {
    let agent = &draft.caller().agent().name;
    let keyed = |(limit, amount): (&'a Limit, Amount)| {
        (limit, (limit.identity.clone(), (!limit.is_shared).then(|| agent.clone())), amount.0)
    };
    Ok(super::charges::of(draft)?.into_iter().map(keyed).collect())
}

/// If several limits are full, the refusal is for the one that takes longest to have room.
fn check(
    all: &mut foldhash::HashMap<Key, Budget>,
    charges: &[(&Limit, Key, u128)],
    now: i64,
) -> Result<(), Refusal> {
    let shortfall = |(limit, key, amount): &(&Limit, Key, u128)| {
        let window = &mut all.entry(key.clone()).or_default().window;
        let wait = window.wait_for(*amount, limit.max.0, limit.per.as_millis() as i64, now)?;
        let (max, per) = (limit.max, humantime::format_duration(limit.per));
        let left = Amount(max.0.saturating_sub(window.used(now)));
        let why = match &limit.sum {
            None => format!(
                "allows {max} call{} in {per}, and is used up",
                if max == Amount::ONE { "" } else { "s" }
            ),
            Some(_) if *amount > max.0 => format!(
                "allows {max} in {per}, so waiting will not make room for this call's {}",
                Amount(*amount)
            ),
            Some(_) => format!(
                "allows {max} in {per}; {left} is left, and this call needs {}",
                Amount(*amount)
            ),
        };
        let retry_after = u32::try_from((wait + 999) / 1000).ok();
        Some(Refusal { retry_after, ..Code::LimitExceeded.by(&limit.scope.name, &why) })
    };
    charges
        .iter()
        .filter_map(shortfall)
        .max_by_key(|refusal| refusal.retry_after)
        .map_or(Ok(()), Err)
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
