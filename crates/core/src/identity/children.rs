//! Child tokens: narrower ones that an agent makes from its own.
//!
//! A child has no rights of its own. It may do what every token above it may do at that moment,
//! so narrowing, rotating or removing the agent does the same to all its children.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{Agent, Grant, TokenDigest};
use crate::clock::Clock;
use crate::model::{ChildId, Code, HostId, Id, Refusal};
use crate::store::{Durability, Kind, Sealer, Store, StoreError, Write};
use crate::sys::Layout;

/// How many seconds a tethered token lives on without its tether, as over a restart.
const SLACK: u32 = 10;
const MOST_CHILDREN: usize = 4096;
/// The one task of all a launcher's children that share its lasting home. It never ends.
pub const HOME_TASK: ChildId = Id([0; 12]);

#[derive(Default)]
pub struct Children {
    table: RwLock<Table>,
    pub(super) clock: Clock,
}

#[derive(Default)]
struct Table {
    by_id: foldhash::HashMap<ChildId, Arc<Child>>,
    /// For each agent's token.
    counts: foldhash::HashMap<ChildId, usize>,
}

pub struct Child {
    /// The agent's own token, each child on the way down, and last this one.
    lineage: Vec<TokenDigest>,
    pub(super) terms: Terms,
    seconds_untethered: AtomicU32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Terms {
    /// One for each child in the lineage.
    pub grants: Vec<Arc<Grant>>,
    pub expires: Timestamp,
    pub tethered: bool,
    /// State format 1 did not say.
    #[serde(default)]
    pub issued: Option<Timestamp>,
    /// It, or the launcher's child above it, works in the agent's lasting home.
    #[serde(default)]
    pub home: bool,
    /// In a cluster, the host at which its tether is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostId>,
}

impl Children {
    pub fn new(clock: &Clock) -> Self {
        Self { table: RwLock::default(), clock: clock.clone() }
    }

    /// Enough to tell a good token from a bad one while the vault is locked.
    pub fn load_locked(layout: &Layout, clock: &Clock) -> Self {
        let children = Self::new(clock);
        // Should they be unreadable, children get 401 in place of 423.
        for (id, expires) in Store::ids(layout, Kind::Child).unwrap_or_default() {
            let child = Child::of_row(&id, Terms { expires, ..Terms::default() });
            child.into_iter().for_each(|child| children.table.write().insert(child.into()));
        }
        children
    }

    /// A row as the cluster that `host` founds must have it. Other hosts never feel its tethers.
    pub fn for_cluster(write: Write, host: HostId, sealer: &Sealer) -> Write {
        let terms = (write.kind == Kind::Child).then(|| sealer.read::<Terms>(&write).ok()?);
        let Some(terms) = terms.flatten() else { return write };
        let terms = Terms { host: Some(host).filter(|_| terms.tethered), ..terms };
        sealer.put(Kind::Child, &write.id, terms.expires, &terms)
    }

    /// Takes in a stored row. One host can make a token while another revokes its parent, and
    /// whoever sees both then ends it.
    pub fn absorb(&self, write: &Write, store: &Store) -> Result<(), StoreError> {
        let terms = store.read::<Terms>(write)?;
        let is_deleted = terms.is_none();
        let Some(child) = Child::of_row(&write.id, terms.unwrap_or_default()) else {
            return Ok(());
        };
        if is_deleted {
            let below = self.get(child.id()).map(|_| self.revoke(child.id(), store));
            store.discard(below.into_iter().flatten().filter(|it| it.id != write.id));
        } else if let Some(table) =
            Some(&mut *self.table.write()).filter(|it| it.has_parent(&child))
        {
            table.insert(child.into());
        } else {
            store.discard([store.delete(Kind::Child, &write.id)]);
        }
        Ok(())
    }

    /// The lookup reveals at most the start of a hash, and the whole is compared in constant time.
    pub(super) fn find(&self, digest: &TokenDigest) -> Option<Arc<Child>> {
        let found = self.get(digest.id());
        let known = found.as_ref().map_or(&TokenDigest([0; 32]), |child| child.digest());
        let is_same = bool::from(known.ct_eq(digest));
        found.filter(|_| is_same)
    }

    pub fn get(&self, id: ChildId) -> Option<Arc<Child>> {
        self.table.read().by_id.get(&id).cloned()
    }

    /// Those that a program such as `enigmagent run` keeps alive.
    pub fn tethered(&self) -> Vec<ChildId> {
        self.table.read().by_id.values().filter(|it| it.is_tethered()).map(|it| it.id()).collect()
    }

    /// Fails if [`Self::add`] would now.
    pub fn check_room(&self, child: &Child) -> Result<(), Refusal> {
        self.table.read().check_room(child)
    }

    /// It is in the table, and its row is on its way, before anyone can revoke its parent. So it
    /// goes with that, from both.
    pub fn add(
        &self,
        mut child: Child,
        store: &Store,
    ) -> Result<impl Future<Output = Result<(), StoreError>> + use<>, Refusal> {
        child.terms.host = store.cluster().filter(|_| child.is_tethered()).map(|it| it.host);
        let row = child.row(store);
        let mut table = self.table.write();
        table.check_room(&child)?;
        table.insert(child.into());
        Ok(store.commit(vec![row], Durability::PowerLoss))
    }

    /// Removes the children of each token that is not among these, since it was rotated or removed.
    pub fn keep_only_under(&self, tokens: impl Iterator<Item = TokenDigest>, store: &Store) {
        let alive: foldhash::HashSet<_> = tokens.map(|digest| digest.id()).collect();
        if self.table.read().counts.keys().all(|root| alive.contains(root)) {
            return;
        }
        let removed = self.remove(|child| !alive.contains(&child.root().id()));
        store.discard(removed.iter().map(|child| store.delete(Kind::Child, &child.row_id())));
    }

