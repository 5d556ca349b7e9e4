//! Roughly the bytes that a manifest may still grow by. A few references that each name the next
//! twice would otherwise fill any memory.

use serde_json::Value;

use super::{Converted, Inexpressible};

/// A model has to read a parameter's schema.
const FOR_ONE_PARAMETER: usize = 96 << 10;
const IN_ALL: usize = 32 << 20;
/// Work that leaves nothing in the manifest counts for this much less.
const DISCOUNT: usize = 32;

pub struct Room {
    in_all: usize,
    operations_left: usize,
    /// What the current try at a parameter has used, and may use.
    used: usize,
    allowed: usize,
}

impl Room {
    pub fn new(operations: usize) -> Self {
        Self { in_all: IN_ALL, operations_left: operations, used: 0, allowed: usize::MAX }
    }

    /// The last try may take more than its share.
    pub fn begin_try(&mut self, is_last: bool) {
        let share = 2 * self.in_all / self.operations_left.max(1);
        self.allowed = if is_last { FOR_ONE_PARAMETER } else { share.min(FOR_ONE_PARAMETER) };
        self.used = 0;
    }

    pub fn end_try(&mut self, is_kept: bool) {
        if !is_kept {
            self.in_all += self.used - self.used / DISCOUNT;
        }
        (self.used, self.allowed) = (0, usize::MAX);
    }

    pub fn end_operation(&mut self) {
        self.operations_left = self.operations_left.saturating_sub(1);
    }

    pub fn spend(&mut self, bytes: usize) -> Converted<()> {
        let cost = bytes + 8;
        if cost > self.in_all.min(self.allowed - self.used) {
            return Err(Inexpressible::TooLarge);
        }
        (self.in_all, self.used) = (self.in_all - cost, self.used + cost);
        Ok(())
    }

    pub fn work(&mut self, bytes: usize) -> Converted<()> {
        self.in_all = self.in_all.checked_sub(bytes / DISCOUNT).ok_or(Inexpressible::TooLarge)?;
        Ok(())
    }
}

/// About the length of its text.
pub fn size(value: &Value) -> usize {
    4 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(entries) => entries.iter().map(|(key, it)| key.len() + size(it)).sum(),
        _ => 0,
    }
}
