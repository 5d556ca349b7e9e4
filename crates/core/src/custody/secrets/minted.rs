//! The values that were captured or issued since the last unlock, kept only so that they can be found.
//!
//! The vault is not enough for that: a call in flight has an older revision of it, and a value
//! that later captures have displaced may well still work.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::catalog::Values;
use crate::custody::Secret;
use crate::custody::filter::scrub::Needles;
use crate::model::{Host, SecretName};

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
    /// The same for all hosts together. It is made anew after a change.
    all_issued: Option<Arc<Values>>,
    /// Counts the changes, so that a scrubber is made anew only after one.
    edition: u64,
}

struct Kept {
    /// Tells whether the value is still in use.
    original: Weak<Secret>,
    copy: Arc<Secret>,
    name: Option<SecretName>,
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

    /// Each stays for as long as anything else holds it, and for a while after.
    pub fn keep<'a>(
        &self,
        host: &Host,
        name: Option<&SecretName>,
        values: impl IntoIterator<Item = &'a Arc<Secret>>,
    ) {
        let Recent { issued, all_issued, edition, .. } = &mut *self.0.lock();
        let kept = issued.entry(host.clone()).or_default();
        for value in values {
            if kept.iter().any(|known| known.original.as_ptr() == Arc::as_ptr(value)) {
                continue;
            }
            let is_unused = |known: &Kept| known.original.strong_count() == 0;
            kept.retain(|known| !is_unused(known) || known.copy.expose() != value.expose());
            let unused = kept.iter().filter(|known| is_unused(known)).count();
            let surplus = unused.saturating_sub(MOST_ISSUED_PER_HOST);
            kept.extract_if(.., |known| is_unused(known)).take(surplus).for_each(drop);
            let copy = Arc::new(Secret::new(value.expose()));
            kept.push(Kept { original: Arc::downgrade(value), copy, name: name.cloned() });
            (*all_issued, *edition) = (None, *edition + 1);
        }
    }

    pub fn edition(&self) -> u64 {
        self.0.lock().edition
    }

    /// What has been issued for any host.
    pub fn issued(&self) -> Arc<Values> {
        let Recent { issued, all_issued, .. } = &mut *self.0.lock();
        let all = issued.values().flatten().map(|known| (known.name.clone(), known.copy.clone()));
        all_issued.get_or_insert_with(|| Values::new(all.collect()).into()).clone()
    }

    /// The values from `host`, unless nothing has changed since `edition`.
    pub fn of_host(&self, host: &Host, edition: &mut u64) -> Option<Needles> {
        let recent = self.0.lock();
        let captured =
            recent.values.iter().filter(|(from, _)| from == host).map(|(_, value)| value.as_str());
        let issued =
            || recent.issued.get(host).into_iter().flatten().map(|known| known.copy.expose());
        (std::mem::replace(edition, recent.edition) != recent.edition)
            .then(|| Needles::of_sent(captured.chain(issued())))
    }
}
