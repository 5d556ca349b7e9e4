//! The seal over all of a cluster's rows, and `cluster-anchor.json`, in which a host notes the
//! newest seal that it has seen.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::HostId;
use crate::store::Sealer;
use crate::store::row::Digest;
use crate::sys::{Dir, FileError};

pub const FILE: &str = "cluster-anchor.json";
const PURPOSE: &[u8] = b"cluster head";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    /// Counts the recoveries.
    pub epoch: u64,
    /// Counts the commits.
    pub generation: i64,
    pub digest: Digest,
    /// The same for each host. After a failover the generation can catch up with commits that were
    /// lost, and these cannot, since a host that has lost one makes no more.
    pub commits: BTreeMap<HostId, u64>,
}

#[derive(Serialize, Deserialize)]
struct Anchor {
    #[serde(with = "const_hex::serde::no_prefix")]
    seal: Vec<u8>,
}

impl Head {
    pub fn open(seal: &[u8], sealer: &Sealer) -> Option<Self> {
        sealer.unseal(PURPOSE, seal)
    }

    pub fn seal(&self, sealer: &Sealer) -> Vec<u8> {
        sealer.seal(PURPOSE, self)
    }

    /// `None` if the file is missing, damaged or another cluster's.
    pub fn noted(folder: &Path, sealer: &Sealer) -> Option<Self> {
        let bytes = Dir::open(folder).and_then(|dir| dir.read(FILE, 1 << 20)).ok()?;
        Self::open(&serde_json::from_slice::<Anchor>(&bytes).ok()?.seal, sealer)
    }

    pub fn note(&self, folder: &Path, sealer: &Sealer) -> Result<(), FileError> {
        let anchor = serde_json::to_vec(&Anchor { seal: self.seal(sealer) });
        Dir::open(folder)?.replace(FILE, &anchor.expect("an anchor is plain data"))
    }

    pub fn commits_of(&self, host: &HostId) -> u64 {
        self.commits.get(host).copied().unwrap_or(0)
    }

    /// Whether it has every commit that `earlier` has, or comes from a recovery since.
    pub fn follows(&self, earlier: &Self) -> bool {
        let has_all =
            || earlier.commits.iter().all(|(host, count)| self.commits_of(host) >= *count);
        self.epoch > earlier.epoch || self.epoch == earlier.epoch && has_all()
    }

    /// After one more commit, which leaves the rows with this digest.
    pub fn next(&self, host: HostId, digest: Digest) -> Self {
        let mut next = Self { generation: self.generation + 1, digest, ..self.clone() };
        *next.commits.entry(host).or_default() += 1;
        next
    }
}
