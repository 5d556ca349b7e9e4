//! Changing a copy of the vault's content. No I/O.

mod agents;
mod expiry;
mod secrets;

use std::time::Duration;

use jiff::Timestamp;

pub use expiry::has_false_times;

use super::{Change, OperatorError, Reply};
use crate::audit::{Action, Digests};
use crate::custody::vault::{Content, Effect};
use crate::model::Invalid;

pub struct Editor<'a> {
    pub content: Content,
    pub digests: &'a Digests,
    pub now: Timestamp,
    /// Whether the content outlives this command.
    pub has_memory: bool,
}

/// A change that has been made to the copy, and not yet stored.
pub struct Applied {
    pub action: Action,
    pub reply: Reply,
    pub effect: Effect,
}

type Edited = Result<Applied, OperatorError>;

impl Editor<'_> {
    pub fn apply(&mut self, change: &Change) -> Edited {
        match change {
            Change::SetSecret { secret, keeping } => self.set_secret(secret, *keeping),
            Change::ImportSecrets { secrets, overwrite } => {
                self.import_secrets(secrets, *overwrite)
            }
            Change::LinkSecret { name, reference, domains, forget_previous } => {
                self.link_secret(name, reference, domains, *forget_previous)
            }
            Change::AddDecoy { secret, agent } => self.add_decoy(secret, agent.as_ref()),
            Change::RemoveSecret { name } => self.remove_secret(name),
            Change::RenameSecret { name, to } => self.rename_secret(name, to),
            Change::BindSecret { name, domains } => self.bind_secret(name, domains),
            Change::RollBackSecret { name } => self.roll_back_secret(name),
            Change::AddAgent { name, grants, resolve, terms } => {
                self.add_agent(name, grants, resolve, *terms)
            }
            Change::RemoveAgent { name } => self.remove_agent(name),
            Change::RotateAgent { name, ttl } => self.rotate_agent(name, *ttl),
            Change::Lend { name, allow, length } => self.lend(name, allow, *length),
            Change::Suspend { name } => self.suspend(name),
            Change::Resume { name } => self.resume(name),
            Change::Untaint { name } => self.untaint(name),
            Change::Grant { name, add, remove } => self.grant(name, add, remove),
        }
    }

    fn expiry(&self, ttl: Option<Duration>) -> Result<Option<Timestamp>, Invalid> {
        ttl.map(|ttl| self.now.checked_add(ttl))
            .transpose()
            .map_err(|_| Invalid("the ttl is too long"))
    }
}
