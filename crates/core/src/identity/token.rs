//! Bearer tokens, and the digests that are all we keep of them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use zeroize::Zeroizing;

use crate::model::{ChildId, Id};
use crate::sys::Key;

/// A token on its way to its holder. It has no `Debug` or `Display`.
#[derive(Serialize, Deserialize)]
pub struct Token(Zeroizing<String>);

/// The SHA-256 of a token. Tokens have 256 random bits, so no slow hash is needed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TokenDigest(#[serde(with = "const_hex::serde::no_prefix")] pub(super) [u8; 32]);

impl Token {
    pub const AGENT_PREFIX: &str = "eag_";
    pub const RESOLVER_PREFIX: &str = "ers_";

    pub fn for_agent() -> Self {
        Self::from_key(Self::AGENT_PREFIX, &Key::random())
    }

    /// Its own prefix lets a person or a scanner tell that it gives raw values.
    pub fn for_resolver() -> Self {
        Self::from_key(Self::RESOLVER_PREFIX, &Key::random())
    }

    /// The operator is whoever can unlock the vault, so this token is stored nowhere.
    pub fn for_operator(data_key: &Key) -> Self {
        Self::from_key("eop_", &data_key.derive("operator token"))
    }

    fn from_key(prefix: &str, key: &Key) -> Self {
        Self(Zeroizing::new(prefix.to_owned() + &Zeroizing::new(const_hex::encode(key.bytes()))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn digest(&self) -> TokenDigest {
        TokenDigest::of(self.0.as_bytes())
    }
}

impl TokenDigest {
    pub fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }

    pub(super) fn id(&self) -> ChildId {
        Id(std::array::from_fn(|index| self.0[index]))
    }

    pub(super) fn words(&self) -> [u64; 4] {
        let (words, _) = self.0.as_chunks();
        std::array::from_fn(|index| u64::from_le_bytes(words[index]))
    }
}

impl ConstantTimeEq for TokenDigest {
    fn ct_eq(&self, other: &Self) -> Choice {
        self.words().ct_eq(&other.words())
    }
}
