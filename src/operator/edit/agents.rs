//! Changes to agents.

use std::sync::Arc;
use std::time::Duration;

use super::{Applied, Edited, Editor};
use crate::audit::Action;
use crate::custody::vault::Effect;
use crate::identity::{Agent, DepositGrant, Grant, Pass, TemporaryGrant, Token};
use crate::model::{AgentName, Invalid, SecretName};
use crate::operator::{AgentInfo, Grants, OperatorError, Reply, Terms};

impl Editor<'_> {
    pub(super) fn add_agent(
        &mut self,
        name: &AgentName,
        grants: &Grants,
        resolve: &[SecretName],
        terms: Terms,
    ) -> Edited {
        if self.content.agents.contains_key(name) {
            return Err(OperatorError::AgentExists(name.clone()));
        }
        let (token, pass) = self.issue(terms, resolve)?;
        let action = Action::AgentAdd {
            agent: name.clone(),
            allow: grants.allow.clone().into(),
            expires: pass.expires,
            pinned_to: pass.uid,
            metrics: pass.metrics,
            deposit: texts(&grants.deposit),
            resolve: resolve.to_vec(),
            launcher: terms.launcher,
        };
        let agent = Agent {
            deposit: grants.deposit.clone(),
            resolve: resolve.to_vec(),
            launcher: terms.launcher,
            ..Agent::new(name.clone(), grants.allow.clone(), pass, self.now)
        };
        Ok(Applied { action, reply: self.put_agent(agent, Some(token))?, effect: Effect::Adds })
    }

    pub(super) fn remove_agent(&mut self, name: &AgentName) -> Edited {
        self.take_agent(name)?;
        Ok(Applied {
            action: Action::AgentRemove { agent: name.clone() },
            reply: Reply::Done,
            effect: Effect::Retires,
        })
    }

    pub(super) fn rotate_agent(&mut self, name: &AgentName, ttl: Option<Duration>) -> Edited {
        let old = self.take_agent(name)?;
        let lifetime = old.pass.expires.map(|end| end.duration_since(old.issued).unsigned_abs());
        let terms = Terms {
            ttl: ttl.or(lifetime),
            uid: old.pass.uid,
            metrics: old.pass.metrics,
            launcher: old.launcher,
        };
        let (token, pass) = self.issue(terms, &old.resolve)?;
        let reply = self
            .put_agent(Agent { pass, issued: self.now, needs_token: false, ..old }, Some(token))?;
        Ok(Applied {
            action: Action::AgentRotate { agent: name.clone(), expires: pass.expires },
            reply,
            effect: Effect::Retires,
        })
    }

    pub(super) fn grant(&mut self, name: &AgentName, add: &Grants, remove: &Grants) -> Edited {
        let mut agent = self.take_agent(name)?;
        let (held, mut removed) = (agent.allow.patterns(), remove.allow.patterns().to_vec());
        let clock = self.content.clock.clone();
        let is_lent = |pattern: &String| {
            agent.temporary_grants.iter().any(|grant| grant.allow.patterns().contains(pattern))
        };
        removed.retain(|pattern| held.contains(pattern) || !is_lent(pattern));
        agent.allow = Grant::try_from(revised(held, add.allow.patterns(), &removed)?)?;
        agent.temporary_grants.retain(|grant| {
            !clock.has_surely_passed(grant.until, grant.since)
                && !remove.allow.patterns().iter().any(|gone| grant.allow.patterns().contains(gone))
        });
        if let Some(covered) = remove.allow.patterns().iter().find(|pattern| {
            agent.allow.allows(pattern)
                || agent.temporary_grants.iter().any(|grant| grant.allow.allows(pattern))
        }) {
            let all = agent.temporary_grants.iter().map(|grant| &grant.allow).chain([&agent.allow]);
            let held = all.flat_map(Grant::patterns).cloned().collect::<Vec<_>>().join(" ");
            return Err(OperatorError::StillGranted { pattern: covered.clone(), held });
        }
        let deposit = revised(&agent.deposit, &add.deposit, &remove.deposit)?;
        let action = Action::AgentGrant {
            agent: name.clone(),
            allow: agent.allow.clone().into(),
            deposit: texts(&deposit),
        };
        let only_adds = remove.allow.patterns().is_empty() && remove.deposit.is_empty();
        let reply = self.put_agent(Agent { deposit, ..agent }, None)?;
        Ok(Applied {
            action,
            reply,
            effect: if only_adds { Effect::Adds } else { Effect::Retires },
        })
    }

    /// Each pattern is a grant of its own, so that it can be taken back alone.
    pub(super) fn lend(&mut self, name: &AgentName, allow: &Grant, length: Duration) -> Edited {
        let (now, until) = (self.now, self.expiry(Some(length))?.unwrap_or(self.now));
        let grant = |pattern: &String| {
            Ok::<_, Invalid>(TemporaryGrant {
                allow: vec![pattern.clone()].try_into()?,
                until,
                since: Some(now),
            })
        };
        let new = allow.patterns().iter().map(grant).collect::<Result<Vec<_>, _>>()?;
        let clock = self.content.clock.clone();
        let action = Action::AgentLend { agent: name.clone(), allow: allow.clone().into(), until };
        self.alter(name, action, Effect::Retires, |agent| {
            agent.temporary_grants.retain(|old| {
                !clock.has_surely_passed(old.until, old.since)
                    && !allow.patterns().contains(&old.allow.patterns()[0])
            });
            agent.temporary_grants.extend(new);
        })
    }

    pub(super) fn suspend(&mut self, name: &AgentName) -> Edited {
        self.alter(name, Action::AgentSuspend { agent: name.clone() }, Effect::Retires, |agent| {
            agent.suspended = true
        })
    }

    pub(super) fn resume(&mut self, name: &AgentName) -> Edited {
        self.alter(name, Action::AgentResume { agent: name.clone() }, Effect::Adds, |agent| {
            (agent.suspended, agent.resumptions) = (false, agent.resumptions + 1);
        })
    }

    pub(super) fn untaint(&mut self, name: &AgentName) -> Edited {
        self.alter(name, Action::AgentUntaint { agent: name.clone() }, Effect::Adds, |agent| {
            agent.clearances += 1
        })
    }

    fn alter(
        &mut self,
        name: &AgentName,
        action: Action,
        effect: Effect,
        change: impl FnOnce(&mut Agent),
    ) -> Edited {
        let mut agent = self.take_agent(name)?;
        change(&mut agent);
        Ok(Applied { action, reply: self.put_agent(agent, None)?, effect })
    }

    fn issue(
        &self,
        Terms { ttl, uid, metrics, .. }: Terms,
        resolve: &[SecretName],
    ) -> Result<(Token, Pass), Invalid> {
        let token = if resolve.is_empty() { Token::for_agent() } else { Token::for_resolver() };
        let pass = Pass { digest: token.digest(), expires: self.expiry(ttl)?, uid, metrics };
        Ok((token, pass))
    }

    fn take_agent(&mut self, name: &AgentName) -> Result<Agent, OperatorError> {
        let agent = self.content.agents.remove(name).map(Arc::unwrap_or_clone);
        agent.ok_or_else(|| OperatorError::NoSuchAgent(name.clone()))
    }

    /// A token that a model holds must never be one that can fetch a key.
    fn put_agent(&mut self, agent: Agent, token: Option<Token>) -> Result<Reply, OperatorError> {
        let has_others = !agent.allow.patterns().is_empty()
            || !agent.deposit.is_empty()
            || agent.pass.metrics
            || !agent.temporary_grants.is_empty();
        if has_others && !agent.resolve.is_empty() {
            return Err(OperatorError::MixedGrants);
        }
        let reply = Reply::Agent(AgentInfo::new(&agent, &self.content.clock), token);
        self.content.agents.insert(agent.name.clone(), Arc::new(agent));
        Ok(reply)
    }
}

/// Removing what is not held is an error, or `--remove delete_repo` would seem to work on `*`.
fn revised<T: Clone + PartialEq + ToString>(
    held: &[T],
    add: &[T],
    remove: &[T],
) -> Result<Vec<T>, OperatorError> {
    if let Some(absent) = remove.iter().find(|grant| !held.contains(grant)) {
        let held = held.iter().map(T::to_string).collect::<Vec<_>>().join(" ");
        return Err(OperatorError::NotGranted { pattern: absent.to_string(), held });
    }
    let new = add.iter().filter(|grant| !held.contains(grant) || remove.contains(grant));
    Ok(held.iter().filter(|grant| !remove.contains(grant)).chain(new).cloned().collect())
}

fn texts(grants: &[DepositGrant]) -> Vec<String> {
    grants.iter().map(ToString::to_string).collect()
}
