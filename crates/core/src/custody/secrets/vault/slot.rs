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
    Machine { key: String },
}

/// Something that a slot can be made for, or opened with.
#[derive(Clone, Copy)]
pub enum Opener<'a> {
    Passphrase(&'a [u8]),
    Machine(&'a Key),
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

/// A new data key and its slots. The CLI makes them, so the daemon never sees a passphrase.
#[derive(Serialize, Deserialize)]
pub struct NewKey {
    #[serde(serialize_with = "Key::expose")]
    pub(super) key: Key,
    pub(super) slots: Vec<Slot>,
}

impl NewKey {
    pub fn new(passphrase: &[u8], machine: Option<&Key>) -> Self {
        let key = Key::random();
        let openers =
            [Opener::Passphrase(passphrase)].into_iter().chain(machine.map(Opener::Machine));
        Self { slots: openers.map(|opener| Slot::new(opener, &key)).collect(), key }
    }
}

pub(super) const ASSOCIATED: &[u8] = b"enigmagent key slot";

impl Slot {
    pub fn new(opener: Opener, data_key: &Key) -> Self {
        let wrap = |wrapping| cipher::seal(&wrapping, data_key.bytes(), ASSOCIATED);
        match opener {
            Opener::Passphrase(passphrase) => {
                let work = Work { t: 3, m: 64 << 10, p: 1, salt: sys::random() };
                let key = wrap(
                    work.derive(passphrase).expect("our own work factors are within the caps"),
                );
                Self::Passphrase { argon2id: work, key }
            }
            Opener::Machine(machine) => Self::Machine { key: wrap(machine.derive("machine slot")) },
        }
    }

    /// The data key, or `None` if the slot is of another kind.
    pub fn open(&self, opener: Opener) -> Option<Result<Key, VaultError>> {
        let opened = match (self, opener) {
            (Self::Passphrase { argon2id, key }, Opener::Passphrase(passphrase)) => (argon2id.derive(passphrase))
                .ok_or("the file asks for work factors outside the limits (t 1 to 10, m up to 1 GiB, p 1 to 16), so it has been changed")
                .and_then(|wrapping| unwrap(&wrapping, key).ok_or("the passphrase is wrong, or the vault's file has been changed")),
            (Self::Machine { key }, Opener::Machine(machine)) => unwrap(&machine.derive("machine slot"), key)
                .ok_or("the machine key is not this vault's, or the vault's file has been changed"),
            _ => return None,
        };
        Some(opened.map_err(VaultError::AuthenticationFailed))
    }

    pub fn is_machine(&self) -> bool {
        matches!(self, Self::Machine { .. })
    }
}

pub(super) fn unwrap(wrapping: &Key, wrapped: &str) -> Option<Key> {
    let bytes = cipher::open(wrapping, wrapped.as_bytes(), ASSOCIATED).filter(|b| b.len() == 32)?;
    let mut key = Key::zeroed();
    key.bytes_mut().copy_from_slice(&bytes);
    Some(key)
}

impl Work {
    fn derive(&self, passphrase: &[u8]) -> Option<Key> {
        argon2id(passphrase, &self.salt, self.t, self.m, self.p)
    }
}

/// The factors come from a file that cannot be authenticated until they have been used, so they
/// are capped.
pub fn argon2id(passphrase: &[u8], salt: &[u8], t: u32, m: u32, p: u32) -> Option<Key> {
    if t > 10 || m > 1 << 20 || p > 16 {
        return None;
    }
    let params = Params::new(m, t, p, Some(32)).ok()?;
    // The library would free its own work memory without wiping it.
    let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
    let mut key = Key::zeroed();
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into_with_memory(passphrase, salt, key.bytes_mut(), &mut *memory)
        .ok()?;
    Some(key)
}
