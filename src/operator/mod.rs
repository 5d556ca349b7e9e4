//! The operator's side: the one writer of the vault.
//!
//! The daemon has an [`Operator`] behind its socket. When no daemon runs, the CLI takes the lock
//! and makes its own, so both ways run the same code.

mod check;
mod cluster;
mod command;
mod edit;
mod error;
mod open;
mod reinstate;
mod reload;
mod reply;
mod serving;
mod state;

use std::sync::Arc;

pub use check::{needs_vault, vault_problems};
pub use command::{
    Carried, Change, Command, Grants, Intervention, Keeping, NewSecret, Order, Release, Terms,
};
pub use error::OperatorError;
pub use reinstate::{Source, reinstate};
pub use reply::{AgentInfo, ClusterStatus, Health, Overview, Recovered, Reply, SecretInfo, Status};

use crate::audit::{self, Log};
use crate::clock::Clock;
use crate::custody::Custody;
use crate::custody::vault::Vault;
use crate::manifest::{self, Loaded};
use crate::model::RequestContext;
use crate::selftest;
use crate::store::cluster::Address;
use crate::sys::{Dir, FileError, Key, Layout, Lock};
use open::Open;
use reinstate::{open_clock, replaced_suffix};
use serving::Serving;

pub struct Operator {
    layout: Layout,
    audit: Arc<Log>,
    clock: Clock,
    /// Only an unlocked daemon keeps the vault open between commands.
    open: Option<Open>,
    serving: Option<Serving>,
    lock: Lock,
}

impl Operator {
    /// The one lock over vault and log, or `None` if another process has it.
    pub fn try_lock(layout: &Layout) -> Result<Option<Lock>, FileError> {
        Dir::open(&layout.state)?.try_lock("lock")
    }

    pub fn new(layout: &Layout, lock: Lock) -> Result<Self, OperatorError> {
        let clock = open_clock(layout);
        let audit = Arc::new(Log::open(layout, &clock)?);
        Ok(Self { layout: layout.clone(), audit, clock, open: None, serving: None, lock })
    }

    /// Makes the vault, as a copy of a cluster's if it is to join one, and begins its log. Returns
    /// the data key.
    pub fn init(
        layout: &Layout,
        passphrase: &[u8],
        cluster: Option<Address>,
        lock: Lock,
    ) -> Result<Key, OperatorError> {
        Vault::check_absent(&layout.vault())?;
        if !audit::make_room(layout)? {
            return Err(OperatorError::ForeignLog(layout.audit.clone()));
        }
        let key = match cluster {
            Some(address) => Vault::join(layout, address, passphrase, &lock),
            None => Vault::create(layout, passphrase, &lock),
        }?;
        Self::new(layout, lock)?.open_vault(&key)?.introduce_host()?;
        Ok(key)
    }

    /// Carries out an order. This blocks on the disk, and for `lock` on calls in flight.
    pub fn execute(
        &mut self,
        order: &Order,
        context: &RequestContext,
    ) -> Result<Reply, OperatorError> {
        let (key, layout) = (&order.key.0, &self.layout.clone());
        match &order.command {
            Command::Status => self.status(key),
            Command::Lock => self.lock(context).map(|_| Reply::Done),
            Command::Unlock => self.unlock(key, None, context).map(|()| Reply::Done),
            Command::Reload => self.reload(Some((key, context))),
            Command::ListSecrets => {
                self.with_newest_vault(key, |open| Ok(Reply::Secrets(open.secrets())))
            }
            Command::ListAgents => {
                self.with_newest_vault(key, |open| Ok(Reply::Agents(open.agents())))
            }
            Command::Selftest => self.selftest(key),
            Command::Reveal(name) => self.with_newest_vault(key, |open| open.reveal(name, context)),
            Command::Backup => self.with_vault(key, |open| open.backup(layout, context)),
            Command::Examine => self.with_vault(key, |open| Ok(open.examine(layout))),
            Command::RecoverState(release) => {
                self.with_vault(key, |open| open.recover_state(layout, *release, context))
            }
            Command::AcceptClock => self.with_vault(key, |open| open.accept_clock(context)),
            Command::SetMachineKey(machine) => {
                self.with_vault(key, |open| open.set_machine_key(machine.as_ref(), context))
            }
            Command::Passwd(new) => self.with_newest_vault(key, |open| open.passwd(new, context)),
            Command::Change(change) => {
                self.with_newest_vault(key, |open| open.change(change, context))
            }
            Command::CreateCluster(address) => self.create_cluster(key, address, context),
            Command::RejoinCluster(address) => self.rejoin_cluster(key, address, context),
            Command::ShowCluster => self.with_newest_vault(key, |open| open.cluster_status()),
            Command::LeaveCluster => self.leave_cluster(key, context),
        }
    }

    /// With the manifest that is in force, or that would be if a daemon started now.
    fn selftest(&mut self, key: &Key) -> Result<Reply, OperatorError> {
        let manifest = match &self.serving {
            Some(serving) => serving.broker.manifest(),
            None => {
                let Loaded { manifest, problems, .. } = manifest::load(&self.layout);
                Arc::new(manifest.ok_or_else(|| OperatorError::NoManifest(problems.to_string()))?)
            }
        };
        self.with_newest_vault(key, |open| {
            let content = open.vault.content();
            let custody = Custody::new(content.clone(), manifest.clone(), open.session.clone());
            Ok(Reply::Selftest(selftest::run(
                content.agents.values().map(Arc::as_ref),
                &manifest,
                &custody,
            )))
        })
    }

    /// Lends `work` the open vault, or one opened for it alone.
    fn with_vault<T>(
        &mut self,
        key: &Key,
        work: impl FnOnce(&mut Open) -> Result<T, OperatorError>,
    ) -> Result<T, OperatorError> {
        let serving = self.serving.as_ref();
        match &mut self.open {
            Some(open) => serving::published(serving, open, work),
            None => {
                let mut open = Open::new(&self.layout, key, &self.audit, &self.clock, &self.lock)?;
                let result = serving::published(serving, &mut open, work);
                open.wait_for_others()();
                result
            }
        }
    }

    /// The same for work that a copy of a cluster's vault will not do for.
    fn with_newest_vault<T>(
        &mut self,
        key: &Key,
        work: impl FnOnce(&mut Open) -> Result<T, OperatorError>,
    ) -> Result<T, OperatorError> {
        self.with_vault(key, |open| {
            open.catch_up()?;
            // A vault of its own has had this when it was opened.
            let _ = open.vault.cluster().is_some().then(|| open.retrying(Open::expire));
            work(open)
        })
    }

    fn open_vault(&self, key: &Key) -> Result<Open, OperatorError> {
        Open::new(&self.layout, key, &self.audit, &self.clock, &self.lock)
    }
}
