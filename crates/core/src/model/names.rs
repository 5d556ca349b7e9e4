//! Names that are checked once, when they are made.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

/// Why some text is not a valid name. It never repeats the text, which may be a misplaced key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

/// Lets a type that has `FromStr` and `as_str` be printed and stored as a string.
#[macro_export]
#[doc(hidden)]
macro_rules! stored_as_text {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

stored_as_text!(SecretName, OperationName, AgentName);

/// The name of a secret. It keeps its letter case, and compares without it.
#[derive(Clone, Debug)]
pub struct SecretName(Arc<str>);

impl SecretName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name in `{{…}}`, where `DOC:x` is another way to write `DOC_x`.
    pub fn from_reference(written: &str) -> Option<Self> {
        match written.split_once(':') {
            Some((kind, rest)) if kind.eq_ignore_ascii_case("DOC") => {
                format!("DOC_{rest}").parse().ok()
            }
            _ => written.parse().ok(),
        }
    }

    fn folded(&self) -> impl Iterator<Item = u8> {
        self.0.bytes().map(|byte| byte.to_ascii_uppercase())
    }
}

impl FromStr for SecretName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        made_of(text, 128, "_:.@-")
            .then(|| Self(text.into()))
            .ok_or(Invalid("a secret's name is 1 to 128 letters, digits or any of _ : . @ -"))
    }
}

impl PartialEq for SecretName {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Eq for SecretName {}

impl Ord for SecretName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded().cmp(other.folded())
    }
}

impl PartialOrd for SecretName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for SecretName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded().for_each(|byte| state.write_u8(byte));
    }
}

/// The name of an operation. Model vendors accept every such name as a tool's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationName(Arc<str>);

impl OperationName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for OperationName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl FromStr for OperationName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        (made_of(text, 64, "_-") && text.starts_with(|first: char| first.is_ascii_alphabetic()))
            .then(|| Self(text.into()))
            .ok_or(Invalid(
                "an operation's name is a letter, then up to 63 letters, digits, _ or -",
            ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentName(Arc<str>);

impl AgentName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for AgentName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        made_of(text, 64, "_.@-")
            .then(|| Self(text.into()))
            .ok_or(Invalid("an agent's name is 1 to 64 letters, digits or any of _ . @ -"))
    }
}

fn made_of(text: &str, longest: usize, punctuation: &str) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
