//! Which operations a host may serve, given how the other hosts of its cluster limit them. No I/O.
//!
//! Each daemon publishes the operations that it serves, each with its limits. It adds one only if
//! nobody has published it, or one of its limits, differently. So those who were there first go on,
//! and a change takes effect once every host that serves the operation has it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::manifest::{Limit, LimitTerms, Manifest};
use crate::model::{Id, OperationName};
use crate::store::Sealer;

/// Stands for all of a limit, with its `max`.
type Digest = Id<16>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Definitions {
    pub limits: BTreeMap<Digest, Arc<LimitTerms>>,
    pub operations: BTreeMap<OperationName, BTreeSet<Digest>>,
}

#[derive(Default)]
pub struct Agreement {
    /// By this host's manifest, of which this is the digest.
    pub wanted: (Definitions, String),
    /// What the cluster has from this daemon.
    pub own: Definitions,
    /// By the other daemons' ids.
    pub others: foldhash::HashMap<Vec<u8>, Definitions>,
    /// Nothing has changed since `own` was last found to be right.
    pub is_settled: bool,
}

impl Definitions {
    pub fn of(manifest: &Manifest, sealer: &Sealer) -> Self {
        let digest =
            |it: &Limit| sealer.digest("limit", &json!([it.terms, it.max.to_string()]).to_string());
        let all = Vec::from_iter(manifest.policy.limits.iter().map(|limit| (limit, digest(limit))));
        let operations = manifest.operations.values().map(|operation| {
            let own = all.iter().filter(|(limit, _)| operation.guard.has_limit(limit));
            (operation.name.clone(), own.map(|(_, digest)| *digest).collect())
        });
        let limits = all.iter().map(|(limit, digest)| (*digest, limit.terms.clone()));
        Self { limits: limits.collect(), operations: operations.collect() }
    }
}

impl Agreement {
    /// As much of what is wanted as the others leave room for.
    pub fn possible(&self) -> Definitions {
        let (Definitions { mut limits, mut operations }, _) = self.wanted.clone();
        let theirs = BTreeSet::from_iter(
            self.others
                .values()
                .flat_map(|it| &it.limits)
                .map(|(digest, it)| (it.identity(), digest)),
        );
        limits.retain(|digest, terms| {
            let identity = terms.identity();
            theirs.iter().all(|(other, theirs)| *other != identity || *theirs == digest)
        });
        operations.retain(|name, own| {
            let mut theirs = self.others.values().filter_map(|it| it.operations.get(name));
            theirs.all(|theirs| theirs == own) && own.iter().all(|it| limits.contains_key(it))
        });
        limits.retain(|digest, _| operations.values().any(|own| own.contains(digest)));
        Definitions { limits, operations }
    }

    pub fn disputed(&self) -> foldhash::HashSet<OperationName> {
        let wanted = self.wanted.0.operations.iter();
        let disputed =
            wanted.filter(|(name, limits)| self.own.operations.get(*name) != Some(limits));
        disputed.map(|(name, _)| name.clone()).collect()
    }
}
