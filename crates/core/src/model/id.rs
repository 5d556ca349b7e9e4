//! Identifiers that are written in hex. None is a secret, and none grants anything.

use serde::{Deserialize, Serialize};

use super::Invalid;

/// The start of a token's digest.
pub type ChildId = Id<12>;
pub type ApprovalId = Id<6>;
pub type MessageId = Id<16>;
/// One installation in a cluster.
pub type HostId = Id<6>;
/// One host's daemon, from an unlock to the next lock or stop.
pub type RunId = Id<8>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id<const N: usize>(#[serde(with = "const_hex::serde::no_prefix")] pub [u8; N]);

impl<const N: usize> std::str::FromStr for Id<N> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const_hex::decode_to_array(text.trim())
            .map(Self)
            .map_err(|_| Invalid("this is not a whole id"))
    }
}

impl<const N: usize> std::fmt::Display for Id<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&const_hex::encode(self.0))
    }
}
