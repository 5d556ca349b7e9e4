//! A set of rules, by their numbers.

use std::ops::{BitAnd, BitOr};

use super::super::runs::ones;

/// Any multiple of 128 will do. Sets are combined with vector instructions, so room costs little.
const MOST_RULES: usize = 384;

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub struct Rules([u64; MOST_RULES / 64]);

impl Rules {
    /// Panics on a number that there is no room for.
    pub fn add(&mut self, rule: usize) {
        self.0[rule / 64] |= 1 << (rule % 64);
    }

    pub fn has(&self, rule: usize) -> bool {
        self.0[rule / 64] >> (rule % 64) & 1 != 0
    }

    pub fn each(&self, mut visit: impl FnMut(usize)) {
        for (index, bits) in self.0.into_iter().enumerate() {
            ones(bits).for_each(|place| visit(64 * index + place));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, bits| any | bits) == 0
    }
}

impl BitAnd for Rules {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl BitOr for Rules {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }
}
