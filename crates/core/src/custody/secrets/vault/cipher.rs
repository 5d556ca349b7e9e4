//! AES-256-GCM with a random nonce, as one base64 string: nonce, ciphertext, tag.

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use base64::prelude::{BASE64_STANDARD, Engine};
use zeroize::Zeroizing;

use crate::sys::{self, Key};

pub fn seal(key: &Key, plaintext: &[u8], associated: &[u8]) -> String {
    let nonce = sys::random::<12>();
    let ciphertext = Aes256Gcm::new(key.bytes().into())
        .encrypt(&nonce.into(), Payload { msg: plaintext, aad: associated })
        .expect("a vault is far below GCM's limit on length");
    BASE64_STANDARD.encode([&nonce[..], &ciphertext].concat())
}

/// The decoder is strict, so each ciphertext has exactly one spelling.
pub fn open(key: &Key, sealed: &[u8], associated: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let bytes = BASE64_STANDARD.decode(sealed).ok()?;
    let (nonce, ciphertext) = bytes.split_first_chunk::<12>()?;
    decrypt(key, nonce, ciphertext, associated)
}

pub fn decrypt(
    key: &Key,
    nonce: &[u8; 12],
    ciphertext: &[u8],
    associated: &[u8],
) -> Option<Zeroizing<Vec<u8>>> {
    let plaintext = Aes256Gcm::new(key.bytes().into())
        .decrypt(nonce.into(), Payload { msg: ciphertext, aad: associated });
    plaintext.ok().map(Zeroizing::new)
}
