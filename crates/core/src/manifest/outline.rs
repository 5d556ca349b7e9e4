//! Which tables a manifest has, and a digest of each, to tell what a reload changes.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::Operation;
use super::node::Node;

#[derive(Default)]
pub struct Outline(BTreeMap<String, [u8; 32]>);

impl Outline {
    /// Comments, spacing and the choice of file make no difference.
    pub(super) fn add(&mut self, name: String, node: &Node) {
        self.0.insert(name, Sha256::digest(node.json().unwrap_or_default().to_string()).into());
    }

    /// It differs once the operation or its service is written differently.
    pub fn definition(&self, operation: &Operation) -> [u8; 32] {
        let tables = [
            format!("operations.{}", operation.name),
            format!("services.{}", operation.service.name),
        ];
        Sha256::digest(tables.map(|name| self.0.get(&name).copied().unwrap_or_default()).concat())
            .into()
    }

    /// Stands for all but what each host sets for itself: its sockets, its way out and its log.
    pub fn digest(&self) -> String {
        let is_shared =
            |name: &&String| !["listen", "resolve", "egress", "audit"].contains(&&***name);
        let tables = self.0.iter().filter(|(name, _)| is_shared(name));
        let all =
            tables.fold(Sha256::new(), |all, (name, own)| all.chain_update(name).chain_update(own));
        const_hex::encode(&all.finalize()[..16])
    }

    /// Lines such as `added operations.refund`.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        let altered = self.0.iter().filter_map(|(name, digest)| match old.0.get(name) {
            None => Some(format!("added {name}")),
            Some(before) => (before != digest).then(|| format!("changed {name}")),
        });
        let removed = old.0.keys().filter(|name| !self.0.contains_key(*name));
        altered.chain(removed.map(|name| format!("removed {name}"))).collect()
    }
}
