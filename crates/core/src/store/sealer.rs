//! Making rows and sealed messages. No I/O.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::row::{Keys, Kind, Row, Write, associated};
use super::{Loss, StoreError};
use crate::model::Id;
use crate::sys::Key;

#[derive(Clone)]
pub struct Sealer(pub(super) Arc<Keys>);

impl Sealer {
    pub fn new(root: &Key) -> Self {
        Self(Keys::new(root).into())
    }

    /// An id that stands for `text`, and does not show it.
    pub fn name(&self, text: &[u8]) -> [u8; 16] {
        self.0.name("", text)
    }

    /// The same for a value that is looked up, apart from the ids and from other purposes.
    pub fn digest(&self, purpose: &str, text: &str) -> Id<16> {
        Id(self.0.name(purpose, text.as_bytes()))
    }

    pub fn put(&self, kind: Kind, id: &[u8], expires: Timestamp, value: &impl Serialize) -> Write {
        // Rounded up, so that no row goes early.
        let expires = expires.as_second() + 1;
        let body = self.seal(&associated(kind.as_str(), id, expires), value);
        Write { kind, id: id.to_owned(), row: Some(Row::new(expires, body)) }
    }

    pub fn delete(&self, kind: Kind, id: &[u8]) -> Write {
        Write { kind, id: id.to_owned(), row: None }
    }

    /// The value that a write stores. `None` if it deletes its row.
    pub fn read<T: DeserializeOwned>(&self, write: &Write) -> Result<Option<T>, StoreError> {
        let Some(Row { expires, body, .. }) = &write.row else { return Ok(None) };
        let plain = self.0.unseal(&associated(write.kind.as_str(), &write.id, *expires), body);
        serde_json::from_slice(&plain.ok_or(Loss::Damaged)?)
            .map(Some)
            .map_err(|_| StoreError::Newer)
    }

    /// Only [`Self::unseal`] can read it, and only for the same `purpose`.
    pub fn seal(&self, purpose: &[u8], value: &impl Serialize) -> Vec<u8> {
        self.0.seal(purpose, value)
    }

    pub fn unseal<T: DeserializeOwned>(&self, purpose: &[u8], body: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.0.unseal(purpose, body)?).ok()
    }
}
