//! URLs on storage hosts that answers have handed out. Each passes briefly, for the token that got it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::gate::AgentState;
use crate::identity::Caller;
use crate::manifest::{Endpoint, Operation};
use crate::model::{AgentName, ChildId, OperationName};
use crate::request::Draft;

pub const LIFETIME: Duration = Duration::from_secs(300);
/// For each agent. Beyond that, the oldest go.
const MOST_TICKETS: usize = 4096;

#[derive(Default)]
pub struct Tickets(Mutex<HashMap<AgentName, VecDeque<Arc<Ticket>>>>);

pub struct Ticket {
    /// Stands for the token, the method and the URL.
    request: [u8; 32],
    expires: Instant,
    pub operation: OperationName,
    /// What the rules were asked with.
    agent_state: AgentState,
    /// What the API said to send along. The agent never sees them.
    pub(super) headers: HeaderMap,
}

/// One call, as far as its answer can hand out URLs.
pub(super) struct Issuer {
    agent: AgentName,
    token: ChildId,
    agent_state: AgentState,
    pub operation: Arc<Operation>,
}

impl Issuer {
    pub fn new(caller: &Caller, operation: &Arc<Operation>, agent_state: AgentState) -> Self {
        let (agent, token) = (caller.agent().name.clone(), caller.token_id());
        Self { agent, token, agent_state, operation: operation.clone() }
    }

    /// Does nothing unless `url` is on one of the service's storage hosts.
    pub fn hand_out(&self, tickets: &Tickets, method: &Method, url: &str, headers: HeaderMap) {
        let Some((origin, target)) = split(url) else { return };
        if self.operation.service.storage.contains(&origin) {
            let (request, operation) =
                (digest(self.token, method, &(origin + &target)), self.operation.name.clone());
            let (expires, agent_state) = (Instant::now() + LIFETIME, self.agent_state.clone());
            tickets.add(&self.agent, Ticket { request, expires, operation, agent_state, headers });
        }
    }
}

impl Tickets {
    /// `url` is asked for only if the agent has any.
    pub fn find(
        &self,
        caller: &Caller,
        method: &Method,
        url: impl FnOnce() -> String,
    ) -> Option<Arc<Ticket>> {
        let all = self.0.lock();
        let own = all.get(&caller.agent().name)?;
        let (request, now) = (digest(caller.token_id(), method, &url()), Instant::now());
        own.iter().rev().find(|it| it.request == request && it.expires > now).cloned()
    }

    /// A write passes once, and only if its agent has read nothing since the rules allowed it.
    pub(super) fn redeem(&self, draft: &Draft, now: AgentState) -> Option<Arc<Ticket>> {
        let (caller, method) = (draft.caller(), &draft.operation().method);
        let ticket = self.find(caller, method, || draft.url())?;
        if method.is_safe() {
            return Some(ticket);
        }
        let mut all = self.0.lock();
        let own = all.get_mut(&caller.agent().name)?;
        own.remove(own.iter().position(|it| Arc::ptr_eq(it, &ticket))?);
        (!now.has_read_since(&ticket.agent_state)).then_some(ticket)
    }

    pub fn sweep(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, own| {
            own.retain(|ticket| ticket.expires > now);
            !own.is_empty()
        });
    }

    fn add(&self, agent: &AgentName, ticket: Ticket) {
        let mut all = self.0.lock();
        let own = all.entry(agent.clone()).or_default();
        if own.len() == MOST_TICKETS {
            own.pop_front();
        }
        own.push_back(ticket.into());
    }
}

fn digest(token: ChildId, method: &Method, url: &str) -> [u8; 32] {
    Sha256::new_with_prefix(token.0).chain_update(format!("{method} {url}")).finalize().into()
}

/// A URL's origin, and the target that a client sends for it.
fn split(url: &str) -> Option<(String, String)> {
    let url = url.split('#').next()?;
    let start = url.find("://")? + 3;
    let (origin, rest) =
        url.split_at(url[start..].find(['/', '?']).map_or(url.len(), |at| start + at));
    let (slash, rest) = (if rest.starts_with('/') { "" } else { "/" }, rest.trim_end_matches('?'));
    Some((Endpoint::parse(origin).ok()?.0.origin(), format!("{slash}{rest}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Agent;
    use crate::model::RequestContext;

    #[test]
    fn a_url_is_split_as_a_client_would() {
        for (url, expected) in [
            (
                "HTTPS://Files.Example.com:443/a%2Fb?s=1#top",
                Some(("https://files.example.com", "/a%2Fb?s=1")),
            ),
            ("https://files.example.com?s=1", Some(("https://files.example.com", "/?s=1"))),
            ("https://files.example.com@evil.example/a", None),
            ("https://files.example.com\\@evil.example/a", None),
            ("//files.example.com/a", None),
            ("/a?next=https://files.example.com/", None),
        ] {
            assert_eq!(split(url), expected.map(|(a, b)| (a.to_owned(), b.to_owned())), "{url}");
        }
    }

    #[test]
    fn a_ticket_ends_with_its_time_or_when_too_many_follow_it() {
        let (agent, context) = (Arc::new(Agent::of_daemon()), RequestContext::local());
        let (caller, tickets) = (Caller::standing_in(&agent, &context), Tickets::default());
        let add = |url: &str, lifetime| {
            let request = digest(caller.token_id(), &Method::GET, url);
            let (expires, operation) = (Instant::now() + lifetime, "logs".parse().unwrap());
            tickets.add(
                &agent.name,
                Ticket {
                    request,
                    expires,
                    operation,
                    agent_state: AgentState::default(),
                    headers: HeaderMap::new(),
                },
            );
        };
        let passes = |url: &str| tickets.find(&caller, &Method::GET, || url.into()).is_some();
        add("over", Duration::ZERO);
        add("first", LIFETIME);
        assert_eq!([passes("over"), passes("first")], [false, true]);
        (0..MOST_TICKETS).for_each(|_| add("later", LIFETIME));
        assert_eq!([passes("first"), passes("later")], [false, true]);
    }
}
