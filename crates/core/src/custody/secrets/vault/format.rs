//! Formats 3 and 4. The file is one line of JSON: the header's fields, then `"sealed":"…"`.
//!
//! Every byte before `,"sealed":"` is associated data, exactly as it stands in the file, and the
//! bytes after the ciphertext are fixed. So no byte can change unnoticed, not even a space.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{Content, Opener, Slot, VaultError, cipher};
use crate::identity::{Pass, Token, TokenDigest};
use crate::sys::Key;

const FORMAT: u32 = 4;
const OLDEST_FORMAT: u32 = 3;
const SEALED: &[u8] = b",\"sealed\":\"";
const END: &[u8] = b"\"}\n";

/// The part of the vault that can be read without a key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    format: u32,
    pub revision: u64,
    /// A record that the audit log's checkpoint had reached, so that an older one is known for that.
    pub audit: u64,
    pub(super) slots: Vec<Slot>,
    pub operator: TokenDigest,
    pub tokens: Vec<Pass>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_cluster: bool,
}

/// A vault's file, not yet opened.
pub struct Sealed {
    header: Header,
    bytes: Vec<u8>,
    header_length: usize,
}

impl Header {
    pub(super) fn new(
        revision: u64,
        audit: u64,
        slots: Vec<Slot>,
        content: &Content,
        key: &Key,
    ) -> Self {
        let tokens = content.agents.values().map(|agent| agent.pass).collect();
        Self {
            format: FORMAT,
            revision,
            audit,
            slots,
            operator: Token::for_operator(key).digest(),
            tokens,
            in_cluster: content.membership.is_some(),
        }
    }

    /// From format 4 on, a vault is never without `state-anchor.json`.
    pub fn vouches_for_state(&self) -> bool {
        self.format >= 4
    }

    pub fn has_machine_slot(&self) -> bool {
        self.slots.iter().any(Slot::is_machine)
    }
}

pub fn seal(header: &Header, content: &Content, key: &Key) -> Vec<u8> {
    let plaintext = Zeroizing::new(content.to_json());
    let mut bytes = serde_json::to_vec(header).expect("the header is plain data");
    bytes.pop();
    let sealed = cipher::seal(&content_key(key), &plaintext, &bytes);
    [&bytes, SEALED, sealed.as_bytes(), END].concat()
}

impl Sealed {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, VaultError> {
        let header_length = memchr::memmem::find(&bytes, SEALED)
            .filter(|at| bytes[at + SEALED.len()..].ends_with(END));
        let header = header_length.and_then(|length| {
            serde_json::from_slice::<Header>(&[&bytes[..length], b"}"].concat()).ok()
        });
        match (
            header.filter(|header| (OLDEST_FORMAT..=FORMAT).contains(&header.format)),
            header_length,
        ) {
            (Some(header), Some(header_length)) => Ok(Self { header, bytes, header_length }),
            _ => Err(VaultError::AuthenticationFailed(
                "the file is not a vault as this version writes it: it is damaged, has \
                 been saved by an editor, or is from a newer version; `enigmagent vault recover` tries the rolling backup",
            )),
        }
    }

    /// Unwraps the data key. With a passphrase, this is the slow step.
    pub fn data_key(&self, opener: Opener) -> Result<Key, VaultError> {
        // One slot only, or a crafted file could multiply the work by listing many.
        let opened = self.header.slots.iter().find_map(|slot| slot.open(opener));
        opened.unwrap_or(Err(VaultError::AuthenticationFailed(
            "the vault has no slot for that kind of key; `enigmagent vault machine-key add` adds one",
        )))
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn open(&self, key: &Key) -> Result<Content, VaultError> {
        let (associated, rest) = self.bytes.split_at(self.header_length);
        let sealed = &rest[SEALED.len()..rest.len() - END.len()];
        let plaintext = cipher::open(&content_key(key), sealed, associated).ok_or(
            VaultError::AuthenticationFailed(
                "the vault's file has been changed; `enigmagent vault recover` tries the rolling backup",
            ),
        )?;
        // The parser's error could quote a secret, so it is dropped.
        Content::from_json(&plaintext).ok_or(VaultError::AuthenticationFailed(
            "the vault was written by a newer version of enigmagent; upgrade this one",
        ))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

fn content_key(data_key: &Key) -> Key {
    data_key.derive("vault content")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bit_of_the_file_can_change_unnoticed() {
        let key = Key::random();
        let (slots, content) =
            (vec![Slot::new(Opener::Passphrase(b"passphrase"), &key)], Content::new());
        let bytes = seal(&Header::new(1, 0, slots, &content, &key), &content, &key);
        let open = |bytes: Vec<u8>| Sealed::parse(bytes)?.open(&key).map(drop);
        assert!(open(bytes.clone()).is_ok());

        let flipped = (0..bytes.len() * 8).map(|bit| {
            let mut changed = bytes.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            changed
        });
        let cut = (0..bytes.len()).map(|length| bytes[..length].to_vec());
        let spaced = (0..=bytes.len()).map(|at| [&bytes[..at], b" ", &bytes[at..]].concat());
        for changed in flipped.chain(cut).chain(spaced) {
            assert!(matches!(open(changed), Err(VaultError::AuthenticationFailed(_))));
        }
    }
}
