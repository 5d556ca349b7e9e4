//! Keyed digests.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::{Key, Pinned};

/// HMAC-SHA-256 under a key that is derived from another for one purpose.
pub struct Keyed(Pinned<Hmac<Sha256>>);

impl Keyed {
    pub fn new(key: &Key, purpose: &str) -> Self {
        let mac = Hmac::new_from_slice(key.derive(purpose).bytes());
        Self(Pinned::new(Box::new(mac.expect("HMAC takes a key of any length"))))
    }

    pub fn of(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = Hmac::clone(&self.0);
        parts.iter().for_each(|part| mac.update(part));
        mac.finalize().into_bytes().into()
    }
}
