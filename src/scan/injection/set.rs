//! A set of rules, by their numbers.

use std::ops::{BitAnd, BitOr};

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub struct Rules([u64; 4]);

impl Rules {
    /// Panics on a number that there is no room for.
    pub fn add(&mut self, rule: usize) {
        self.0[rule / 64] |= 1 << (rule % 64);
    }

    pub fn has(&self, rule: usize) -> bool {
        self.0[rule / 64] >> (rule % 64) & 1 != 0
    }

    pub fn members(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let (index, bits) = self.0.iter_mut().enumerate().find(|(_, bits)| **bits != 0)?;
            let rule = 64 * index + bits.trailing_zeros() as usize;
            *bits &= *bits - 1;
            Some(rule)
        })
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
