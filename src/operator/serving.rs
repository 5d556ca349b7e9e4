//! The part of the operator's work that needs a running broker.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Change, Intervention, Open, Operator, OperatorError, Overview, Reply, Status};
use crate::audit::{Action, Event, Log};
use crate::broker::{Broker, Delivery, State, Unlocked, unstored};
use crate::custody::Custody;
use crate::custody::vault::{Content, Header, Vault};
use crate::gate::Gate;
use crate::identity::{Agent, Children, TokenTable};
use crate::manifest::{Manifest, Operation};
use crate::model::{AgentName, Code, RequestContext};
use crate::store::cluster::block_on;
use crate::sys::{Key, supervisor};

/// How long `lock` lets calls in flight finish before it ends them.
const LOCK_GRACE: Duration = Duration::from_secs(3);

pub struct Serving {
    pub broker: Arc<Broker>,
    tcp: Option<SocketAddr>,
    /// The header in force while the vault is locked.
    header: parking_lot::Mutex<Header>,
    /// Likewise the child tokens.
    children: parking_lot::Mutex<Arc<Children>>,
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
        self.audit.set_retention(manifest.retention);
        self.open = key.map(|key| self.open_for_good(&key)).transpose()?;
        let header = match &self.open {
            Some(open) => open.vault.header().clone(),
            None => Vault::header_if_current(&self.layout)?,
        };
        self.audit.write(&Event::Start { version: crate::VERSION, pid: std::process::id() })?;
        let _ = self.audit.report_clock();
        let children = match self.open.as_ref().and_then(|open| open.runtime.as_ref()) {
            Some(runtime) => runtime.children.clone(),
            None => Arc::new(Children::load_locked(&self.layout, &self.clock)),
        };
        let state = state(self.open.as_ref(), &header, Arc::new(manifest), children.clone());
        let broker = Arc::new(Broker::new(state, gate, self.audit.clone()));
        self.serving = Some(Serving {
            broker: broker.clone(),
            tcp,
            header: header.into(),
            children: children.into(),
        });
        self.announce();
        Ok(broker)
    }

    pub fn audit(&self) -> &Arc<Log> {
        &self.audit
    }

    /// Stores the next of what agents have deposited and calls have captured.
    pub fn receive(&mut self) {
        // A failure is logged by `tend`, which meets it too.
        let _ = self.follow_cluster();
        let (Some(serving), Some(open)) = (&self.serving, &mut self.open) else { return };
        serving.receive(open);
    }

    /// For once a second. Logs steps of the clock, looks after the state, wipes the secrets whose
    /// time has passed, and finishes a write that could not be finished.
    pub fn tend(&mut self) -> Result<(), OperatorError> {
        let clock = self.audit.report_clock();
        let mut state = self.follow_cluster();
        let Some(open) = &mut self.open else { return Ok(clock?) };
        if let Some(runtime) = &open.runtime {
            state = state.and(runtime.store.maintain(self.audit.written().seq).map_err(Into::into));
        }
        let is_lost = state.as_ref().is_err_and(|error| error.loss().is_some());
        if let (false, Err(error)) =
            (std::mem::replace(&mut open.is_loss_recorded, is_lost), &state)
        {
            open.record_loss(error);
        }
        // The cluster has logged why.
        if open.vault.cluster().is_some_and(|cluster| cluster.failure().is_some()) {
            return Ok(clock?);
        }
        published(self.serving.as_ref(), open, Open::tend).and(state).and(clock.map_err(Into::into))
    }

    /// For the daemon's last moment.
    pub fn close(&mut self) {
        self.open.iter_mut().for_each(Open::close_state);
        let _ = self.audit.report_clock();
        let _ = self.clock.save();
    }

    pub(super) fn serving(&self) -> Result<&Serving, OperatorError> {
        self.serving.as_ref().ok_or(OperatorError::NoDaemon)
    }

    /// `earlier` has the values that were only in memory, if they are to outlast a lock.
    pub(super) fn unlock(
        &mut self,
        key: &Key,
        earlier: Option<&Content>,
        context: &RequestContext,
    ) -> Result<(), OperatorError> {
        let serving = self.serving()?;
        if self.open.is_none() {
            let mut open = self.open_for_good(key)?;
            earlier.into_iter().for_each(|content| open.vault.carry_over(content));
            open.record(context, &Action::Unlock)?;
            serving.publish(Some(&open), serving.broker.manifest());
            self.open = Some(open);
            self.connect();
            self.announce();
        }
        Ok(())
    }

    /// Returns what was open, once no other key is left in memory. It works even when the log cannot be written.
    pub(super) fn lock(
        &mut self,
        context: &RequestContext,
    ) -> Result<Option<Arc<Content>>, OperatorError> {
        let serving = self.serving.as_ref().ok_or(OperatorError::NoDaemon)?;
        serving.publish(None, serving.broker.manifest());
        if let Some(mut open) = self.open.take() {
            open.is_locking = true;
            let started = Instant::now();
            while Arc::strong_count(&open.session) > 1 {
                if started.elapsed() > LOCK_GRACE {
                    open.session.cut_calls();
                }
                serving.receive(&mut open);
                std::thread::sleep(Duration::from_millis(2));
            }
            serving.renew(&mut open);
            open.close_state();
            let _ = open.record(context, &Action::Lock);
            let cluster = open.vault.cluster().map(Arc::downgrade).unwrap_or_default();
            let content = open.vault.content().clone();
            drop(open);
            // Whoever waits for the database has the cluster's key, and gives up within moments.
            let closed = Instant::now();
            while cluster.strong_count() > 0 && closed.elapsed() < LOCK_GRACE {
                std::thread::sleep(Duration::from_millis(2));
            }
            self.announce();
            return Ok(Some(content));
        }
        Ok(None)
    }

    pub(super) fn status(&mut self, key: &Key) -> Result<Reply, OperatorError> {
        let (broker, tcp, audit) =
            (self.serving()?.broker.clone(), self.serving()?.tcp, self.audit.clone());
        self.with_vault(key, |open| {
            Ok(Reply::Status(Status {
                version: crate::VERSION.to_owned(),
                pid: std::process::id(),
                unlocked: open.runtime.is_some(),
                tcp,
                operations: broker.manifest().operations.len(),
                secrets: open.vault.content().secrets.len(),
                agents: open.vault.content().agents.len(),
                calls_in_flight: broker.in_flight(),
                vault_revision: open.vault.header().revision,
                audit: audit.written(),
                cluster_error: open
                    .vault
                    .cluster()
                    .and_then(|it| it.failure())
                    .map(|it| it.to_string()),
            }))
        })
    }

    /// `None` while the vault is locked.
    pub fn overview(&self) -> Option<Overview> {
        let (open, manifest) = (self.open.as_ref()?, self.serving.as_ref()?.broker.manifest());
        let names = manifest.operations.keys().map(|name| name.as_str()).collect();
        let held = |agent: &Agent| {
            agent.held_among(&names, &self.clock).into_iter().map(str::to_owned).collect()
        };
        let named = |is_it: fn(&Operation) -> bool| {
            manifest
                .operations
                .values()
                .filter(|it| is_it(it))
                .map(|it| it.name.to_string())
                .collect()
        };
        Some(Overview {
            agents: open
                .vault
                .content()
                .agents
                .values()
                .map(|agent| (open.describe(agent), held(agent)))
                .collect(),
            secrets: open.secrets(),
            rules: manifest.policy.rules.iter().map(|rule| (&**rule).into()).collect(),
            budgets: open.runtime.as_ref()?.budgets.report(&manifest.policy.limits),
            tethered: open.runtime.as_ref()?.children.tethered(),
            untrusted: named(|it| it.guard.is_untrusted),
            private: named(|it| it.labels.is_private),
        })
    }

    /// It takes no key, and so only an unlocked daemon can do it.
    pub fn intervene(
        &mut self,
        (how, name): (Intervention, AgentName),
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let change = match how {
            Intervention::Suspend => Change::Suspend { name },
            Intervention::Resume => Change::Resume { name },
            Intervention::Untaint => Change::Untaint { name },
        };
        let open = self.open.as_mut().ok_or(OperatorError::Locked)?;
        published(self.serving.as_ref(), open, |open| {
            open.catch_up().and_then(|()| open.change(&change, context))
        })
    }

    fn open_for_good(&self, key: &Key) -> Result<Open, OperatorError> {
        let mut open = self.open_vault(key)?;
        open.runtime =
            Some(open.load_state(&self.layout).inspect_err(|error| open.record_loss(error))?);
        Ok(open)
    }

    fn announce(&self) {
        self.log_vault_problems();
        if self.open.is_some() {
            supervisor::report_status("unlocked");
            tracing::info!("unlocked");
        } else {
            let status = "locked: calls are refused until you run `enigmagent unlock`";
            supervisor::report_status(status);
            tracing::warn!("{status}");
        }
    }
}

