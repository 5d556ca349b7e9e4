//! The part of the operator's work that needs a running broker: starting, locking and unlocking.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Open, Operator, OperatorError, Reply, Status};
use crate::audit::{Action, Event, Log};
use crate::broker::{Broker, State};
use crate::custody::Custody;
use crate::custody::vault::{Header, Vault};
use crate::gate::Gate;
use crate::identity::Roster;
use crate::manifest::Manifest;
use crate::model::Visit;
use crate::sys::Key;

/// How long `lock` lets calls in flight finish before it ends them.
const LOCK_GRACE: Duration = Duration::from_secs(3);

pub struct Serving {
    broker: Arc<Broker>,
    tcp: Option<SocketAddr>,
}

impl Operator {
    /// Makes the broker that this operator then keeps up to date. With no key, it starts locked.
    pub fn serve(
        &mut self,
        manifest: Manifest,
        key: Option<Key>,
        gate: Gate,
        tcp: Option<SocketAddr>,
    ) -> Result<Arc<Broker>, OperatorError> {
        self.open = key.map(|key| self.open_vault(&key)).transpose()?;
        let state = match &self.open {
            Some(open) => unlocked(open, Arc::new(manifest)),
            None => locked(&Vault::read(&self.layout.vault())?.into_header(), Arc::new(manifest)),
        };
        self.audit.write(&Event::Start { version: crate::VERSION, pid: std::process::id() })?;
        let broker = Arc::new(Broker::new(state, gate, self.audit.clone()));
        self.serving = Some(Serving { broker: broker.clone(), tcp });
        Ok(broker)
    }

    pub fn audit(&self) -> &Arc<Log> {
        &self.audit
    }

    pub(super) fn publish(&self, open: &Open, is_unlocked: bool) {
        let Some(Serving { broker, .. }) = &self.serving else { return };
        broker.publish(if is_unlocked {
            unlocked(open, broker.manifest())
        } else {
            locked(open.vault.header(), broker.manifest())
        });
    }

    pub(super) fn unlock(&self, open: &Open, visit: &Visit) -> Result<Reply, OperatorError> {
        let serving = self.serving.as_ref().ok_or(OperatorError::NoDaemon)?;
        self.record(visit, &Action::Unlock)?;
        warn_of_unusable_secrets(open, &serving.broker.manifest());
        tracing::info!("unlocked");
        Ok(Reply::Done)
    }

    /// Returns once no key is left in memory. It works even when the log cannot be written.
    pub(super) fn lock(&self, open: Open, visit: &Visit) -> Result<Reply, OperatorError> {
        self.serving.as_ref().ok_or(OperatorError::NoDaemon)?;
        self.publish(&open, false);
        let started = Instant::now();
        while Arc::strong_count(&open.session) > 1 {
            if started.elapsed() > LOCK_GRACE {
                open.session.cut_calls();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.record(visit, &Action::Lock);
        self.audit.set_key(None);
        tracing::info!("locked");
        Ok(Reply::Done)
    }

    pub(super) fn status(&self, open: &Open, unlocked: bool) -> Result<Reply, OperatorError> {
        let Serving { broker, tcp } = self.serving.as_ref().ok_or(OperatorError::NoDaemon)?;
        Ok(Reply::Status(Status {
            version: crate::VERSION.to_owned(),
            pid: std::process::id(),
            unlocked,
            tcp: *tcp,
            operations: broker.manifest().operations.len(),
            secrets: open.vault.content().secrets.len(),
            agents: open.vault.content().agents.len(),
            calls_in_flight: broker.in_flight(),
            vault_revision: open.vault.header().revision,
            audit: self.audit.written(),
        }))
    }

    /// Logs each secret that stops an operation, if the vault is open to tell.
    pub fn warn_of_unusable_secrets(&self) {
        if let (Some(open), Some(serving)) = (&self.open, &self.serving) {
            warn_of_unusable_secrets(open, &serving.broker.manifest());
        }
    }
}

fn warn_of_unusable_secrets(open: &Open, manifest: &Manifest) {
    let uses = manifest.secrets_by_service.iter();
    let problems = uses.flat_map(|uses| open.vault.content().problems(uses));
    std::collections::BTreeSet::from_iter(problems).iter().for_each(|problem| problem.log());
}

fn unlocked(open: &Open, manifest: Arc<Manifest>) -> State {
    let content = open.vault.content();
    State {
        roster: Roster::of_agents(content.agents.values().cloned()),
        operator: open.vault.header().operator,
        custody: Some(Custody::new(content.clone(), manifest.clone(), open.session.clone())),
        manifest,
    }
}

fn locked(header: &Header, manifest: Arc<Manifest>) -> State {
    let roster = Roster::of_passes(&header.tokens);
    State { roster, operator: header.operator, custody: None, manifest }
}
