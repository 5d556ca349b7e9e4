//! A secret's value.

use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroize;

use crate::audit::{Digest, Digests};
use crate::model::{Invalid, Reference};
use crate::sys::Pinned;

/// It has no `Debug`, `Display`, `Serialize` or `Clone`, only `custody::secrets` can read it, and it is
/// wiped on drop.
pub struct Secret {
    value: Pinned<str>,
    fingerprint: OnceLock<Digest>,
}

/// A value on its way from the operator into the vault. It can cross the operator's socket, and
/// become a [`Secret`]; it cannot be made from one.
#[derive(Serialize, Deserialize)]
pub struct Entered(zeroize::Zeroizing<String>);

impl Secret {
    pub const LONGEST: usize = 64 << 10;

    pub(super) fn new(text: &str) -> Self {
        Self { value: Pinned::new(text.into()), fingerprint: OnceLock::new() }
    }

    pub(super) fn empty() -> Self {
        Self::new("")
    }

    /// What the vault holds in place of the value.
    pub fn standing_for(reference: &Reference) -> Self {
        Self::new(&reference.to_string())
    }

    pub(super) fn expose(&self) -> &str {
        &self.value
    }

    pub fn len(&self) -> usize {
        self.value.len()
    }

    pub fn is_empty(&self) -> bool {
        self.value.is_empty()
    }

    pub fn fingerprint(&self, digests: &Digests) -> Digest {
        *self.fingerprint.get_or_init(|| digests.fingerprint(self.value.as_bytes()))
    }

    /// For the vault's plaintext, just before it is sealed.
    pub(super) fn store<S: Serializer>(secret: &Self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(secret.expose())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Entered::deserialize(deserializer).map(|entered| Self::new(&entered.0))
    }
}

impl Drop for Secret {
    fn drop(&mut self) {
        self.value.zeroize();
    }
}

impl From<zeroize::Zeroizing<String>> for Entered {
    fn from(text: zeroize::Zeroizing<String>) -> Self {
        Self(text)
    }
}

impl TryFrom<&Entered> for Secret {
    type Error = Invalid;

    fn try_from(entered: &Entered) -> Result<Self, Invalid> {
        (entered.0.len() <= Self::LONGEST)
            .then(|| Self::new(&entered.0))
            .ok_or(Invalid("the value is larger than the limit of 64 KiB"))
    }
}