impl Serving {
    fn renew(&self, open: &mut Open) -> bool {
        let stored = published(Some(self), open, Open::renew);
        stored
            .inspect_err(|error| tracing::error!("a new refresh token is not yet stored: {error}"))
            .is_ok()
    }

    fn receive(&self, open: &mut Open) {
        open.session.clone().renewals.serve(|| self.renew(open));
        if let Some(Delivery { deposits, agent, context, done }) =
            self.broker.deposits().take_next()
        {
            let stored =
                published(Some(self), open, |open| open.deposit(&deposits, &agent, &context));
            let _ = done.send(stored.map_err(|error| match error {
                OperatorError::NotDepositor(_) => {
                    Code::OperationNotAllowed.because(error.to_string())
                }
                OperatorError::TooManyDeposits => Code::LimitExceeded.because(error.to_string()),
                _ => {
                    tracing::error!("a secret from {agent} was not stored: {error}");
                    unstored()
                }
            }));
        }
    }

    /// Unless the vault is open for good, the broker is locked.
    pub fn publish(&self, open: Option<&Open>, manifest: Arc<Manifest>) {
        let mut header = self.header.lock();
        if let Some(open) = open {
            header.clone_from(open.vault.header());
        }
        let mut children = self.children.lock();
        if let Some(runtime) = open.and_then(|open| open.runtime.as_ref()) {
            *children = runtime.children.clone();
        }
        self.broker.publish(state(open, &header, manifest, children.clone()));
        if let Some((open, runtime)) = open.and_then(|it| it.runtime.as_ref().map(|own| (it, own)))
        {
            // Until that has worked, the operations that it concerns are refused.
            let _ = block_on(runtime.budgets.agree());
            open.vault.confirm_in_force();
        }
    }
}

