//! The values that were captured or issued since the last unlock, kept only so that they can be scrubbed.
//!
//! The vault is not enough for that: a call in flight has an older revision of it, and a value
//! that later captures have displaced may well still work.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::Secret;
use super::filter::scrub::Scrubber;
use crate::model::Host;

const MOST_BYTES: usize = 128 << 10;
/// Besides those that are still in use.
const MOST_ISSUED_PER_HOST: usize = 8;

#[derive(Default)]
pub struct Minted(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    values: VecDeque<(Host, Zeroizing<String>)>,
    /// Apart from the captures, of which an agent can cause any number.
    issued: foldhash::HashMap<Host, Vec<Kept>>,
    /// Counts the changes, so that a scrubber is made anew only after one.
    edition: u64,
}

/// A copy of a value, and a way to tell whether the original is still in use.
type Kept = (Weak<Secret>, Zeroizing<String>);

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

    /// Each stays for as long as anything else holds it, and for a while after.
    pub fn keep<'a>(&self, host: &Host, values: impl IntoIterator<Item = &'a Arc<Secret>>) {
        let Recent { issued, edition, .. } = &mut *self.0.lock();
        let kept = issued.entry(host.clone()).or_default();
        for value in values {
            if kept.iter().any(|(known, _)| known.as_ptr() == Arc::as_ptr(value)) {
                continue;
            }
            kept.retain(|(known, text)| known.strong_count() > 0 || **text != value.expose());
            let is_unused = |(known, _): &Kept| known.strong_count() == 0;
            let unused = kept.iter().filter(|entry| is_unused(entry)).count();
            let surplus = unused.saturating_sub(MOST_ISSUED_PER_HOST);
            kept.extract_if(.., |entry| is_unused(entry)).take(surplus).for_each(drop);
            kept.push((Arc::downgrade(value), value.expose().to_owned().into()));
            *edition += 1;
        }
    }

    /// `base` with the values from `host`, unless nothing has changed since `edition`.
    pub fn extend(&self, base: &Scrubber, host: &Host, edition: &mut u64) -> Option<Scrubber> {
        let recent = self.0.lock();
        let from_host =
            recent.values.iter().filter(|(from, _)| from == host).map(|(_, value)| value.as_str());
        let issued =
            || recent.issued.get(host).into_iter().flatten().map(|(_, text)| text.as_str());
        (std::mem::replace(edition, recent.edition) != recent.edition)
            .then(|| base.with(from_host.chain(issued())))
    }
}
