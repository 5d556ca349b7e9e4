//! The values that were captured since the last unlock, kept only so that they can be scrubbed.
//!
//! The vault is not enough for that: a call in flight has an older revision of it, and a value
//! that later captures have displaced may well still work.

use std::collections::VecDeque;

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::filter::scrub::Scrubber;
use crate::model::Host;

const MOST_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Minted(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    values: VecDeque<(Host, Zeroizing<String>)>,
    /// Counts the changes, so that a scrubber is made anew only after one.
    edition: u64,
}

impl Minted {
    pub fn add<'a>(&self, host: &Host, values: impl Iterator<Item = &'a Zeroizing<String>>) {
        let mut recent = self.0.lock();
        let mut size: usize = recent.values.iter().map(|(_, value)| value.len()).sum();
        while size > MOST_BYTES
            && let Some((_, oldest)) = recent.values.pop_front()
        {
            size -= oldest.len();
        }
        recent.values.extend(values.map(|value| (host.clone(), value.clone())));
        recent.edition += 1;
    }

    /// `base` with the values from `host`, unless nothing has changed since `edition`.
    pub fn extend(&self, base: &Scrubber, host: &Host, edition: &mut u64) -> Option<Scrubber> {
        let recent = self.0.lock();
        let from_host =
            recent.values.iter().filter(|(from, _)| from == host).map(|(_, value)| value.as_str());
        (std::mem::replace(edition, recent.edition) != recent.edition).then(|| base.with(from_host))
    }
}
