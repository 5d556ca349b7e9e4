//! Keyed digests, which let the log show that two values were equal without showing either.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::sys::{Key, Keyed};

/// Secrets and arguments have separate keys, so that an agent who can read the log cannot test
/// guesses at a secret by passing them as arguments.
pub struct Digests {
    secrets: Keyed,
    arguments: Keyed,
}

#[derive(Clone, Copy)]
pub struct Digest([u8; 8]);

/// An argument as the log keeps it.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Shown<'a> {
    Whole(&'a Value),
    Digested { length: usize, digest: Digest },
}

impl Shown<'_> {
    /// The bytes that a digested argument's length and digest are of.
    pub fn bytes(value: &Value) -> Cow<'_, [u8]> {
        match value {
            Value::String(text) => text.as_bytes().into(),
            other => other.to_string().into_bytes().into(),
        }
    }
}

impl Digests {
    pub fn new(audit_key: &Key) -> Self {
        Self {
            secrets: Keyed::new(audit_key, "secret fingerprint"),
            arguments: Keyed::new(audit_key, "argument digest"),
        }
    }

    pub fn fingerprint(&self, secret: &[u8]) -> Digest {
        Digest::from(self.secrets.of(&[secret]))
    }

    pub fn conceal<'a>(&self, argument: &Value) -> Shown<'a> {
        let bytes = Shown::bytes(argument);
        Shown::Digested { length: bytes.len(), digest: self.arguments.of(&[&bytes]).into() }
    }
}

impl From<[u8; 32]> for Digest {
    fn from(whole: [u8; 32]) -> Self {
        Self(std::array::from_fn(|index| whole[index]))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(const_hex::Buffer::<8>::new().format(&self.0))
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&const_hex::encode(self.0))
    }
}
