//! What the daemon must remember besides the vault and the log: sealed rows in one SQLite file.
//!
//! Only the daemon opens the file, so root never parses what the daemon's user can write.

mod database;

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xaes_256_gcm::Xaes256Gcm;
use xaes_256_gcm::aead::{Aead, KeyInit, Payload};

pub use database::{Database, Durability, FILE};

use crate::model::{Code, Refusal};
use crate::sys::{self, FileError, Key, Keyed};
use database::{Address, Row};

/// One vault's view of the file. Another vault's rows are invisible to it, and expire untouched.
pub struct Store {
    database: Arc<Database>,
    key: Key,
    names: Keyed,
    vault: [u8; 16],
}

#[derive(Clone, Copy)]
pub enum Kind {
    Child,
    Result,
    Spending,
    Standing,
    Petition,
    Ending,
    Receipt,
}

/// A change to one row.
pub struct Write(Address, Option<Row>);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{FILE} cannot be used: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("{FILE} could not be written; the daemon's log has the cause")]
    Unwritten,
    #[error("{FILE} is from a newer version of enigmagent; upgrade this one")]
    Newer,
    #[error(
        "{FILE} is damaged; restore it, or stop the daemon and move it away, which forgets all that docs/formats.md lists for it"
    )]
    Damaged,
}

impl Store {
    /// `root` must outlast a change of passphrase.
    pub fn new(database: Arc<Database>, root: &Key) -> Self {
        let names = Keyed::new(root, "state names");
        Self { database, key: root.derive("state rows"), vault: half(names.of(&[])), names }
    }

    /// The time by which rows expire.
    pub fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// An id that stands for `text`, and does not show it.
    pub fn name(&self, text: &[u8]) -> [u8; 16] {
        half(self.names.of(&[b"/", text]))
    }

    /// Every row of a kind that has not expired. This blocks.
    pub fn all<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<(Vec<u8>, T)>, StoreError> {
        let open = |(address, row): (Address, Row)| {
            let value = self.open(&address, &row)?;
            Ok((address.id, value))
        };
        let rows = self.database.rows(kind)?.into_iter();
        rows.filter(|(address, _)| address.vault == self.vault).map(open).collect()
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: Kind,
        id: &[u8],
    ) -> Result<Option<T>, StoreError> {
        let address = self.address(kind, id);
        let row = self.database.row(address.clone()).await?;
        row.map(|row| self.open(&address, &row)).transpose()
    }

    /// About how many bytes the rows take whose ids begin with `prefix`.
    pub async fn size(&self, kind: Kind, prefix: &[u8]) -> Result<usize, StoreError> {
        self.database.size(self.address(kind, prefix)).await
    }

    pub fn put(&self, kind: Kind, id: &[u8], expires: Timestamp, value: &impl Serialize) -> Write {
        // Rounded up, so that no row goes early.
        let (address, expires) = (self.address(kind, id), expires.as_second() + 1);
        let body = self.seal(&associated(&address, expires), value);
        Write(address, Some(Row { expires, body }))
    }

    /// Only [`Self::unseal`] can read it, and only for the same `purpose`.
    pub fn seal(&self, purpose: &[u8], value: &impl Serialize) -> Vec<u8> {
        let (plain, nonce) =
            (serde_json::to_vec(value).expect("rows are plain data"), sys::random::<24>());
        let payload = Payload { msg: &plain, aad: purpose };
        let sealed = self.cipher().encrypt(&nonce.into(), payload).expect("a row is small for GCM");
        [&nonce[..], &sealed].concat()
    }

    pub fn unseal<T: DeserializeOwned>(&self, purpose: &[u8], body: &[u8]) -> Option<T> {
        let (nonce, sealed) = body.split_first_chunk::<24>()?;
        let plain =
            self.cipher().decrypt(nonce.into(), Payload { msg: sealed, aad: purpose }).ok()?;
        serde_json::from_slice(&plain).ok()
    }

    pub fn delete(&self, kind: Kind, id: &[u8]) -> Write {
        Write(self.address(kind, id), None)
    }

    /// Makes all of the changes or none. They take their turn now, whether or not this is awaited.
    pub fn commit(
        &self,
        writes: Vec<Write>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        self.database.commit(writes, durability)
    }

    fn open<T: DeserializeOwned>(&self, address: &Address, row: &Row) -> Result<T, StoreError> {
        self.unseal(&associated(address, row.expires), &row.body).ok_or(StoreError::Damaged)
    }

    /// Plain GCM's nonce is too short to be drawn at random for every call's row.
    fn cipher(&self) -> Xaes256Gcm {
        Xaes256Gcm::new(self.key.bytes().into())
    }

    fn address(&self, kind: Kind, id: &[u8]) -> Address {
        Address { kind, vault: self.vault, id: id.to_owned() }
    }
}

impl Kind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Child => "child",
            Self::Result => "result",
            Self::Spending => "spending",
            Self::Standing => "standing",
            Self::Petition => "petition",
            Self::Ending => "ending",
            Self::Receipt => "receipt",
        }
    }
}

/// Ties a body to its row, so that it cannot be moved or made to last longer.
fn associated(address: &Address, expires: i64) -> Vec<u8> {
    [format!("{} {expires} ", address.kind.as_str()).as_bytes(), &address.id].concat()
}

fn half(whole: [u8; 32]) -> [u8; 16] {
    std::array::from_fn(|index| whole[index])
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if !matches!(error, StoreError::Unwritten) {
            tracing::error!("{error}");
        }
        Code::StateUnavailable.because("the daemon cannot keep its records; tell the operator")
    }
}
