//! Key slots. Each holds the data key, wrapped under something that the operator has.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{VaultError, cipher};
use crate::sys::{self, Key};

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Slot {
    Passphrase { argon2id: Work, key: String },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Work {
    t: u32,
    /// In KiB.
    m: u32,
    p: u32,
    #[serde(with = "const_hex::serde::no_prefix")]
    salt: [u8; 16],
}

const ASSOCIATED: &[u8] = b"enigmagent key slot";

impl Slot {
    pub fn for_passphrase(passphrase: &[u8], data_key: &Key) -> Self {
        let work = Work { t: 3, m: 64 << 10, p: 1, salt: sys::random() };
        let wrapping = work.derive(passphrase).expect("our own work factors are within the caps");
        Self::Passphrase {
            argon2id: work,
            key: cipher::seal(&wrapping, data_key.bytes(), ASSOCIATED),
        }
    }

    pub fn open_with_passphrase(&self, passphrase: &[u8]) -> Result<Key, VaultError> {
        let Self::Passphrase { argon2id, key } = self;
        let wrapping = argon2id.derive(passphrase).ok_or(VaultError::AuthenticationFailed(
            "the file asks for work factors outside the limits (t 1 to 10, m up to 1 GiB, p 1 to \
             16), so it has been changed",
        ))?;
        unwrap(&wrapping, key).ok_or(VaultError::AuthenticationFailed(
            "the passphrase is wrong, or the vault's file has been changed",
        ))
    }
}

fn unwrap(wrapping: &Key, wrapped: &str) -> Option<Key> {
    let bytes = cipher::open(wrapping, wrapped.as_bytes(), ASSOCIATED).filter(|b| b.len() == 32)?;
    let mut key = Key::zeroed();
    key.bytes_mut().copy_from_slice(&bytes);
    Some(key)
}

impl Work {
    /// The factors come from a file that cannot be authenticated until they have been used, so
    /// they are capped.
    fn derive(&self, passphrase: &[u8]) -> Option<Key> {
        if self.t > 10 || self.m > 1 << 20 || self.p > 16 {
            return None;
        }
        let params = Params::new(self.m, self.t, self.p, Some(32)).ok()?;
        // The library would free its own work memory without wiping it.
        let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
        let mut key = Key::zeroed();
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(passphrase, &self.salt, key.bytes_mut(), &mut *memory)
            .ok()?;
        Some(key)
    }
}
