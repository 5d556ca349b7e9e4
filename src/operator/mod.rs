//! The operator's side: the one writer of the vault.
//!
//! The daemon has an [`Operator`] behind its socket. When no daemon runs, the CLI takes the lock
//! and makes its own, so both ways run the same code.

mod change;
mod command;
mod reload;
mod serving;

use std::sync::Arc;

use jiff::{Timestamp, Unit};

pub use command::{AgentInfo, Carried, Change, Command, Order, Reply, SecretInfo, Status, Terms};

use crate::audit::{Action, AuditError, Event, Log};
use crate::custody::Session;
use crate::custody::vault::{Vault, VaultError};
use crate::model::{AgentName, Invalid, SecretName, Visit};
use crate::sys::{Dir, FileError, Key, Layout, Lock};
use change::{Applied, Editor};
use serving::Serving;

pub struct Operator {
    layout: Layout,
    lock: Lock,
    audit: Arc<Log>,
    /// Kept between commands only by an unlocked daemon.
    open: Option<Open>,
    serving: Option<Serving>,
}

struct Open {
    vault: Vault,
    session: Arc<Session>,
}

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the daemon is not running; start it with `enigmagent serve`")]
    NoDaemon,
    #[error("the old manifest is still in force, because the new one has errors:\n{0}")]
    BadManifest(String),
    #[error(
        "the old manifest is still in force, because a change of the port, of TLS on or off, or of the socket's mode or group needs a restart"
    )]
    NeedsRestart,
    #[error("{} holds another vault's audit log; move its files away, and run this again", .0.display())]
    ForeignLog(std::path::PathBuf),
    #[error("there is no secret {0}; `enigmagent secret list` shows the names")]
    NoSuchSecret(SecretName),
    #[error("there is a secret {0} already; remove it first, or choose another name")]
    SecretExists(SecretName),
    #[error("there is no agent {0}; `enigmagent agent list` shows the names")]
    NoSuchAgent(AgentName),
    #[error("there is an agent {0} already; `enigmagent agent rotate {0}` gives it a new token")]
    AgentExists(AgentName),
    #[error("the agent holds no grant `{pattern}`, so nothing was changed; its grants are: {held}")]
    NotGranted { pattern: String, held: String },
    #[error(
        "a wider grant would still allow `{pattern}`, so nothing was changed; remove that too: {held}"
    )]
    StillGranted { pattern: String, held: String },
}

impl Operator {
    /// The one lock over vault and log, or `None` if another process has it.
    pub fn try_lock(layout: &Layout) -> Result<Option<Lock>, FileError> {
        Dir::open(&layout.state)?.try_lock("lock")
    }

    pub fn new(layout: &Layout, lock: Lock) -> Result<Self, OperatorError> {
        let audit = Arc::new(Log::open(&layout.audit)?);
        Ok(Self { layout: layout.clone(), lock, audit, open: None, serving: None })
    }

    /// Makes the vault, and begins its log. Returns the data key.
    pub fn init(self, passphrase: &[u8], visit: &Visit) -> Result<Key, OperatorError> {
        Vault::check_absent(&self.layout.vault())?;
        if self.audit.written().seq > 0 {
            return Err(OperatorError::ForeignLog(self.layout.audit));
        }
        let vault = Vault::create(&self.layout.vault(), passphrase, &self.lock)?;
        self.audit.set_key(Some(&vault.content().audit_key));
        self.record(visit, &Action::Init)?;
        Ok(vault.key().clone())
    }

    /// Carries out an order. This blocks on the disk, and for `lock` on calls in flight.
    pub fn execute(&mut self, order: &Order, visit: &Visit) -> Result<Reply, OperatorError> {
        if matches!(order.command, Command::Reload) {
            return self.reload(Some(visit));
        }
        let was_open = self.open.is_some();
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.open_vault(&order.key.0)?,
        };
        let revision = open.vault.header().revision;
        let reply = match &order.command {
            Command::Status => self.status(&open, was_open),
            Command::Lock => return self.lock(open, visit),
            Command::Unlock => self
                .serving()
                .and_then(|_| Ok(self.record(visit, &Action::Unlock)?))
                .map(|()| Reply::Done),
            Command::Reload => Ok(Reply::Done),
            Command::SetMachineKey(key) => self.set_machine_key(&mut open, key.as_ref(), visit),
            Command::ListSecrets => Ok(list_secrets(&open)),
            Command::ListAgents => Ok(Reply::Agents(
                open.vault.content().agents.values().map(|a| (&**a).into()).collect(),
            )),
            Command::Change(change) => self.change(&mut open, change, visit),
        };
        let is_unlocking = !was_open && matches!(order.command, Command::Unlock) && reply.is_ok();
        let is_changed = is_unlocking || open.vault.header().revision != revision;
        if was_open || is_unlocking {
            self.open = Some(open);
        } else {
            self.audit.set_key(None);
        }
        if let Some(serving) = self.serving.as_ref().filter(|_| is_changed) {
            self.publish(self.open.as_ref(), serving.broker.manifest())?;
        }
        if is_unlocking {
            self.announce_unlock();
        }
        reply
    }

    fn set_machine_key(
        &self,
        open: &mut Open,
        key: Option<&Carried>,
        visit: &Visit,
    ) -> Result<Reply, OperatorError> {
        self.record(
            visit,
            if key.is_some() { &Action::MachineKeyAdd } else { &Action::MachineKeyRemove },
        )?;
        let stored = open.vault.set_machine_key(key.map(|carried| &carried.0), &self.lock);
        self.note_failure(stored, visit).map(|()| Reply::Done)
    }

    fn note_failure(
        &self,
        stored: Result<(), VaultError>,
        visit: &Visit,
    ) -> Result<(), OperatorError> {
        Ok(stored
            .inspect_err(|_| drop(self.audit.write(&Event::OperatorFailed { id: visit.id })))?)
    }

    fn open_vault(&self, key: &Key) -> Result<Open, OperatorError> {
        let vault = Vault::open(&self.layout.vault(), key.clone())?;
        self.audit.set_key(Some(&vault.content().audit_key));
        Ok(Open { session: Session::new(vault.content()), vault })
    }

    /// No record, no change; but a full disk must not stop the operator from taking access away.
    fn change(
        &self,
        open: &mut Open,
        change: &Change,
        visit: &Visit,
    ) -> Result<Reply, OperatorError> {
        let mut content = open.vault.content().as_ref().clone();
        let now = Timestamp::now().round(Unit::Millisecond).unwrap_or_else(|_| Timestamp::now());
        let editor = Editor { content: &mut content, digests: &open.session.digests, now };
        let Applied { action, reply, backup } = editor.apply(change)?;
        let recorded = self.record(visit, &action);
        if !matches!(change, Change::RemoveAgent { .. } | Change::RemoveSecret { .. }) {
            recorded?;
        }
        self.note_failure(open.vault.commit(content, backup, &self.lock), visit)?;
        Ok(reply)
    }

    fn record(&self, visit: &Visit, action: &Action) -> Result<(), AuditError> {
        self.audit.write(&Event::Operator { visit, action })?;
        self.audit.sync()
    }
}

fn list_secrets(open: &Open) -> Reply {
    let secrets = open.vault.content().secrets.iter();
    let mut listed: Vec<_> =
        secrets.map(|(name, entry)| SecretInfo::new(name, entry, &open.session.digests)).collect();
    listed.sort_by(|one, other| one.name.cmp(&other.name));
    Reply::Secrets(listed)
}