/// Does `work`, and puts whatever it has changed in force before anyone hears that it is done.
pub fn published<T>(
    serving: Option<&Serving>,
    open: &mut Open,
    work: impl FnOnce(&mut Open) -> T,
) -> T {
    let before = (open.vault.content().clone(), open.vault.header().revision);
    let runtime = open.runtime.as_ref().map(Arc::as_ptr);
    let result = work(open);
    let is_same = runtime == open.runtime.as_ref().map(Arc::as_ptr)
        && Arc::ptr_eq(&before.0, open.vault.content())
        && before.1 == open.vault.header().revision;
    if let Some(serving) = serving.filter(|_| !is_same) {
        serving.publish(Some(open), serving.broker.manifest());
    }
    result
}

fn state(
    open: Option<&Open>,
    header: &Header,
    manifest: Arc<Manifest>,
    children: Arc<Children>,
) -> State {
    let serving = open.filter(|open| !open.is_locking);
    let Some((open, runtime)) = serving.and_then(|open| Some((open, open.runtime.clone()?))) else {
        let tokens = TokenTable::of_passes(&header.tokens, children);
        return State::new(manifest, tokens, header.operator, None);
    };
    let content = open.vault.content();
    let tokens = TokenTable::of_agents(content.agents.values().cloned(), children);
    runtime.budgets.apply(&manifest);
    open.vault.cluster().inspect(|cluster| cluster.announce(manifest.outline.digest()));
    // What another host has stored may belong to a later revision.
    if open.vault.is_newest() {
        runtime.agent_states.erase_cleared(&content.agents);
        let passes = content.agents.values().map(|agent| agent.pass.digest);
        runtime.children.keep_only_under(passes, &runtime.store);
    }
    let custody = Custody::new(content.clone(), manifest.clone(), open.session.clone());
    State::new(manifest, tokens, header.operator, Some(Unlocked { runtime, custody }))
}
