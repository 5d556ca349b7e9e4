//! What can be done with an open vault. Each change is recorded first, and then stored.

use std::sync::Arc;

use jiff::Timestamp;

use super::edit::{Applied, Editor, has_false_times};
use super::{AgentInfo, Carried, Change, OperatorError, Reply, SecretInfo};
use crate::audit::{Action, AuditError, Event, Log};
use crate::broker::{Deposited, RuntimeState};
use crate::clock::Clock;
use crate::custody::vault::{Content, Effect, NewKey, Vault, VaultError};
use crate::custody::{Deposit, Disclosed, Recipient, Session};
use crate::identity::Agent;
use crate::model::{AgentName, RequestContext, SecretName};
use crate::store::Store;
use crate::sys::{Key, Layout, Lock};

/// The log has its key for as long as this lives.
pub struct Open {
    pub vault: Vault,
    pub session: Arc<Session>,
    /// `None` unless it outlives the command that opened it, to serve calls.
    pub runtime: Option<Arc<RuntimeState>>,
    /// No new call is served from it.
    pub is_locking: bool,
    pub is_loss_recorded: bool,
    /// It has changed a cluster's vault, and the other hosts may not know yet.
    pub has_news: bool,
    pub audit: Arc<Log>,
}

impl Open {
    pub fn new(
        layout: &Layout,
        key: &Key,
        audit: &Arc<Log>,
        clock: &Clock,
        lock: &Lock,
    ) -> Result<Self, OperatorError> {
        let vault = Vault::open(layout, key.clone(), clock.clone(), lock)?;
        if !vault.header().vouches_for_state() {
            Store::begin(layout, &vault.content().audit_key, 0)?;
        }
        audit.set_key(&vault.content().audit_key, Some(vault.header().audit))?;
        let mut open = Self {
            session: Session::new(vault.content()),
            vault,
            runtime: None,
            is_locking: false,
            is_loss_recorded: false,
            has_news: false,
            audit: audit.clone(),
        };
        // Here and not in `init`, so that a crash there leaves no log without its beginning.
        if open.vault.header().revision == 1 && audit.written().seq == 0 {
            open.record(&RequestContext::local(), &Action::Init)?;
        }
        let _ = audit.report_clock();
        // An expired value is refused whether or not it could be wiped. A cluster's copy may be old.
        let _ = open.vault.cluster().is_none().then(|| open.expire());
        Ok(open)
    }

    pub fn clock(&self) -> &Clock {
        &self.vault.content().clock
    }

    pub fn secrets(&self) -> Vec<SecretInfo> {
        let secrets = self.vault.content().secrets.iter();
        let mut listed: Vec<_> = secrets
            .map(|(name, entry)| SecretInfo::new(name, entry, &self.session.digests))
            .collect();
        listed.sort_by(|one, other| one.name.cmp(&other.name));
        listed
    }

    pub fn describe(&self, agent: &Agent) -> AgentInfo {
        AgentInfo::new(agent, self.clock())
            .with(self.runtime.as_ref().map(|runtime| runtime.agent_states.report(agent)))
    }

    pub fn agents(&self) -> Vec<AgentInfo> {
        self.vault.content().agents.values().map(|agent| self.describe(agent)).collect()
    }

    pub fn reveal(
        &self,
        name: &SecretName,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let found = self
            .vault
            .content()
            .secrets
            .get_key_value(name)
            .filter(|(_, entry)| !entry.current.has_expired(self.clock()));
        let (name, entry) = found.ok_or_else(|| OperatorError::NoSuchSecret(name.clone()))?;
        if let Some(reference) = &entry.current.binding.reference {
            return Err(OperatorError::Elsewhere(name.clone(), reference.to_string()));
        }
        let to = Recipient { context, agent: None, origin: None };
        let value = Disclosed::new(name, &entry.current, to, &self.session.digests, &self.audit)?;
        self.audit.sync()?;
        Ok(Reply::Value(value))
    }

    /// What has expired is wiped first, since the time may be about to go back.
    pub fn accept_clock(&mut self, context: &RequestContext) -> Result<Reply, OperatorError> {
        self.catch_up()?;
        self.record(context, &Action::ClockAccept)?;
        self.expire()?;
        self.clock().accept();
        self.clock().save()?;
        self.expire().map(|()| Reply::Done)
    }

    pub fn set_machine_key(
        &mut self,
        key: Option<&Carried>,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        self.record(
            context,
            if key.is_some() { &Action::MachineKeyAdd } else { &Action::MachineKeyRemove },
        )?;
        let stored = self.writing().set_machine_key(key.map(|carried| &carried.0));
        self.note_failure(stored, context).map(|()| Reply::Done)
    }

    pub fn passwd(
        &mut self,
        new: &NewKey,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        self.record(context, &Action::Passwd)?;
        let stored = self.retrying(|open| Ok(open.writing().rekey(new)?));
        self.note_failure(stored, context).map(|()| Reply::Done)
    }

    /// No record, no change; but a full disk must not stop the operator from taking access away.
    pub fn change(
        &mut self,
        change: &Change,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let reply = self.retrying(|open| open.try_change(change, context))?;
        self.has_news = true;
        Ok(reply)
    }

