//! Reading the vault files of the Node edition of EnigmAgent, versions 1 and 2.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::{VaultError, cipher, slot};
use crate::custody::Entered;
use crate::model::without_bom;
use crate::sys::Key;

/// The Node edition's own limit.
pub const LARGEST: u64 = 8 << 20;

const WRONG_LOGIN: VaultError = VaultError::AuthenticationFailed(
    "the source's user name or passphrase is wrong, or its file has been changed",
);
const NOT_A_VAULT: VaultError = VaultError::AuthenticationFailed(
    "the source is not a version 1 or 2 vault of the Node EnigmAgent, or is damaged",
);

pub struct Opened {
    pub entries: Vec<Entry>,
    /// Version 1 stored names and domains in the clear, where anyone could have changed them.
    pub is_authenticated: bool,
}

/// As the Node edition stored it. The name and the domain have not been checked.
#[derive(Deserialize)]
pub struct Entry {
    pub name: String,
    #[serde(default)]
    pub domain: Value,
    pub value: Entered,
}

#[derive(Deserialize)]
struct File {
    version: u32,
    kdf: String,
    kdf_params: Value,
    salt: String,
    check: Option<Boxed>,
    entries: Option<Vec<BoxedEntry>>,
    payload: Option<Boxed>,
}

#[derive(Deserialize)]
struct Boxed {
    nonce: String,
    ciphertext: String,
}

#[derive(Deserialize)]
struct BoxedEntry {
    name: String,
    #[serde(default)]
    domain: Value,
    #[serde(flatten)]
    value: Boxed,
}

#[derive(Deserialize)]
struct Payload {
    format: String,
    username: String,
    entries: Vec<Entry>,
}

/// Returns every entry, or none.
pub fn open(bytes: &[u8], username: &str, passphrase: &[u8]) -> Result<Opened, VaultError> {
    open_with(bytes, username, |salt| derive(passphrase, salt))
}

pub fn derive(passphrase: &[u8], salt: &[u8]) -> Option<Key> {
    slot::argon2id(passphrase, salt, 3, 65536, 1)
}

/// `key_for` is given the salt. A fuzzer has no time to derive a key for each input.
pub fn open_with(
    bytes: &[u8],
    username: &str,
    key_for: impl FnOnce(&[u8]) -> Option<Key>,
) -> Result<Opened, VaultError> {
    let file: File = serde_json::from_slice(without_bom(bytes)).map_err(|_| NOT_A_VAULT)?;
    // The Node edition only ever wrote these work factors, so no others are even tried.
    let is_usual = file.kdf == "argon2id"
        && file.kdf_params == json!({ "t": 3, "m": 65536, "p": 1, "dkLen": 32 });
    let salt = BASE64_STANDARD.decode(&file.salt).ok().filter(|salt| is_usual && salt.len() == 16);
    let salt = [&salt.ok_or(NOT_A_VAULT)?, &b"enigma/v1|"[..], username.as_bytes()].concat();
    let key = key_for(&salt).ok_or(NOT_A_VAULT)?;
    match (file.version, file.entries, file.payload) {
        (1, Some(entries), None) => {
            let expected = format!("enigmagent-check|{username}");
            let is_right = |check: Boxed| {
                check.open(&key, b"").is_some_and(|plain| *plain == expected.as_bytes())
            };
            if !file.check.is_none_or(is_right) {
                return Err(WRONG_LOGIN);
            }
            let entries = entries.into_iter().map(|entry| entry.open(&key)).collect::<Option<_>>();
            Ok(Opened { entries: entries.ok_or(WRONG_LOGIN)?, is_authenticated: false })
        }
        (2, None, Some(payload)) => {
            let associated =
                format!("enigmagent-envelope|2|argon2id|t=3|m=65536|p=1|dkLen=32|{}", file.salt);
            let plain = payload.open(&key, associated.as_bytes()).ok_or(WRONG_LOGIN)?;
            match serde_json::from_slice::<Payload>(&plain) {
                Ok(payload)
                    if payload.format == "enigmagent-payload-v2"
                        && payload.username == username =>
                {
                    Ok(Opened { entries: payload.entries, is_authenticated: true })
                }
                _ => Err(NOT_A_VAULT),
            }
        }
        _ => Err(NOT_A_VAULT),
    }
}

impl Boxed {
    fn open(&self, key: &Key, associated: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let nonce: [u8; 12] = BASE64_STANDARD.decode(&self.nonce).ok()?.try_into().ok()?;
        cipher::decrypt(key, &nonce, &BASE64_STANDARD.decode(&self.ciphertext).ok()?, associated)
    }
}

impl BoxedEntry {
    fn open(self, key: &Key) -> Option<Entry> {
        let value = Zeroizing::new(str::from_utf8(&self.value.open(key, b"")?).ok()?.to_owned());
        Some(Entry { name: self.name, domain: self.domain, value: value.into() })
    }
}
