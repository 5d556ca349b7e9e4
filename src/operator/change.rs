//! Applying a [`Change`] to a copy of the vault's content. No I/O.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{AgentInfo, Change, OperatorError, Reply, SecretInfo, Terms};
use crate::audit::{Action, Digests};
use crate::custody::Secret;
use crate::custody::vault::{Backup, Content, Entry};
use crate::identity::{Agent, Grant, Pass, Token};
use crate::model::{AgentName, Host, Invalid, SecretName};

/// A change that has been made to the copy, and not yet stored.
pub struct Applied {
    pub action: Action,
    pub reply: Reply,
    pub backup: Backup,
}

pub struct Editor<'a> {
    pub content: &'a mut Content,
    pub digests: &'a Digests,
    pub now: Timestamp,
}

impl Editor<'_> {
    pub fn apply(mut self, change: &Change) -> Result<Applied, OperatorError> {
        match change {
            Change::SetSecret { name, value, domains } => {
                self.set_secret(name, value.try_into()?, domains)
            }
            Change::RemoveSecret { name } => {
                self.take_secret(name)?;
                Ok(retiring(Action::SecretRemove { secret: name.clone() }, Reply::Done))
            }
            Change::RenameSecret { name, to } => {
                let (secret, entry) = self.take_secret(name)?;
                if self.content.secrets.contains_key(to) {
                    return Err(OperatorError::SecretExists(to.clone()));
                }
                let reply = self.put_secret(to.clone(), entry);
                Ok(keeping(Action::SecretRename { secret, to: to.clone() }, reply))
            }
            Change::BindSecret { name, domains } => {
                let (secret, entry) = self.take_secret(name)?;
                let domains = distinct(domains);
                let reply =
                    self.put_secret(secret.clone(), Entry { domains: domains.clone(), ..entry });
                Ok(keeping(Action::SecretBind { secret, domains }, reply))
            }
            Change::AddAgent { name, allow, terms } => self.add_agent(name, allow, *terms),
            Change::RemoveAgent { name } => {
                self.take_agent(name)?;
                Ok(retiring(Action::AgentRemove { agent: name.clone() }, Reply::Done))
            }
            Change::RotateAgent { name, ttl } => self.rotate_agent(name, *ttl),
            Change::Grant { name, add, remove } => self.grant(name, add, remove),
        }
    }

    fn set_secret(
        &mut self,
        name: &SecretName,
        value: Secret,
        domains: &[Host],
    ) -> Result<Applied, OperatorError> {
        let (created, mut bound) = match self.content.secrets.remove(name) {
            Some(old) => (old.created, old.domains),
            None => (self.now, Vec::new()),
        };
        if !domains.is_empty() {
            bound = distinct(domains);
        }
        let fingerprint = value.fingerprint(self.digests);
        let action =
            Action::SecretSet { secret: name.clone(), domains: bound.clone(), fingerprint };
        let entry = Entry { value: Arc::new(value), domains: bound, created, updated: self.now };
        Ok(keeping(action, self.put_secret(name.clone(), entry)))
    }

    fn add_agent(
        &mut self,
        name: &AgentName,
        allow: &Grant,
        terms: Terms,
    ) -> Result<Applied, OperatorError> {
        if self.content.agents.contains_key(name) {
            return Err(OperatorError::AgentExists(name.clone()));
        }
        let (token, pass) = self.issue(terms)?;
        let action = Action::AgentAdd {
            agent: name.clone(),
            allow: allow.clone().into(),
            expires: pass.expires,
            pinned_to: pass.uid,
            metrics: pass.metrics,
        };
        let agent = Agent { name: name.clone(), allow: allow.clone(), pass, issued: self.now };
        Ok(keeping(action, self.put_agent(agent, Some(token))))
    }

    fn rotate_agent(
        &mut self,
        name: &AgentName,
        ttl: Option<Duration>,
    ) -> Result<Applied, OperatorError> {
        let old = self.take_agent(name)?;
        let lifetime = old.pass.expires.map(|end| end.duration_since(old.issued).unsigned_abs());
        let (token, pass) = self.issue(Terms {
            ttl: ttl.or(lifetime),
            uid: old.pass.uid,
            metrics: old.pass.metrics,
        })?;
        let action = Action::AgentRotate { agent: name.clone(), expires: pass.expires };
        Ok(retiring(action, self.put_agent(Agent { pass, issued: self.now, ..old }, Some(token))))
    }

    fn grant(
        &mut self,
        name: &AgentName,
        add: &Grant,
        remove: &Grant,
    ) -> Result<Applied, OperatorError> {
        let agent = self.take_agent(name)?;
        let held = agent.allow.patterns();
        // Otherwise `--remove delete_repo` would seem to work on an agent that holds `*`.
        if let Some(absent) = remove.patterns().iter().find(|pattern| !held.contains(pattern)) {
            return Err(OperatorError::NotGranted {
                pattern: absent.clone(),
                held: held.join(" "),
            });
        }
        let kept = held.iter().filter(|pattern| !remove.patterns().contains(pattern));
        let allow = Grant::try_from(kept.chain(add.patterns()).cloned().collect::<Vec<_>>())?;
        if let Some(covered) = remove.patterns().iter().find(|pattern| allow.allows(pattern)) {
            return Err(OperatorError::StillGranted {
                pattern: covered.clone(),
                held: allow.patterns().join(" "),
            });
        }
        let action = Action::AgentGrant { agent: name.clone(), allow: allow.clone().into() };
        let reply = self.put_agent(Agent { allow, ..agent }, None);
        Ok(if remove.patterns().is_empty() {
            keeping(action, reply)
        } else {
            retiring(action, reply)
        })
    }

    fn issue(&self, Terms { ttl, uid, metrics }: Terms) -> Result<(Token, Pass), Invalid> {
        let expires = ttl.map(|ttl| self.now.checked_add(ttl)).transpose();
        let expires = expires.map_err(|_| Invalid("the ttl is too long"))?;
        let token = Token::for_agent();
        let pass = Pass { digest: token.digest(), expires, uid, metrics };
        Ok((token, pass))
    }

    fn take_secret(&mut self, name: &SecretName) -> Result<(SecretName, Entry), OperatorError> {
        self.content
            .secrets
            .remove_entry(name)
            .ok_or_else(|| OperatorError::NoSuchSecret(name.clone()))
    }

    fn put_secret(&mut self, name: SecretName, entry: Entry) -> Reply {
        let reply = Reply::Secret(SecretInfo::new(&name, &entry, self.digests));
        self.content.secrets.insert(name, entry);
        reply
    }

    fn take_agent(&mut self, name: &AgentName) -> Result<Agent, OperatorError> {
        let agent = self.content.agents.remove(name).map(Arc::unwrap_or_clone);
        agent.ok_or_else(|| OperatorError::NoSuchAgent(name.clone()))
    }

    fn put_agent(&mut self, agent: Agent, token: Option<Token>) -> Reply {
        let reply = Reply::Agent(AgentInfo::from(&agent), token);
        self.content.agents.insert(agent.name.clone(), Arc::new(agent));
        reply
    }
}

fn keeping(action: Action, reply: Reply) -> Applied {
    Applied { action, reply, backup: Backup::Previous }
}

fn retiring(action: Action, reply: Reply) -> Applied {
    Applied { action, reply, backup: Backup::Current }
}

fn distinct(domains: &[Host]) -> Vec<Host> {
    std::collections::BTreeSet::from_iter(domains).into_iter().cloned().collect()
}

impl SecretInfo {
    pub(super) fn new(name: &SecretName, entry: &Entry, digests: &Digests) -> Self {
        Self {
            name: name.clone(),
            domains: entry.domains.clone(),
            fingerprint: entry.value.fingerprint(digests).to_string(),
            has_control_character: entry.value.has_control_character(),
            created: entry.created,
            updated: entry.updated,
        }
    }
}

impl From<&Agent> for AgentInfo {
    fn from(agent: &Agent) -> Self {
        let Agent { name, allow, pass, issued } = agent.clone();
        Self { name, allow, issued, expires: pass.expires, uid: pass.uid, metrics: pass.metrics }
    }
}
