//! What a host knows of each row, checked against the seal over all of them. No I/O.
//!
//! In the database a row has a keyed name, a sealed label and a sealed body. The label says which
//! row it is, so the database does not even learn a row's kind.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::head::Head;
use crate::model::Id;
use crate::store::row::{Digest, Kind, NONCE, Row, Version, Write, associated};
use crate::store::{ClusterError, Loss, Sealer};

const PURPOSE: &[u8] = b"cluster label";
const DAMAGED: ClusterError = ClusterError::Lost(Loss::ClusterDamaged);

pub type Name = [u8; 16];
/// With `None` for a row that is deleted.
pub type Changes = BTreeMap<(Kind, Vec<u8>), Option<Entry>>;

pub struct Index {
    /// Until the rows have been read, it is the one that was noted on the disk.
    pub head: Head,
    pub is_read: bool,
    rows: BTreeMap<(Kind, Vec<u8>), Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub expires: i64,
    /// It names the body, since no other body opens with it.
    pub nonce: Id<NONCE>,
    pub size: usize,
    /// For a kind that is followed.
    #[serde(skip)]
    pub body: Option<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Label {
    kind: Kind,
    #[serde(with = "const_hex::serde::no_prefix")]
    id: Vec<u8>,
    entry: Option<Entry>,
}

/// A row as the database has it. A deleted one keeps its label for a while.
pub struct Stored {
    pub name: Name,
    pub label: Vec<u8>,
    pub body: Option<Bytes>,
    pub is_followed: bool,
}

impl Index {
    pub fn new(head: Head) -> Self {
        Self { head, is_read: false, rows: BTreeMap::new() }
    }

    pub fn get(&self, kind: Kind, id: &[u8]) -> Option<&Entry> {
        self.rows.get(&(kind, id.to_owned()))
    }

    pub fn version(&self, kind: Kind, id: &[u8]) -> Version {
        Version { kind, id: id.to_owned(), nonce: self.get(kind, id).map(|entry| entry.nonce.0) }
    }

    pub fn range(&self, kind: Kind, prefix: &[u8]) -> impl Iterator<Item = (&[u8], &Entry)> {
        let from = self.rows.range((kind, prefix.to_owned())..);
        from.take_while(move |((own, id), _)| *own == kind && id.starts_with(prefix))
            .map(|((_, id), entry)| (&id[..], entry))
    }

    pub fn followed(&self, kind: Kind, id: &[u8]) -> Write {
        write(kind, id, self.get(kind, id))
    }

    pub fn all_followed(&self) -> Vec<Write> {
        let all = self.rows.iter().filter(|((kind, _), _)| kind.is_followed());
        all.map(|((kind, id), entry)| write(*kind, id, Some(entry))).collect()
    }

    pub fn expired(&self, time: i64, most: usize) -> Vec<Version> {
        let expired = self.rows.iter().filter(|(_, entry)| entry.expires <= time).take(most);
        expired.map(|((kind, id), _)| self.version(*kind, id)).collect()
    }

    /// What differs, if `found` leads to the rows that `head` seals. With `is_whole`, a row that
    /// is not among them is deleted.
    pub fn compare(
        &self,
        mut found: Changes,
        is_whole: bool,
        head: &Head,
        sealer: &Sealer,
    ) -> Result<Changes, ClusterError> {
        for key in self.rows.keys().filter(|_| is_whole) {
            found.entry(key.clone()).or_default();
        }
        let nonce = |entry: Option<&Entry>| entry.map(|entry| entry.nonce);
        found.retain(|key, new| nonce(self.rows.get(key)) != nonce(new.as_ref()));
        let is_sealed = self.digest_after(&found, sealer).0.ct_eq(&head.digest.0);
        if is_sealed.into() { Ok(found) } else { Err(DAMAGED) }
    }

