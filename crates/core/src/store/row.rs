//! A row, and the keys that seal it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xaes_256_gcm::Xaes256Gcm;
use xaes_256_gcm::aead::{Aead, KeyInit, Payload};

use crate::sys::{self, Key, Keyed};

pub const NONCE: usize = 24;
/// What a row is counted for besides its body.
pub const OVERHEAD: usize = 256;

/// Changes are followed in this order, so a row comes after those that it depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Recovery,
    Child,
    Limits,
    Spending,
    AgentState,
    Branch,
    Known,
    Written,

    Result,
    ApprovalRequest,
    ApprovalResult,
    Receipt,

    // Only a cluster has these.
    Vault,
    Invitation,
    Host,
    Run,
    Lease,
    Definitions,
    Unsettled,
    Handover,
}

/// A change to one row.
#[derive(Clone)]
pub struct Write {
    pub kind: Kind,
    pub id: Vec<u8>,
    pub(super) row: Option<Row>,
}

#[derive(Clone)]
pub struct Row {
    /// In Unix seconds.
    pub expires: i64,
    pub body: Bytes,
    /// A cluster's database has the body already.
    pub is_uploaded: bool,
}

/// One row as it was at some moment, or its absence. A write can depend on its being still so.
#[derive(Clone, PartialEq, Eq)]
pub struct Version {
    pub(super) kind: Kind,
    pub(super) id: Vec<u8>,
    pub(super) nonce: Option<[u8; NONCE]>,
}

/// What one vault derives for its rows.
pub struct Keys {
    /// Marks its rows in the file.
    pub vault: [u8; 16],
    rows: Key,
    names: Keyed,
    tags: Keyed,
}

/// Stands for a set of rows: the XOR of a keyed tag of each, so that a write can update it without
/// reading the others. This is MSet-XOR-Hash (Clarke and others, 2003). It must stay secret, so
/// it is stored only sealed, or as a MAC.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "const_hex::serde::no_prefix")] pub [u8; 32]);

impl Keys {
    pub fn new(root: &Key) -> Self {
        let (names, tags) = (Keyed::new(root, "state names"), Keyed::new(root, "state digest"));
        Self { vault: half(names.of(&[])), rows: root.derive("state rows"), names, tags }
    }

    /// `purpose` has no slash.
    pub fn name(&self, purpose: &str, text: &[u8]) -> [u8; 16] {
        half(self.names.of(&[purpose.as_bytes(), b"/", text]))
    }

    pub fn seal(&self, purpose: &[u8], value: &impl Serialize) -> Vec<u8> {
        self.seal_bytes(purpose, &serde_json::to_vec(value).expect("rows are plain data"))
    }

    pub fn seal_bytes(&self, purpose: &[u8], plain: &[u8]) -> Vec<u8> {
        let (payload, nonce) = (Payload { msg: plain, aad: purpose }, sys::random::<NONCE>());
        let sealed = self.cipher().encrypt(&nonce.into(), payload).expect("a row is small for GCM");
        [&nonce[..], &sealed].concat()
    }

    pub fn unseal(&self, purpose: &[u8], body: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = body.split_first_chunk::<NONCE>()?;
        self.cipher().decrypt(nonce.into(), Payload { msg: sealed, aad: purpose }).ok()
    }

    /// Adds a row to the digest, or takes it out again. The nonce names the body, since no other
    /// body opens with it.
    pub fn toggle(&self, digest: &mut Digest, associated: &[u8], body: &[u8]) {
        let tag = self.tags.of(&[b"row ", &body[..body.len().min(NONCE)], associated]);
        digest.0.iter_mut().zip(tag).for_each(|(byte, other)| *byte ^= other);
    }

    pub fn vouch_for(&self, generation: u64, digest: &Digest) -> [u8; 32] {
        self.tags.of(&[b"all ", &generation.to_be_bytes(), &digest.0])
    }

    pub fn vouch_for_anchor(&self, generation: u64, audit: u64) -> [u8; 32] {
        self.tags.of(&[b"anchor ", &generation.to_be_bytes(), &audit.to_be_bytes()])
    }

    /// Plain GCM's nonce is too short to be drawn at random for every call's row.
    fn cipher(&self) -> Xaes256Gcm {
        Xaes256Gcm::new(self.rows.bytes().into())
    }
}

impl Kind {
    /// Those that every store has.
    pub const STATE: [Self; 12] = [
        Self::Recovery,
        Self::Child,
        Self::Limits,
        Self::Spending,
        Self::AgentState,
        Self::Branch,
        Self::Known,
        Self::Written,
        Self::Result,
        Self::ApprovalRequest,
        Self::ApprovalResult,
        Self::Receipt,
    ];

    /// Whether every host keeps these rows in memory. The others are read when they are needed.
    pub(super) fn is_followed(self) -> bool {
        !matches!(self, Self::Result | Self::ApprovalRequest | Self::ApprovalResult | Self::Receipt)
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Child => "child",
            Self::Result => "result",
            Self::Spending => "spending",
            Self::Limits => "limits",
            Self::AgentState => "standing",
            Self::ApprovalRequest => "petition",
            Self::ApprovalResult => "ending",
            Self::Receipt => "receipt",
            Self::Recovery => "recovery",
            Self::Branch => "branch",
            Self::Known => "known",
            Self::Written => "written",
            Self::Vault => "vault",
            Self::Invitation => "invitation",
            Self::Host => "host",
            Self::Run => "run",
            Self::Lease => "lease",
            Self::Definitions => "definitions",
            Self::Unsettled => "unsettled",
            Self::Handover => "handover",
        }
    }
}

impl Row {
    pub fn new(expires: i64, body: impl Into<Bytes>) -> Self {
        Self { expires, body: body.into(), is_uploaded: false }
    }
}

impl Write {
    /// As [`super::Store::size`] counts it.
    pub fn size(&self) -> usize {
        self.row.as_ref().map_or(0, |row| row.body.len() + OVERHEAD)
    }

    /// What the row is once this is written.
    pub fn version(&self) -> Version {
        let nonce = self.row.as_ref().and_then(|row| row.body.first_chunk().copied());
        Version { kind: self.kind, id: self.id.clone(), nonce }
    }
}

impl Version {
    pub fn exists(&self) -> bool {
        self.nonce.is_some()
    }
}

/// Ties a body to its row, so that it cannot be moved or made to last longer.
pub fn associated(kind: &str, id: &[u8], expires: i64) -> Vec<u8> {
    [format!("{kind} {expires} ").as_bytes(), id].concat()
}

fn half(whole: [u8; 32]) -> [u8; 16] {
    std::array::from_fn(|index| whole[index])
}
