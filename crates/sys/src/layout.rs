//! Where an installation keeps its files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The folders of one installation.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The manifest and `conf.d`.
    pub config: PathBuf,
    /// The lock and the vault's folder.
    pub state: PathBuf,
    pub audit: PathBuf,
    /// The sockets.
    pub run: PathBuf,
    pub is_system: bool,
}

impl Layout {
    pub fn system() -> Self {
        Self {
            config: resolved_if_roots("/etc/enigmagent".as_ref()),
            state: resolved_if_roots("/var/lib/enigmagent".as_ref()),
            audit: resolved_if_roots("/var/log/enigmagent".as_ref()),
            // macOS empties /var/run at boot, and only root could make a folder there again.
            run: if cfg!(target_os = "linux") { "/run/enigmagent" } else { "/var/db/enigmagent" }
                .into(),
            is_system: true,
        }
    }

    /// Everything in one folder.
    pub fn home(dir: &Path) -> Self {
        let dir = resolved(dir);
        let audit = dir.join("audit");
        Self { config: dir.clone(), state: dir.clone(), audit, run: dir, is_system: false }
    }

    pub fn manifest(&self) -> PathBuf {
        self.config.join("enigmagent.toml")
    }

    pub fn manifest_parts(&self) -> PathBuf {
        self.config.join("conf.d")
    }

    pub fn vault(&self) -> PathBuf {
        self.state.join("vault")
    }

    /// A container can share only whole folders. So if the system's run folder has one named
    /// `agents`, this socket goes there, apart from the others.
    pub fn agent_socket(&self) -> PathBuf {
        let shared = self.run.join("agents");
        let is_used = self.is_system
            && !super::supervisor::is_systemd_running()
            && shared.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_used { &shared } else { &self.run }.join("agent.sock")
    }

    /// The user that the daemon runs as: the one who owns its state, or will.
    pub fn daemon_uid(&self) -> u32 {
        self.state.metadata().map_or_else(|_| super::process::uid(), |state| state.uid())
    }

    pub fn admin_socket(&self) -> PathBuf {
        self.run.join("admin.sock")
    }
}

/// The operator chose this path, links included. Links below it are another matter: see `Dir`.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.to_owned())
}

/// Some systems let a group write to /var/log, so a link there need not be the operator's.
fn resolved_if_roots(path: &Path) -> PathBuf {
    let is_roots = path.symlink_metadata().is_ok_and(|found| found.uid() == 0);
    if is_roots { resolved(path) } else { path.to_owned() }
}
