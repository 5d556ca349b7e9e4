//! The part of the operator's work that needs a running broker: starting, locking and unlocking.

use std::collections::BTreeSet;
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
use crate::manifest::{Manifest, Problem};
use crate::model::Visit;
use crate::sys::{Key, supervisor};

/// How long `lock` lets calls in flight finish before it ends them.
const LOCK_GRACE: Duration = Duration::from_secs(3);

pub struct Serving {
    pub broker: Arc<Broker>,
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
        self.audit.set_retention(manifest.retention);
        let state = self.state(self.open.as_ref(), Arc::new(manifest))?;
        self.audit.write(&Event::Start { version: crate::VERSION, pid: std::process::id() })?;
        let broker = Arc::new(Broker::new(state, gate, self.audit.clone()));
        self.serving = Some(Serving { broker: broker.clone(), tcp });
        match self.open {
            Some(_) => self.announce_unlock(),
            None => announce_lock(),
        }
        Ok(broker)
    }

    pub fn audit(&self) -> &Arc<Log> {
        &self.audit
    }

    pub(super) fn serving(&self) -> Result<&Serving, OperatorError> {
        self.serving.as_ref().ok_or(OperatorError::NoDaemon)
    }

    /// With no open vault, the broker is locked.
    pub(super) fn publish(
        &self,
        open: Option<&Open>,
        manifest: Arc<Manifest>,
    ) -> Result<(), OperatorError> {
        self.serving()?.broker.publish(self.state(open, manifest)?);
        Ok(())
    }

    fn state(&self, open: Option<&Open>, manifest: Arc<Manifest>) -> Result<State, OperatorError> {
        Ok(match open {
            Some(open) => unlocked(open, manifest),
            None => locked(Vault::read(&self.layout.vault())?.header(), manifest),
        })
    }

    pub(super) fn announce_unlock(&self) {
        self.unusable_secrets().iter().for_each(Problem::log);
        supervisor::report_status("unlocked");
        tracing::info!("unlocked");
    }

    /// Returns once no key is left in memory. It works even when the log cannot be written.
    pub(super) fn lock(&self, open: Open, visit: &Visit) -> Result<Reply, OperatorError> {
        let broker = &self.serving()?.broker;
        broker.publish(locked(open.vault.header(), broker.manifest()));
        let started = Instant::now();
        while Arc::strong_count(&open.session) > 1 {
            if started.elapsed() > LOCK_GRACE {
                open.session.cut_calls();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.record(visit, &Action::Lock);
        self.audit.set_key(None);
        announce_lock();
        Ok(Reply::Done)
    }

    pub(super) fn status(&self, open: &Open, unlocked: bool) -> Result<Reply, OperatorError> {
        let Serving { broker, tcp } = self.serving()?;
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

    /// Each secret that stops an operation, if the vault is open to tell.
    pub(super) fn unusable_secrets(&self) -> BTreeSet<Problem> {
        let (Some(open), Some(serving)) = (&self.open, &self.serving) else {
            return BTreeSet::new();
        };
        let manifest = serving.broker.manifest();
        manifest
            .secrets_by_service
            .iter()
            .flat_map(|uses| open.vault.content().problems(uses))
            .collect()
    }
}

fn announce_lock() {
    let status = "locked: calls are refused until you run `enigmagent unlock`";
    supervisor::report_status(status);
    tracing::warn!("{status}");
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