    pub fn deposit(
        &mut self,
        deposits: &[Deposit],
        agent: &AgentName,
        context: &RequestContext,
    ) -> Result<Vec<Deposited>, OperatorError> {
        self.retrying_last(|open| open.try_deposit(deposits.to_vec(), agent, context))
    }

    fn try_change(
        &mut self,
        change: &Change,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let session = self.session.clone();
        let mut editor = self.editor(&session);
        let Applied { action, reply, effect } = editor.apply(change)?;
        let recorded = self.record(context, &action);
        if !matches!(
            change,
            Change::RemoveAgent { .. } | Change::Suspend { .. } | Change::RemoveSecret { .. }
        ) {
            recorded?;
        }
        self.commit(editor, effect, context).map(|()| reply)
    }

    fn try_deposit(
        &mut self,
        deposits: Vec<Deposit>,
        agent: &AgentName,
        context: &RequestContext,
    ) -> Result<Vec<Deposited>, OperatorError> {
        let session = self.session.clone();
        let mut editor = self.editor(&session);
        let all = deposits
            .into_iter()
            .map(|deposit| editor.deposit(deposit, agent))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut stored, mut strongest) = (Vec::new(), Effect::None);
        for Applied { action, effect, .. } in all {
            self.audit.write(&Event::Deposit { context, agent, action: &action })?;
            strongest = strongest.max(effect);
            if let Action::SecretSet { secret, expires, memory, .. } = action {
                stored.push(Deposited {
                    name: secret,
                    scope: if memory { "memory" } else { "vault" },
                    expires,
                });
            }
        }
        self.commit(editor, strongest, context).map(|()| stored)
    }

    pub fn tend(&mut self) -> Result<(), OperatorError> {
        self.vault.finish(Effect::Retires)?;
        self.renew()?;
        self.retrying(Self::expire)
    }

    /// Stores the successors of refresh tokens. The old ones are spent, so this goes ahead even if
    /// the log cannot be written.
    pub fn renew(&mut self) -> Result<(), OperatorError> {
        self.session.clone().renewals.release_after(|| self.retrying(Self::try_renew))
    }

    fn try_renew(&mut self) -> Result<(), OperatorError> {
        let entries = self.vault.content().secrets.values();
        if entries.flat_map(|entry| entry.versions()).all(|version| version.successor().is_none()) {
            return Ok(());
        }
        let session = self.session.clone();
        let mut editor = self.editor(&session);
        let Applied { action, effect, .. } = editor.renew_secrets();
        self.writing().commit(editor.content, effect)?;
        let _ = self.record(&RequestContext::local(), &action);
        Ok(())
    }

    /// Writes the vault in today's format, and without the state that a backup has brought.
    pub fn drop_carried_state(&mut self) -> Result<(), VaultError> {
        let content = Content { state: None, ..Content::clone(self.vault.content()) };
        self.writing().commit(content, Effect::Adds)
    }

    /// The vault, for a write.
    pub fn writing(&mut self) -> &mut Vault {
        self.vault.note_checkpoint(self.audit.checkpointed());
        &mut self.vault
    }

    pub fn expire(&mut self) -> Result<(), OperatorError> {
        if has_false_times(self.vault.content()) {
            let session = self.session.clone();
            let mut editor = self.editor(&session);
            editor.correct_times();
            self.writing().commit(editor.content, Effect::Retires)?;
        }
        let entries = self.vault.content().secrets.values();
        if !entries.flat_map(|entry| entry.versions()).any(|it| it.is_due_for_wiping(self.clock()))
        {
            return Ok(());
        }
        let (session, context) = (self.session.clone(), RequestContext::local());
        let mut editor = self.editor(&session);
        let Applied { action, effect, .. } = editor.expire_secrets();
        // This is tried each second until it works, so it is recorded only then.
        self.writing().commit(editor.content, effect)?;
        Ok(self.record(&context, &action)?)
    }

    pub fn record(&self, context: &RequestContext, action: &Action) -> Result<(), AuditError> {
        self.audit.write(&Event::Operator { context, action })?;
        self.audit.sync()
    }

    fn editor<'a>(&self, session: &'a Session) -> Editor<'a> {
        let now =
            Timestamp::from_millisecond(self.clock().now().as_millisecond()).unwrap_or_default();
        Editor {
            content: self.vault.content().as_ref().clone(),
            digests: &session.digests,
            now,
            has_memory: self.runtime.is_some(),
        }
    }

    fn commit(
        &mut self,
        editor: Editor,
        effect: Effect,
        context: &RequestContext,
    ) -> Result<(), OperatorError> {
        let stored = self.writing().commit(editor.content, effect);
        self.note_failure(stored, context)
    }

    pub fn note_failure(
        &self,
        stored: Result<(), impl Into<OperatorError>>,
        context: &RequestContext,
    ) -> Result<(), OperatorError> {
        let stored = stored.map_err(Into::into);
        stored.inspect_err(|_| drop(self.audit.write(&Event::OperatorFailed { id: context.id })))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.close_state();
        self.audit.forget_key();
    }
}
