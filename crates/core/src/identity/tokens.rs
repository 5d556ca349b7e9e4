//! The bearer check.
//!
//! A token's digest picks one bucket of a table, and is compared in constant time with every slot
//! of that bucket, used or not. The work is the same for a good token and a bad one, and for one
//! agent or a million. The choice of bucket reveals only the hash of what the caller sent.

use std::sync::Arc;

use subtle::{ConditionallySelectable, ConstantTimeEq};

use super::{Agent, Bearer, Caller, Child, Children, Pass, TokenDigest};
use crate::clock::Clock;
use crate::model::{ChildId, Code, Peer, Refusal, RequestContext};

const SLOTS: usize = 8;

/// Every valid token's digest.
pub struct TokenTable {
    buckets: Vec<[Slot; SLOTS]>,
    holders: Vec<Holder>,
    children: Arc<Children>,
}

/// While the vault is locked, the passes are known and the agents are not.
type Holder = (Pass, Option<Arc<Agent>>);

#[derive(Clone, Copy, Default)]
struct Slot {
    digest: [u64; 4],
    /// One more than the holder's position; 0 in an unused slot.
    holder: u32,
    /// One more than the uid that the token is pinned to; 0 if it has none.
    pin: u64,
}

impl TokenTable {
    pub fn of_agents(agents: impl Iterator<Item = Arc<Agent>>, children: Arc<Children>) -> Self {
        Self::new(agents.map(|agent| (agent.pass, Some(agent))).collect(), children)
    }

    pub fn of_passes(passes: &[Pass], children: Arc<Children>) -> Self {
        Self::new(passes.iter().map(|pass| (*pass, None)).collect(), children)
    }

    fn new(mut holders: Vec<Holder>, children: Arc<Children>) -> Self {
        // Random digests fit a small table. The header of a locked vault is not yet
        // authenticated, though, so its digests may be crafted to fit none.
        let mut sizes = (0..8).map(|doublings| holders.len().div_ceil(4).max(1) << doublings);
        let buckets = sizes.find_map(|size| fill(size, &holders)).unwrap_or_else(|| {
            holders.clear();
            vec![Default::default()]
        });
        Self { buckets, holders, children }
    }

    pub fn authenticate(&self, token: &[u8], context: RequestContext) -> Result<Bearer, Refusal> {
        let digest = TokenDigest::of(token);
        let bearer = Bearer { digest, root: digest.id(), context };
        let ((pass, _), _) = self.holder(&bearer)?;
        Ok(Bearer { root: pass.digest.id(), ..bearer })
    }

    /// Checks the token again, since it may have been revoked while the request's body arrived.
    pub fn identify<'a>(&'a self, bearer: &'a Bearer) -> Result<Caller<'a>, Refusal> {
        match self.holder(bearer)? {
            ((_, Some(agent)), child) => Ok(Caller {
                agent,
                child,
                context: &bearer.context,
                is_daemon: false,
                clock: self.clock(),
            }),
            ((_, None), _) => Err(Refusal::locked()),
        }
    }

    pub fn may_read_metrics(&self, bearer: &Bearer) -> bool {
        matches!(self.holder(bearer), Ok(((pass, _), None)) if pass.metrics)
    }

    /// Whether the token is the one with this id, or was made from it.
    pub fn is_within(&self, bearer: &Bearer, id: ChildId) -> bool {
        bearer.token_id() == id
            || self.children.find(&bearer.digest).is_some_and(|child| child.is_within(id))
    }

    pub fn children(&self) -> &Children {
        &self.children
    }

    pub fn clock(&self) -> &Clock {
        &self.children.clock
    }

