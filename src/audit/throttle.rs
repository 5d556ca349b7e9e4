//! A bound on how much of the log callers without a token can fill.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(60);
const RECORDS_PER_WINDOW: u64 = 20;

/// Lets the first few refusals of each minute be recorded, and counts the rest.
#[derive(Default)]
pub struct Throttle(Mutex<Window>);

#[derive(Default)]
struct Window {
    opened: Option<Instant>,
    seen: u64,
}

impl Throttle {
    /// Counts a refusal, and says whether it gets a record of its own.
    pub fn admit(&self, now: Instant) -> bool {
        let mut window = self.0.lock();
        window.opened.get_or_insert(now);
        window.seen += 1;
        window.seen <= RECORDS_PER_WINDOW
    }

    /// Begins a new window if this one is over. Returns how many refusals got no record in it.
    pub fn turn(&self, now: Instant) -> u64 {
        let is_over = self.0.lock().opened.is_some_and(|opened| now >= opened + WINDOW);
        if is_over { self.close() } else { 0 }
    }

    /// Ends the window now.
    pub fn close(&self) -> u64 {
        std::mem::take(&mut *self.0.lock()).seen.saturating_sub(RECORDS_PER_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_the_next_minute_starts_afresh() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        assert_eq!((0..1000).filter(|_| throttle.admit(start)).count(), 20);
        assert_eq!(throttle.turn(start + Duration::from_secs(59)), 0);
        assert_eq!(throttle.turn(start + WINDOW), 980);
        assert!(throttle.admit(start + WINDOW));
    }
}