    /// Removes a child and all below it. Returns the rows to delete.
    pub fn revoke(&self, id: ChildId, store: &Store) -> Vec<Write> {
        let removed = self.remove(|child| child.is_within(id));
        removed.iter().map(|child| store.delete(Kind::Child, &child.row_id())).collect()
    }

    /// Forgets the expired, and moves back the times of those that were made while the clock was
    /// ahead. Returns the rows to write.
    pub fn expire(&self, store: &Store) -> Vec<Write> {
        let (clock, mut rows) = (&self.clock, Vec::new());
        let now = clock.now();
        for child in
            self.table.write().by_id.values_mut().filter(|child| child.terms.issued > Some(now))
        {
            let Terms { expires, issued: Some(issued), .. } = child.terms else { continue };
            // To write it again could undo its revocation by another host.
            let by = clock.correction(issued).filter(|_| store.cluster().is_none());
            let Some(by) = by else { continue };
            let terms =
                Terms { expires: expires - by, issued: Some(issued - by), ..child.terms.clone() };
            *child = Arc::new(Child::new(child.lineage.clone(), terms));
            rows.push(child.row(store));
        }
        let expired = self.remove(|Child { terms, .. }| {
            terms.expires <= now && clock.has_surely_passed(terms.expires, terms.issued)
        });
        rows.extend(expired.iter().map(|child| store.delete(Kind::Child, &child.row_id())));
        rows
    }

    /// For once a second. Returns those whose tether is gone for good.
    ///
    /// It counts calls and not time, so a machine that sleeps cuts no tether.
    pub fn adrift(&self, store: &Store) -> Vec<Arc<Child>> {
        let is_adrift = |child: &&Arc<Child>| {
            let elsewhere = store.cluster().zip(child.tethered_elsewhere(store));
            if elsewhere.is_some_and(|(cluster, host)| cluster.is_host_running(host)) {
                child.feel_tether();
            }
            child.terms.tethered && child.seconds_untethered.fetch_add(1, Ordering::Relaxed) > SLACK
        };
        self.table.read().by_id.values().filter(is_adrift).cloned().collect()
    }

    fn remove(&self, goes: impl Fn(&Child) -> bool) -> Vec<Arc<Child>> {
        let Table { by_id, counts } = &mut *self.table.write();
        let removed: Vec<_> = by_id.extract_if(|_, child| goes(child)).map(|(_, c)| c).collect();
        for child in &removed {
            counts.entry(child.root().id()).and_modify(|count| *count -= 1);
        }
        counts.retain(|_, count| *count > 0);
        removed
    }
}

impl Table {
    fn has_parent(&self, child: &Child) -> bool {
        let [_, .., parent, _] = &child.lineage[..] else { return true };
        self.by_id.contains_key(&parent.id())
    }

    fn check_room(&self, child: &Child) -> Result<(), Refusal> {
        if !self.has_parent(child) {
            return Err(Refusal::unauthorized());
        }
        if self.counts.get(&child.root().id()).is_some_and(|count| *count >= MOST_CHILDREN) {
            return Err(Code::LimitExceeded.because(format!(
                "an agent may have {MOST_CHILDREN} child tokens; revoke some, or let them expire"
            )));
        }
        Ok(())
    }

    fn insert(&mut self, child: Arc<Child>) {
        let count = self.counts.entry(child.root().id()).or_default();
        *count += usize::from(self.by_id.insert(child.id(), child).is_none());
    }
}

impl Child {
    pub(super) fn new(lineage: Vec<TokenDigest>, terms: Terms) -> Self {
        Self { lineage, terms, seconds_untethered: AtomicU32::new(0) }
    }

    fn of_row(id: &[u8], terms: Terms) -> Option<Self> {
        let lineage = Vec::from_iter(id.as_chunks().0.iter().copied().map(TokenDigest));
        (lineage.len() > 1).then(|| Self::new(lineage, terms))
    }

    pub fn id(&self) -> ChildId {
        self.digest().id()
    }

    pub fn expires(&self) -> Timestamp {
        self.terms.expires
    }

    /// Whether it is the token `id`, or was made from it, directly or not.
    pub fn is_within(&self, id: ChildId) -> bool {
        self.lineage_ids().any(|own| own == id)
    }

    /// From the agent's own token down to this one.
    pub fn lineage_ids(&self) -> impl Iterator<Item = ChildId> {
        self.lineage.iter().map(TokenDigest::id)
    }

    /// Under a launcher: the launcher's own child that it is or comes from.
    pub fn task(&self, agent: &Agent) -> Option<ChildId> {
        agent.launcher.then(|| if self.terms.home { HOME_TASK } else { self.lineage[1].id() })
    }

    pub fn is_tethered(&self) -> bool {
        self.terms.tethered
    }

    /// The other host of a cluster that made it, and so looks after its tether.
    pub fn tethered_elsewhere(&self, store: &Store) -> Option<HostId> {
        self.terms.host.filter(|host| store.cluster().is_some_and(|it| it.host != *host))
    }

    pub fn feel_tether(&self) {
        self.seconds_untethered.store(0, Ordering::Relaxed);
    }

    pub fn row(&self, store: &Store) -> Write {
        store.put(Kind::Child, &self.row_id(), self.terms.expires, &self.terms)
    }

    pub(super) fn lineage(&self) -> &[TokenDigest] {
        &self.lineage
    }

    pub(super) fn root(&self) -> &TokenDigest {
        &self.lineage[0]
    }

    fn digest(&self) -> &TokenDigest {
        &self.lineage[self.lineage.len() - 1]
    }

    fn row_id(&self) -> Vec<u8> {
        self.lineage.iter().flat_map(|digest| digest.0).collect()
    }
}
