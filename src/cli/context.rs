//! What every command needs: which installation, its key, and a way to give it an order.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail, ensure};
use http::{Method, StatusCode};

pub use super::client::unexpected;

use super::Global;
use super::client::{Client, Request};
use super::keys::{Keys, NO_PASSPHRASE};
use super::machine_key;
use super::output::say;
use super::{service, unprivileged};
use crate::custody::vault::{Vault, VaultError};
use crate::identity::Token;
use crate::model::RequestContext;
use crate::operator::{Carried, Command, Operator, Order, Reply, SecretInfo};
use crate::sys::{Key, Layout, Lock, process};

pub struct Context {
    pub layout: Layout,
    /// The operator named the folder, so no other is tried.
    pub is_chosen: bool,
    pub keys: Keys,
    key: Option<Key>,
    accepts_backup_key: bool,
}

/// Who may write to the vault now.
pub enum Access {
    Daemon(Client),
    Locked(Lock),
}

impl Context {
    pub fn add_machine_key(&mut self, file: Option<&Path>) -> anyhow::Result<()> {
        self.key()?;
        let (key, protection) = machine_key::provide(&self.layout, file)?;
        self.order(Command::SetMachineKey(Some(Carried(key))))?;
        say!(
            "A machine key unlocks the vault unattended; keep the passphrase for recovery.\n{protection}"
        );
        Ok(())
    }

    pub fn new(global: Global) -> anyhow::Result<Self> {
        let layout = match &global.home {
            Some(home) => Layout::home(home),
            None if is_root_or_the_service() => Layout::system(),
            None => own_layout().unwrap_or_else(Layout::system),
        };
        Ok(Self {
            layout,
            is_chosen: global.home.is_some(),
            keys: Keys::new(global.passphrase_file, global.key_file)?,
            key: None,
            accepts_backup_key: false,
        })
    }

    /// The data key, or `None` if there is no way to get it. Only `may_ask` allows a prompt.
    pub fn find_key(&mut self, may_ask: bool) -> anyhow::Result<Option<Key>> {
        if self.key.is_none() {
            let folder = self.layout.vault();
            let backup =
                self.accepts_backup_key.then(|| Vault::read_backup(&folder).ok()).flatten();
            let vaults = match (Vault::read(&folder), backup) {
                (Err(_), Some(backup)) => vec![backup],
                (Err(VaultError::Missing(_)), None)
                    if !self.is_chosen
                        && !self.layout.is_system
                        && Layout::system().state.exists() =>
                {
                    bail!("you have no vault of your own; for the system's, run this with sudo")
                }
                (sealed, backup) => [sealed?].into_iter().chain(backup).collect(),
            };
            self.key = self.keys.open(&vaults, &self.layout, may_ask)?;
        }
        Ok(self.key.clone())
    }

    pub fn key(&mut self) -> anyhow::Result<Key> {
        self.find_key(true)?.ok_or_else(|| anyhow!(NO_PASSPHRASE))
    }

    /// A damaged vault is just when an operator wants to lock, and the backup has the same key.
    pub fn accept_backup_key(&mut self) {
        self.accepts_backup_key = true;
    }

    /// With `None`, for the daemon, which must be able to wipe the last copy.
    pub fn set_key(&mut self, key: Option<Key>) {
        self.key = key;
    }

    /// A connection to the operator's socket, if the daemon runs.
    pub fn daemon(&self) -> anyhow::Result<Option<Client>> {
        connect_as_operator(&self.layout)
    }

    /// Waits until the daemon answers or the lock is free. Another command holds it only briefly.
    pub fn access(&self) -> anyhow::Result<Access> {
        let started = Instant::now();
        loop {
            if let Some(client) = self.daemon()? {
                return Ok(Access::Daemon(client));
            }
            if let Some(lock) = Operator::try_lock(&self.layout)? {
                return Ok(Access::Locked(lock));
            }
            if started.elapsed() > Duration::from_secs(60) {
                bail!(
                    "another enigmagent process is using {} and does not answer; stop it, and try again",
                    self.layout.state.display()
                );
            }
            std::thread::sleep(Duration::from_millis(5 + fastrand::u64(..20)));
        }
    }

    /// By the vault's header, so it takes no key.
    pub fn is_in_cluster(&self) -> bool {
        Vault::read(&self.layout.vault()).is_ok_and(|vault| vault.header().in_cluster)
    }

    pub fn require_daemon(&self) -> anyhow::Result<()> {
        let start = service::start_command(self.layout.is_system);
        ensure!(self.daemon()?.is_some(), "the daemon is not running; start it with `{start}`");
        Ok(())
    }

    /// Looks for the daemon first, so that nobody types a passphrase for nothing.
    pub fn order_daemon(&mut self, command: Command) -> anyhow::Result<Reply> {
        self.require_daemon()?;
        self.order(command)
    }

    pub fn secrets(&mut self) -> anyhow::Result<Vec<SecretInfo>> {
        let Reply::Secrets(secrets) = self.order(Command::ListSecrets)? else {
            return Err(unexpected());
        };
        Ok(secrets)
    }

    /// Gives a command to the daemon if it runs, and otherwise carries it out here.
    pub fn order(&mut self, command: Command) -> anyhow::Result<Reply> {
        let order = Order { key: Carried(self.key()?), command };
        match self.access()? {
            Access::Locked(lock) if unprivileged::is_needed(&order, &self.layout) => {
                drop(lock);
                unprivileged::execute(&order, &self.layout)
            }
            Access::Locked(lock) => {
                Ok(Operator::new(&self.layout, lock)?.execute(&order, &RequestContext::local())?)
            }
            Access::Daemon(client) => {
                check_server(&client, &self.layout)?;
                let token = Token::for_operator(&order.key.0);
                let body = serde_json::to_vec(&order)?;
                let response = client.request(Request::new(
                    Method::POST,
                    "/command",
                    token.as_str(),
                    body,
                )?)?;
                if response.status == StatusCode::UNAUTHORIZED {
                    // Either the file is damaged, which this reports, or it has been swapped.
                    Vault::read(&self.layout.vault())?.open(&order.key.0)?;
                    bail!("the daemon was started with another vault than this one; restart it");
                }
                response.parse()
            }
        }
    }
}

/// Whoever else has taken the socket's place must not be given a key or a token.
pub fn check_server(client: &Client, layout: &Layout) -> anyhow::Result<()> {
    ensure!(
        client.server_uid()? == layout.daemon_uid(),
        "{} is served by another user than the vault's owner, so it was not given the key",
        layout.admin_socket().display()
    );
    Ok(())
}

pub fn connect_as_operator(layout: &Layout) -> anyhow::Result<Option<Client>> {
    let socket = layout.admin_socket();
    // The daemon's user owns the folder, and must not be able to point root at another socket.
    ensure!(!socket.is_symlink(), "{} is a link; remove it", socket.display());
    Client::connect(&socket).with_context(|| {
        format!("cannot use {}, which is for root and the daemon's own user", socket.display())
    })
}

fn is_root_or_the_service() -> bool {
    let uid = process::uid();
    uid == 0 || Layout::system().state.metadata().is_ok_and(|state| state.uid() == uid)
}

/// A user's own installation, where the XDG specification puts a program's data.
pub fn own_layout() -> Option<Layout> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let data = absolute("XDG_DATA_HOME")
        .or_else(|| Some(absolute("HOME")?.join(Path::new(".local/share"))))?;
    Some(Layout::home(&data.join("enigmagent")))
}
