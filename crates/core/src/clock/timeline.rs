//! How readings of the system clock and of the uptime become our time. No I/O.
//!
//! All numbers are microseconds, and times count from 1970.

use serde::{Deserialize, Serialize};

pub const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Smaller steps are not worth a record.
pub const TOLERANCE: i64 = 2 * SECOND;
/// A time server has put a wrong clock right by then.
const SETTLING: i64 = 600 * SECOND;
/// No ordinary sleep or shutdown lasts longer.
pub const LONGEST_PAUSE: i64 = 30 * DAY;
const MOST_JUMPS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timeline {
    /// Never behind the system clock.
    pub now: i64,
    /// The last readings.
    pub system: i64,
    pub uptime: i64,
    /// Those that are not yet confirmed, oldest first.
    pub jumps: Vec<Jump>,
    reversals: Vec<Reversal>,
    /// Counts the changes that can alter an earlier answer of [`Self::doubt`] or [`Self::correction`].
    #[serde(skip)]
    pub version: u64,
}

/// The system clock moved on by more than the uptime did. Either the machine was off or paused,
/// or the clock is wrong.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jump {
    from: i64,
    pub size: i64,
    /// For how much uptime it has stood.
    age: i64,
}

/// A jump was taken back, so the times that were read in between were `by` too late.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Reversal {
    from: i64,
    to: i64,
    by: i64,
}

/// How sure it must be that a jump was time passing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// Enough for what can be undone, such as room under a limit.
    Likely,
    /// Enough to delete something.
    Confirmed,
}

impl Timeline {
    pub fn new(now: i64, uptime: i64) -> Self {
        Self { now, system: now, uptime, jumps: Vec::new(), reversals: Vec::new(), version: 0 }
    }

    /// Whether its numbers are small enough to compute with.
    pub fn is_possible(&self) -> bool {
        let jumps = self.jumps.iter().flat_map(|jump| [jump.from, jump.size, jump.age]);
        let reversals = self.reversals.iter().flat_map(|it| [it.from, it.to, it.by]);
        let mut all = jumps.chain(reversals).chain([self.now, self.system, self.uptime]);
        all.all(|number| (0..3_000_000 * DAY).contains(&number))
    }

    /// Takes new readings. Returns by how much the system clock has stepped, if it has.
    pub fn observe(&mut self, system: i64, uptime: i64) -> Option<i64> {
        let elapsed = Some(uptime - self.uptime).filter(|it| (0..=LONGEST_PAUSE).contains(it));
        let elapsed = elapsed.unwrap_or(0);
        let step = system - self.system - elapsed;
        (self.now, self.system, self.uptime) = (self.now + elapsed, system, uptime);
        self.age_jumps(elapsed);
        if system - self.now > TOLERANCE {
            self.add_jump(system - self.now);
        } else if step < -TOLERANCE {
            self.reverse_jumps();
        }
        self.now = self.now.max(system);
        self.reversals.retain(|reversal| reversal.to > self.now);
        (step.abs() > TOLERANCE).then_some(step)
    }

    /// How much of the time from `since` until now may not have passed.
    pub fn doubt(&self, since: i64, certainty: Certainty) -> i64 {
        let is_doubted = |jump: &&Jump| certainty == Certainty::Confirmed || !jump.is_likely();
        let later = self.jumps.iter().filter(|jump| jump.from >= since).filter(is_doubted);
        later.fold(0, |sum, jump| jump.size.saturating_add(sum))
    }

    /// By how much `time` is too late, if it was read during a jump that has been taken back.
    pub fn correction(&self, time: i64) -> i64 {
        let mut all = self.reversals.iter().filter(|_| time > self.now);
        all.find(|it| (it.from..=it.to).contains(&time)).map_or(0, |it| it.by)
    }

    /// Takes the system clock as right.
    pub fn accept(&mut self) {
        self.jumps.clear();
        self.go_back(0, self.now - self.system);
    }

    fn age_jumps(&mut self, elapsed: i64) {
        self.jumps.retain_mut(|jump| {
            let was_likely = jump.is_likely();
            jump.age += elapsed;
            let is_confirmed = jump.age >= jump.size.clamp(DAY, LONGEST_PAUSE);
            self.version += u64::from(is_confirmed || was_likely != jump.is_likely());
            !is_confirmed
        });
    }

    fn add_jump(&mut self, size: i64) {
        if self.jumps.len() >= MOST_JUMPS {
            // As one, they are doubted for longer, which is safe.
            let oldest = self.jumps.remove(0);
            self.jumps[0].size += oldest.size;
        }
        self.jumps.push(Jump { from: self.now, size, age: 0 });
        self.version += 1;
    }