    pub fn digest_after(&self, changes: &Changes, Sealer(keys): &Sealer) -> Digest {
        let mut digest = if self.is_read { self.head.digest } else { Digest::default() };
        for (key @ (kind, id), new) in changes {
            for Entry { expires, nonce, .. } in self.rows.get(key).into_iter().chain(new) {
                keys.toggle(&mut digest, &associated(kind.as_str(), id, *expires), &nonce.0);
            }
        }
        digest
    }

    pub fn apply(&mut self, changes: Changes, head: Head) {
        for (key, entry) in changes {
            match entry {
                Some(entry) => self.rows.insert(key, entry),
                None => self.rows.remove(&key),
            };
        }
        (self.head, self.is_read) = (head, true);
    }
}

impl Entry {
    pub fn of(write: &Write) -> Option<Self> {
        let Row { expires, body, .. } = write.row.as_ref()?;
        let (nonce, size) = (Id(*body.first_chunk()?), write.size());
        Some(Self {
            expires: *expires,
            nonce,
            size,
            body: write.kind.is_followed().then(|| body.clone()),
        })
    }
}

impl Stored {
    pub fn of(write: &Write, sealer: &Sealer) -> Self {
        let Write { kind, id, row } = write;
        Self {
            name: name(sealer, *kind, id),
            label: sealer
                .seal(PURPOSE, &Label { kind: *kind, id: id.clone(), entry: Entry::of(write) }),
            body: row.as_ref().map(|it| match kind {
                _ if it.is_uploaded => it.body.slice(..NONCE),
                Kind::Invitation => it.body.clone(),
                _ => wrap(&it.body, sealer),
            }),
            is_followed: kind.is_followed(),
        }
    }
}

/// Reads labels, each with its body if the database has sent that.
pub fn open(rows: Vec<(Vec<u8>, Option<Bytes>)>, sealer: &Sealer) -> Result<Changes, ClusterError> {
    let open = |(label, body): (Vec<u8>, Option<Bytes>)| {
        let plain = sealer.0.unseal(PURPOSE, &label).ok_or(DAMAGED)?;
        let Label { kind, id, mut entry } =
            serde_json::from_slice(&plain).map_err(|_| ClusterError::Newer)?;
        if let Some(entry) = entry.as_mut().filter(|_| kind.is_followed()) {
            let body = match kind {
                Kind::Invitation => body.filter(|it| it.starts_with(&entry.nonce.0)),
                _ => body.and_then(|it| unwrap(&it, entry, sealer)),
            };
            entry.body = Some(body.ok_or(DAMAGED)?);
        }
        Ok(((kind, id), entry))
    };
    rows.into_iter().map(open).collect()
}

/// Seals a body once more, with the cluster's key. A host that left an earlier cluster of this vault
/// still has the state's own key.
pub fn wrap(body: &[u8], Sealer(keys): &Sealer) -> Bytes {
    let (nonce, rest) = body.split_at(NONCE);
    [nonce, &keys.seal_bytes(nonce, rest)].concat().into()
}

/// `None` unless it is the body that the entry names.
pub fn unwrap(stored: &[u8], Entry { nonce, .. }: &Entry, Sealer(keys): &Sealer) -> Option<Bytes> {
    let rest = keys.unseal(&nonce.0, stored.strip_prefix(&nonce.0)?)?;
    Some([&nonce.0[..], &rest].concat().into())
}

pub fn name(sealer: &Sealer, kind: Kind, id: &[u8]) -> Name {
    // A new host has no key yet.
    if kind == Kind::Invitation { INVITATION } else { sealer.0.name(kind.as_str(), id) }
}

pub const INVITATION: Name = [0; 16];

/// For a kind that is followed.
pub fn write(kind: Kind, id: &[u8], entry: Option<&Entry>) -> Write {
    let row = entry.and_then(|it| Some(Row::new(it.expires, it.body.clone()?)));
    Write { kind, id: id.to_owned(), row }
}
