//! A bound on how much of the log one source's refusals can fill.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::{AgentName, SecretName};

const WINDOW: Duration = Duration::from_secs(60);

/// Each has an allowance of its own, so that a flood from one cannot hide another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Stranger,
    OperatorSocket,
    Agent(AgentName),
    Alarm(Option<AgentName>, Option<SecretName>),
}

/// Lets the first refusals of each minute be recorded, and counts the rest.
#[derive(Default)]
pub struct Throttle(Mutex<BTreeMap<Source, Window>>);

struct Window {
    opened: Instant,
    recorded: u64,
    suppressed: u64,
}

impl Source {
    fn allowance(&self) -> u64 {
        if matches!(self, Self::Agent(_)) { 1200 } else { 20 }
    }
}

impl Throttle {
    /// Counts a refusal, and says whether it gets a record of its own.
    pub fn admit(&self, source: Source, now: Instant) -> bool {
        self.admit_if(source, now, || true)
    }

    /// The same, with a further condition that is asked last.
    pub fn admit_if(&self, source: Source, now: Instant, has_room: impl FnOnce() -> bool) -> bool {
        let allowance = source.allowance();
        let mut windows = self.0.lock();
        let window =
            windows.entry(source).or_insert(Window { opened: now, recorded: 0, suppressed: 0 });
        let is_admitted = window.recorded < allowance && has_room();
        *(if is_admitted { &mut window.recorded } else { &mut window.suppressed }) += 1;
        is_admitted
    }

    /// Ends the windows that are over by `now`, or with `None` all of them. Returns how many
    /// refusals got no record in each.
    pub fn turn(&self, now: Option<Instant>) -> Vec<(Source, u64)> {
        let mut suppressed = Vec::new();
        self.0.lock().retain(|source, window| {
            let is_open = now.is_some_and(|now| now < window.opened + WINDOW);
            if !is_open && window.suppressed > 0 {
                suppressed.push((source.clone(), window.suppressed));
            }
            is_open
        });
        suppressed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_hides_no_other_source_and_ends_with_its_minute() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        assert_eq!((0..1000).filter(|_| throttle.admit(Source::Stranger, start)).count(), 20);
        assert!(throttle.admit(Source::OperatorSocket, start));
        assert_eq!(throttle.turn(Some(start + Duration::from_secs(59))), []);
        assert_eq!(throttle.turn(Some(start + WINDOW)), [(Source::Stranger, 980)]);
        assert!(throttle.admit(Source::Stranger, start + WINDOW));
    }
}