    /// The system clock has stepped back. Our time follows only as far as that undoes jumps.
    fn reverse_jumps(&mut self) {
        while let Some(&Jump { from, size, age }) = self.jumps.last() {
            let by = size.min(self.now - self.system);
            // A small step, long after a night with the power off, says nothing of that night.
            let is_related = age < SETTLING || by >= size / 2;
            // Otherwise the times that were read since the jump could not be told from right ones.
            let is_separable = self.now - by < from + size;
            if by <= 0 || !is_related || !is_separable {
                return;
            }
            self.jumps.pop();
            self.jumps.extend((size - by > TOLERANCE).then_some(Jump {
                from,
                size: size - by,
                age,
            }));
            // With some room, since a time may have been rounded down.
            self.go_back(from + size - SECOND, by);
        }
    }

    fn go_back(&mut self, from: i64, by: i64) {
        // A time that was read after two jumps is too late by both.
        self.reversals.iter_mut().filter(|it| it.from - it.by >= from).for_each(|it| it.by += by);
        self.reversals.push(Reversal { from, to: self.now, by });
        self.now -= by;
        self.version += 1;
    }
}

impl Jump {
    fn is_likely(&self) -> bool {
        self.age >= SETTLING && self.size <= LONGEST_PAUSE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 20_000 * DAY;
    const HOUR: i64 = 3600 * SECOND;
    const YEAR: i64 = 365 * DAY;

    /// Lets `seconds` of uptime pass, and then steps the system clock.
    fn pass(timeline: &mut Timeline, seconds: i64, step: i64) -> Option<i64> {
        let elapsed = seconds * SECOND;
        timeline.observe(timeline.system + elapsed + step, timeline.uptime + elapsed)
    }

    #[test]
    fn a_suspended_machine_counts_its_sleep_and_reports_nothing() {
        let mut timeline = Timeline::new(START, 0);
        assert_eq!(pass(&mut timeline, 8 * 3600, 0), None);
        assert_eq!(timeline.now, START + 8 * HOUR);
        assert_eq!(timeline.doubt(START, Certainty::Confirmed), 0);
    }

    #[test]
    fn a_step_back_is_not_followed_and_neither_is_its_correction() {
        let mut timeline = Timeline::new(START, 0);
        assert_eq!(pass(&mut timeline, 1, -HOUR), Some(-HOUR));
        assert_eq!(pass(&mut timeline, 1, 0), None);
        assert_eq!(pass(&mut timeline, 1, HOUR), Some(HOUR));
        assert_eq!((timeline.now, timeline.jumps.len()), (START + 3 * SECOND, 0));
    }

    #[test]
    fn jumps_that_are_taken_back_leave_the_right_time_and_corrections() {
        let mut timeline = Timeline::new(START, 0);
        let times = [HOUR, YEAR].map(|size| {
            pass(&mut timeline, 1, size);
            timeline.now
        });
        assert_eq!(timeline.doubt(START, Certainty::Confirmed), HOUR + YEAR);
        assert_eq!(timeline.doubt(times[1], Certainty::Confirmed), 0);
        pass(&mut timeline, 1, -HOUR - YEAR);
        assert_eq!((timeline.now, timeline.jumps.len()), (START + 3 * SECOND, 0));
        let corrected = times.map(|time| time - timeline.correction(time));
        assert_eq!(corrected, [START + SECOND, START + 2 * SECOND]);
        assert_eq!(timeline.correction(START), 0);
    }

    #[test]
    fn a_jump_that_stands_becomes_likely_and_then_confirmed() {
        for (size, likely, confirmed) in [(8 * HOUR, 600, 86_400), (YEAR, 2_592_000, 2_592_000)] {
            for (certainty, seconds) in
                [(Certainty::Likely, likely), (Certainty::Confirmed, confirmed)]
            {
                let mut timeline = Timeline::new(START, 0);
                pass(&mut timeline, 0, size);
                pass(&mut timeline, seconds - 1, 0);
                assert_eq!(timeline.doubt(START, certainty), size);
                pass(&mut timeline, 1, 0);
                assert_eq!(timeline.doubt(START, certainty), 0);
            }
        }
    }

    #[test]
    fn a_small_step_back_does_not_undo_last_nights_shutdown() {
        let mut timeline = Timeline::new(START, 0);
        pass(&mut timeline, 0, 10 * HOUR);
        pass(&mut timeline, 1800, -HOUR);
        assert_eq!(timeline.now, START + 10 * HOUR + HOUR / 2);
    }
}