    /// A child's token is as good as the agent's token that it was made from.
    fn holder(&self, bearer: &Bearer) -> Result<(&Holder, Option<Arc<Child>>), Refusal> {
        let child = self.children.find(&bearer.digest);
        let digest = child.as_ref().map_or(&bearer.digest, |child| child.root()).words();
        let (mut found, mut pin) = (0, 0);
        for slot in &self.buckets[bucket_of(&digest, self.buckets.len())] {
            let differing =
                slot.digest.iter().zip(digest).fold(0, |bits, (own, given)| bits | (own ^ given));
            let is_match = differing.ct_eq(&0);
            found.conditional_assign(&slot.holder, is_match);
            pin.conditional_assign(&slot.pin, is_match);
        }
        // Whoever has stolen a pinned token learns nothing, not even that it is one.
        let own = match bearer.context.peer {
            Peer::Socket { uid, .. } => pin_of(Some(uid)),
            _ => pin_of(None),
        };
        found.conditional_assign(&0, !(pin.ct_eq(&0) | pin.ct_eq(&own)));
        let Some(holder @ (pass, agent)) =
            found.checked_sub(1).map(|at| &self.holders[at as usize])
        else {
            return Err(Refusal::unauthorized());
        };
        let (clock, issued) = (self.clock(), agent.as_ref().map(|agent| agent.issued));
        if child.as_ref().is_some_and(|child| clock.has_passed(child.expires(), child.terms.issued))
        {
            return Err(Code::Unauthorized.because("this child token has expired"));
        }
        if pass.expires.is_some_and(|expires| clock.has_passed(expires, issued)) {
            let message = "this token has expired; the operator can run `enigmagent agent rotate`";
            return Err(Code::Unauthorized.because(message));
        }
        Ok((holder, child))
    }
}

fn fill(size: usize, holders: &[Holder]) -> Option<Vec<[Slot; SLOTS]>> {
    let mut buckets = vec![[Slot::default(); SLOTS]; size];
    for ((pass, _), holder) in holders.iter().zip(1..) {
        let digest = pass.digest.words();
        let free = buckets[bucket_of(&digest, size)].iter_mut().find(|slot| slot.holder == 0)?;
        *free = Slot { digest, holder, pin: pin_of(pass.uid) };
    }
    Some(buckets)
}

fn pin_of(uid: Option<u32>) -> u64 {
    uid.map_or(0, |uid| u64::from(uid) + 1)
}

fn bucket_of(digest: &[u64; 4], buckets: usize) -> usize {
    ((u128::from(digest[0]) * buckets as u128) >> 64) as usize
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;

    fn bearer(token: &str) -> Bearer {
        let context = RequestContext::new(Peer::Socket { uid: 1000, pid: None });
        let digest = TokenDigest::of(token.as_bytes());
        Bearer { digest, root: digest.id(), context }
    }

    fn agent(name: &str, expires: Option<Timestamp>) -> Arc<Agent> {
        let pass = Pass { digest: bearer(name).digest, expires, uid: None, metrics: false };
        Arc::new(Agent::new(name.parse().unwrap(), Default::default(), pass, Timestamp::UNIX_EPOCH))
    }

    #[test]
    fn each_of_many_tokens_finds_its_own_agent_and_no_other_token_finds_any() {
        for count in [0, 1, 9, 20_000] {
            let tokens = TokenTable::of_agents(
                (0..count).map(|n| agent(&format!("a{n}"), None)),
                Arc::default(),
            );
            for name in (0..count).map(|n| format!("a{n}")) {
                let (good, bad) = (bearer(&name), bearer(&format!("{name}x")));
                assert_eq!(tokens.identify(&good).ok().unwrap().agent().name.as_str(), name);
                assert_eq!(tokens.identify(&bad).err().unwrap().code, Code::Unauthorized);
            }
            assert!(tokens.identify(&bearer("")).is_err());
        }
    }

    #[test]
    fn a_token_works_until_it_expires() {
        let hour = SignedDuration::from_hours(1);
        let agents =
            [agent("a", Some(Timestamp::now() + hour)), agent("b", Some(Timestamp::now() - hour))];
        let tokens = TokenTable::of_agents(agents.into_iter(), Arc::default());
        assert_eq!(["a", "b"].map(|name| tokens.holder(&bearer(name)).is_ok()), [true, false]);
    }

    #[test]
    fn a_crafted_header_cannot_make_the_table_grow_without_end() {
        let tokens = TokenTable::of_passes(&[agent("a", None).pass; 100], Arc::default());
        assert_eq!(tokens.buckets.len(), 1);
    }
}
