//! How much of the audit log an agent can fill by acts that no limit counts.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::AgentName;

/// An allowance that is used up is whole again after this long.
const PERIOD: Duration = Duration::from_secs(3600);
/// A call that reaches its API counts under the limits, and adds this many bytes to each allowance.
const EARNED_BY_CALL: f64 = 1024.0;

/// Each has an allowance of its own, so that a flood of one kind stops no other.
#[derive(Clone, Copy)]
pub enum Uncounted {
    /// Refusals, dry runs and replays. They change nothing, so they go on without a record.
    Queries,
    /// Child tokens, messages, deposits, raw values and held calls.
    Actions,
    /// Calls that failed before they left, and were given back to their limits.
    UnsentCalls,
}

#[derive(Default)]
pub struct Allowances(Mutex<foldhash::HashMap<AgentName, [Bucket; 3]>>);

#[derive(Clone, Copy)]
struct Bucket {
    /// In bytes, as of `at`.
    used: f64,
    at: Instant,
}

impl Allowances {
    /// Takes `bytes` unless the allowance of `size` is used up. The error is the time until it has room.
    pub fn take(
        &self,
        agent: &AgentName,
        kind: Uncounted,
        bytes: usize,
        size: usize,
        now: Instant,
    ) -> Result<(), Duration> {
        let mut all = self.0.lock();
        let bucket = &mut all.entry(agent.clone()).or_insert([Bucket { used: 0.0, at: now }; 3])
            [kind as usize];
        let (size, passed) = (size as f64, now.saturating_duration_since(bucket.at));
        *bucket = Bucket {
            used: (bucket.used - size * passed.div_duration_f64(PERIOD)).max(0.0),
            at: now,
        };
        if bucket.used >= size {
            return Err(PERIOD.mul_f64((bucket.used - size) / size));
        }
        bucket.used += bytes as f64;
        Ok(())
    }

    pub fn earn(&self, agent: &AgentName) {
        for bucket in self.0.lock().get_mut(agent).into_iter().flatten() {
            bucket.used = (bucket.used - EARNED_BY_CALL).max(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_refills_with_time_and_with_calls_and_each_kind_has_its_own() {
        let (all, agent, start) = (Allowances::default(), "bot".parse().unwrap(), Instant::now());
        let taken = |kind, now| {
            (0..1000).filter(|_| all.take(&agent, kind, 256, 10_240, now).is_ok()).count()
        };
        assert_eq!([taken(Uncounted::Queries, start), taken(Uncounted::Queries, start)], [40, 0]);
        assert_eq!(taken(Uncounted::Actions, start), 40);
        all.earn(&agent);
        assert_eq!(taken(Uncounted::Queries, start), 4);
        assert_eq!(taken(Uncounted::Queries, start + PERIOD / 2), 20);
        assert_eq!(taken(Uncounted::Queries, start + PERIOD * 9), 40);
    }
}
