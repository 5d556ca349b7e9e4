//! The anchor: a file outside the vault's folder that says which version of the vault is current.
//!
//! A write first names both the old file and the new one here, then replaces the vault, and then
//! names the new one alone. So a crash leaves a vault that the anchor names, and no older copy and
//! no copy that went its own way is ever named.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::{Content, VaultError};
use crate::identity::Agent;
use crate::sys::{Dir, Key, Keyed};

const FILE: &str = "anchor.json";
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    format: u32,
    /// The highest revision that was ever about to be written.
    pub revision: u64,
    /// Each with its revision, which is all that can be compared without the key.
    vaults: Vec<(u64, Mark)>,
    /// The agents in force, so that a restore can tell which tokens have not been revoked since.
    agents: BTreeSet<Mark>,
}

/// A keyed digest. Without the key, nobody can make an anchor for a copy of their choice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark(#[serde(with = "const_hex::serde::no_prefix")] [u8; 32]);

impl Mark {
    pub fn of_file(bytes: &[u8], data_key: &Key) -> Self {
        Self(Keyed::new(data_key, "anchor").of(&[bytes]))
    }
}

/// Marks agents. Their token, its terms and their grants all count.
pub struct AgentMarks(Keyed);

impl AgentMarks {
    pub fn new(content: &Content) -> Self {
        Self(Keyed::new(&content.audit_key, "anchored agent"))
    }

    fn of(&self, agent: &Agent) -> Mark {
        Mark(self.0.of(&[&serde_json::to_vec(agent).expect("an agent is plain data")]))
    }
}

impl Anchor {
    pub fn of(file: Mark, revision: u64, content: &Content) -> Self {
        let marks = AgentMarks::new(content);
        let agents = content.agents.values().map(|agent| marks.of(agent)).collect();
        Self { format: FORMAT, revision, vaults: vec![(revision, file)], agents }
    }

    /// The anchor for the time in which either this vault or the next may be on disk.
    pub fn or(&self, next: &Self) -> Self {
        Self {
            vaults: [&self.vaults[..], &next.vaults].concat(),
            agents: &self.agents & &next.agents,
            ..*next
        }
    }

    pub fn read(state: &Dir) -> Result<Self, VaultError> {
        let bytes = state.read(FILE, super::LARGEST).map_err(|error| match error.kind() {
            ErrorKind::NotFound => VaultError::RolledBack(
                "its anchor, anchor.json, is missing, so it could be any older copy",
            ),
            _ => error.into(),
        })?;
        let anchor =
            serde_json::from_slice::<Self>(&bytes).ok().filter(|anchor| anchor.format == FORMAT);
        anchor.ok_or(VaultError::RolledBack(
            "its anchor, anchor.json, is damaged, so it could be any older copy",
        ))
    }

    pub fn write(&self, state: &Dir) -> Result<(), VaultError> {
        Ok(state.replace(FILE, &serde_json::to_vec(self).expect("the anchor is plain data"))?)
    }

    pub fn names(&self, file: Mark) -> bool {
        self.vaults.iter().any(|(_, named)| *named == file)
    }

    pub fn names_revision(&self, revision: u64) -> bool {
        self.vaults.iter().any(|(named, _)| *named == revision)
    }

    pub fn refusal(&self, revision: u64) -> VaultError {
        VaultError::RolledBack(if revision < self.revision {
            "it is older than the one last written here, and could bring back what was revoked"
        } else {
            "it is not the one last written here, but a copy that was changed elsewhere"
        })
    }

    /// Whether the last write did not get to its end.
    pub fn is_pending(&self) -> bool {
        self.vaults.len() > 1
    }

    pub fn vouches_for(&self, agent: &Agent, marks: &AgentMarks) -> bool {
        self.agents.contains(&marks.of(agent))
    }
}
