//! Changes to secrets.

use std::sync::Arc;

use super::{Applied, Edited, Editor};
use crate::audit::Action;
use crate::custody::vault::{Decoy, Effect, Entry, Metadata, Version};
use crate::custody::{Deposit, Secret};
use crate::model::{AgentName, Host, Invalid, Reference, SecretName};
use crate::operator::{Keeping, NewSecret, OperatorError, Reply, SecretInfo};

const MOST_DEPOSITS_PER_AGENT: usize = 1000;
const MOST_BYTES_PER_AGENT: usize = 2 << 20;

impl Editor<'_> {
    pub(super) fn set_secret(&mut self, new: &NewSecret, keeping: Keeping) -> Edited {
        let value = Secret::try_from(&new.value)?;
        if value.is_empty() {
            return Err(Invalid("the value is empty; type it at the prompt, or pipe it in").into());
        }
        let old = self.content.secrets.get(&new.name);
        let inherited =
            old.filter(|_| new.domains.is_empty()).map(|old| &old.current.binding.domains);
        self.replace(&new.name, value.into(), inherited.unwrap_or(&new.domains).clone(), keeping)
    }

    /// The value that it replaces is kept through any number of links, since each may be mistyped.
    pub(super) fn link_secret(
        &mut self,
        name: &SecretName,
        reference: &Reference,
        domains: &[Host],
        forget_previous: bool,
    ) -> Edited {
        reference.check()?;
        let old = self.content.secrets.remove(name);
        // A rollback would make an agent's value or a decoy the operator's own.
        let is_foreign = |old: &Entry| old.depositor.is_some() || old.decoy.is_some();
        if !forget_previous && old.as_ref().is_some_and(is_foreign) {
            return Err(OperatorError::SecretExists(name.clone()));
        }
        let inherited = old.as_ref().filter(|_| domains.is_empty());
        let domains = inherited.map_or(domains, |old| &old.current.binding.domains).to_vec();
        let current =
            Version::new(Arc::new(Secret::standing_for(reference)), domains, None, self.now)
                .referring(Some(reference.clone()));
        let action = Action::SecretLink {
            secret: name.clone(),
            reference: reference.clone(),
            domains: current.binding.domains.clone(),
            fingerprint: current.value.fingerprint(self.digests),
        };
        let created = old.as_ref().map_or(self.now, |old| old.created);
        let kept = old.iter().flat_map(Entry::versions);
        let previous = (kept.filter(|version| !forget_previous && !version.has_lapsed()))
            .min_by_key(|version| version.binding.reference.is_some())
            .cloned();
        let entry = Entry {
            current,
            previous,
            created,
            depositor: None,
            metadata: Metadata::new(),
            decoy: None,
        };
        Ok(self.put_secret(name.clone(), entry, action, Effect::Retires))
    }

    /// Puts each refresh token's successor in its place. A spent one is not worth a rollback.
    pub fn renew_secrets(&mut self) -> Applied {
        let (mut secrets, mut effect) = (Vec::new(), Effect::None);
        for (name, entry) in &mut self.content.secrets {
            for version in std::iter::once(&mut entry.current).chain(&mut entry.previous) {
                let Some(successor) = version.successor() else { continue };
                version.value = successor;
                secrets.push(name.clone());
                if !version.in_memory {
                    effect = Effect::Retires;
                }
            }
        }
        Applied { action: Action::SecretRenew { secrets }, reply: Reply::Done, effect }
    }

    pub(super) fn add_decoy(&mut self, new: &NewSecret, agent: Option<&AgentName>) -> Edited {
        if self.content.secrets.contains_key(&new.name) {
            return Err(OperatorError::SecretExists(new.name.clone()));
        }
        if let Some(agent) = agent.filter(|agent| !self.content.agents.contains_key(*agent)) {
            return Err(OperatorError::NoSuchAgent(agent.clone()));
        }
        self.store(&new.name, Arc::new((&new.value).try_into()?), Vec::new(), Keeping::default())?;
        let ((secret, entry), agent) = (self.take_secret(&new.name)?, agent.cloned());
        let entry = Entry { decoy: Some(Decoy { agent: agent.clone() }), ..entry };
        Ok(self.put_secret(
            secret.clone(),
            entry,
            Action::SecretDecoy { secret, agent },
            Effect::Adds,
        ))
    }

    pub(super) fn import_secrets(&mut self, all: &[NewSecret], overwrite: bool) -> Edited {
        let taken =
            all.iter().filter(|new| !overwrite && self.content.secrets.contains_key(&new.name));
        let taken: Vec<&str> = taken.map(|new| new.name.as_str()).collect();
        if !taken.is_empty() {
            return Err(OperatorError::WouldOverwrite(taken.join(", ")));
        }
        let store = |new: &NewSecret| {
            Ok(self
                .replace(
                    &new.name,
                    Arc::new((&new.value).try_into()?),
                    new.domains.clone(),
                    Keeping::default(),
                )?
                .action)
        };
        let secrets = all.iter().map(store).collect::<Result<_, OperatorError>>()?;
        Ok(Applied {
            action: Action::SecretImport { secrets },
            reply: Reply::Done,
            effect: Effect::Adds,
        })
    }

    /// An agent can replace only what it has deposited itself. Otherwise it could swap in a key of
    /// its own, and have other agents' calls go to an account that it controls.
    pub fn deposit(&mut self, deposit: Deposit, agent: &AgentName) -> Edited {
        let Deposit { name, value, domains, ttl, in_memory, metadata, is_capture } = deposit;
        let keeping = Keeping { ttl, in_memory, forget_previous: false };
        if is_capture {
            return self.replace(&name, value, domains, keeping);
        }
        let is_own = |entry: &&Entry| entry.depositor.as_ref() == Some(agent);
        if self.content.secrets.get(&name).is_some_and(|old| !is_own(&old)) {
            return Err(OperatorError::NotDepositor(name));
        }
        let applied = self.store(&name, value, domains, keeping)?;
        if let Some(entry) = self.content.secrets.get_mut(&name) {
            (entry.depositor, entry.metadata) = (Some(agent.clone()), metadata);
        }
        let own: Vec<&Entry> = self.content.secrets.values().filter(is_own).collect();
        let bytes: usize =
            own.iter().flat_map(|entry| entry.versions()).map(|version| version.value.len()).sum();
        if own.len() > MOST_DEPOSITS_PER_AGENT || bytes > MOST_BYTES_PER_AGENT {
            return Err(OperatorError::TooManyDeposits);
        }
        Ok(applied)
    }

    pub(super) fn remove_secret(&mut self, name: &SecretName) -> Edited {
        let (secret, _) = self.take_secret(name)?;
        Ok(Applied {
            action: Action::SecretRemove { secret },
            reply: Reply::Done,
            effect: Effect::Retires,
        })
    }

    pub(super) fn rename_secret(&mut self, name: &SecretName, to: &SecretName) -> Edited {
        let (secret, entry) = self.take_secret(name)?;
        if self.content.secrets.contains_key(to) {
            return Err(OperatorError::SecretExists(to.clone()));
        }
        Ok(self.put_secret(
            to.clone(),
            Entry { depositor: None, ..entry },
            Action::SecretRename { secret, to: to.clone() },
            Effect::Adds,
        ))
    }

    /// The previous value follows, or a rollback would bring back a domain that was taken away.
    /// A deposited secret becomes the operator's, or the next deposit would undo this.
    pub(super) fn bind_secret(&mut self, name: &SecretName, domains: &[Host]) -> Edited {
        let (secret, entry) = self.take_secret(name)?;
        let rebound = |old: Version| Version {
            in_memory: old.in_memory,
            lineage: old.lineage,
            ..Version::new(old.value, domains.to_vec(), old.binding.expires, old.updated)
                .referring(old.binding.reference)
        };
        let entry = Entry {
            current: rebound(entry.current),
            previous: entry.previous.map(rebound),
            depositor: None,
            ..entry
        };
        let action = Action::SecretBind {
            secret: secret.clone(),
            domains: entry.current.binding.domains.clone(),
        };
        Ok(self.put_secret(secret, entry, action, Effect::Retires))
    }

    /// Swaps the two values, so that doing it again undoes it.
    pub(super) fn roll_back_secret(&mut self, name: &SecretName) -> Edited {
        let (secret, entry) = self.take_secret(name)?;
        let previous = entry.previous.ok_or_else(|| OperatorError::NoPrevious(secret.clone()))?;
        let action = Action::SecretRollback {
            secret: secret.clone(),
            fingerprint: previous.value.fingerprint(self.digests),
        };
        Ok(self.put_secret(
            secret,
            Entry {
                current: previous,
                previous: Some(entry.current).filter(|replaced| !replaced.has_lapsed()),
                ..entry
            },
            action,
            Effect::Adds,
        ))
    }

    /// Stores a value on the operator's word, which takes nothing over from a depositor.
    fn replace(
        &mut self,
        name: &SecretName,
        value: Arc<Secret>,
        domains: Vec<Host>,
        mut keeping: Keeping,
    ) -> Edited {
        match self.content.secrets.get(name) {
            Some(old) if old.depositor.is_some() || old.decoy.is_some() => {
                keeping.forget_previous = true
            }
            // A forgotten flag must not put the next value of such a secret on disk.
            Some(old) => keeping.in_memory |= old.current.in_memory,
            None => {}
        }
        self.store(name, value, domains, keeping)
    }

    fn store(
        &mut self,
        name: &SecretName,
        value: Arc<Secret>,
        domains: Vec<Host>,
        keeping: Keeping,
    ) -> Edited {
        let Keeping { ttl, in_memory, forget_previous } = keeping;
        if in_memory && !self.has_memory {
            return Err(OperatorError::NoMemory);
        }
        let (fingerprint, expires) = (value.fingerprint(self.digests), self.expiry(ttl)?);
        let current = Version { in_memory, ..Version::new(value, domains, expires, self.now) };
        let domains = current.binding.domains.clone();
        let action = Action::SecretSet {
            secret: name.clone(),
            domains,
            fingerprint,
            expires,
            memory: in_memory,
        };

        let old = self.content.secrets.remove(name);
        let effect = match (
            old.as_ref().is_some_and(|old| old.versions().any(|version| !version.in_memory)),
            in_memory,
        ) {
            (true, _) if in_memory || forget_previous => Effect::Retires,
            (_, true) => Effect::None,
            (_, false) => Effect::Adds,
        };
        let created = old.as_ref().map_or(self.now, |old| old.created);
        let previous = old.filter(|_| !forget_previous).and_then(|old| {
            // A command that is run twice must not push out the value that it first replaced.
            let digest = |version: &Version| version.value.fingerprint(self.digests).to_string();
            let is_repeated = old.previous.is_some()
                && digest(&old.current) == digest(&current)
                && old.current.binding.domains == current.binding.domains
                && old.current.in_memory == in_memory;
            if old.current.has_lapsed() || is_repeated { old.previous } else { Some(old.current) }
        });
        let entry = Entry {
            current,
            previous,
            created,
            depositor: None,
            metadata: Metadata::new(),
            decoy: None,
        };
        Ok(self.put_secret(name.clone(), entry, action, effect))
    }

    fn take_secret(&mut self, name: &SecretName) -> Result<(SecretName, Entry), OperatorError> {
        self.content
            .secrets
            .remove_entry(name)
            .ok_or_else(|| OperatorError::NoSuchSecret(name.clone()))
    }

    fn put_secret(
        &mut self,
        name: SecretName,
        entry: Entry,
        action: Action,
        effect: Effect,
    ) -> Applied {
        let reply = Reply::Secret(SecretInfo::new(&name, &entry, self.digests));
        self.content.secrets.insert(name, entry);
        Applied { action, reply, effect }
    }
}
