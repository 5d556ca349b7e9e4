//! What one budget has spent within its sliding window. No I/O, and the time is given.

use std::collections::VecDeque;

/// Spending is kept in slices, each of which lapses whole and never early.
#[derive(Default)]
pub struct Window {
    /// When each lapses, in Unix milliseconds and in order, and what it holds.
    slices: VecDeque<(i64, u128)>,
    used: u128,
}

impl Window {
    pub fn used(&mut self, now: i64) -> u128 {
        while let Some((_, amount)) = self.slices.pop_front_if(|(lapses, _)| *lapses <= now) {
            self.used -= amount;
        }
        self.used
    }

    /// `None` if `amount` fits now, and otherwise in how many milliseconds it will.
    pub fn wait_for(&mut self, amount: u128, max: u128, per: i64, now: i64) -> Option<i64> {
        let mut excess = (self.used(now) + amount).checked_sub(max).filter(|excess| *excess > 0)?;
        let freeing = self.slices.iter().find(|(_, held)| {
            excess = excess.saturating_sub(*held);
            excess == 0
        });
        Some(freeing.map_or(per, |(lapses, _)| lapses - now))
    }

    /// Returns the slice that it went into.
    pub fn spend(&mut self, amount: u128, per: i64, now: i64) -> i64 {
        let length = slice_length(per);
        let lapses = now - now.rem_euclid(length) + length + per;
        self.add(lapses, amount);
        lapses
    }

    pub fn add(&mut self, lapses: i64, amount: u128) {
        self.used += amount;
        match self.position(lapses) {
            Ok(at) => self.slices[at].1 += amount,
            Err(at) => self.slices.insert(at, (lapses, amount)),
        }
    }

    /// Returns whether it had that slice.
    pub fn give_back(&mut self, lapses: i64, amount: u128) -> bool {
        let Ok(at) = self.position(lapses) else { return false };
        let amount = amount.min(self.slices[at].1);
        self.slices[at].1 -= amount;
        self.used -= amount;
        true
    }

    fn position(&self, lapses: i64) -> Result<usize, usize> {
        self.slices.binary_search_by_key(&lapses, |(lapses, _)| *lapses)
    }
}

pub fn slice_length(per: i64) -> i64 {
    (per / 1000).max((per / 20).clamp(1, 100))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_stretch_of_time_ever_holds_more_than_the_limit_and_the_wait_is_right() {
        let mut random = fastrand::Rng::with_seed(7);
        for per in [50, 1000, 60_000, 86_400_000] {
            let (mut window, mut spent, mut now) =
                (Window::default(), Vec::<(i64, u128)>::new(), 0);
            for _ in 0..2000 {
                now += random.i64(..per / 8).rem_euclid(per / 8);
                let amount = random.u128(..=40);
                if let Some(wait) = window.wait_for(amount, 100, per, now) {
                    assert!(
                        wait <= per + per / 20
                            && window.wait_for(amount, 100, per, now + wait - 1).is_some()
                    );
                    now += wait;
                    assert_eq!(window.wait_for(amount, 100, per, now), None);
                }
                window.spend(amount, per, now);
                spent.push((now, amount));
                let recent = spent.iter().rev().take_while(|(at, _)| *at >= now - per);
                assert!(recent.map(|(_, amount)| amount).sum::<u128>() <= 100);
            }
        }
    }
}
