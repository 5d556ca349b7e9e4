//! `enigmagent service`: setting the daemon up under its own user, without a package.

mod launchd;
pub mod systemd;

use anyhow::{bail, ensure};

use crate::sys::{process, supervisor};

#[derive(clap::Subcommand)]
pub enum ServiceCommand {
    /// Copy this program to a system folder, and set up its user and service. Repeat to upgrade
    Install,
    /// Remove that service and program. The vault, manifest and audit log stay
    Uninstall,
}

impl ServiceCommand {
    pub fn run(self) -> anyhow::Result<()> {
        ensure!(
            process::uid() == 0,
            "only root can do this; run: sudo \"$(command -v enigmagent)\" service …"
        );
        match (self, Supervisor::find()) {
            (Self::Install, Some(supervisor)) => supervisor.install(),
            (Self::Uninstall, Some(Supervisor::Systemd)) => systemd::uninstall(),
            (Self::Uninstall, Some(Supervisor::Launchd)) => launchd::uninstall(),
            (_, None) => {
                bail!("neither systemd nor launchd runs here; start `enigmagent serve` yourself")
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Supervisor {
    Systemd,
    Launchd,
}

impl Supervisor {
    pub fn find() -> Option<Self> {
        let launchd = cfg!(target_os = "macos").then_some(Self::Launchd);
        launchd.or(supervisor::is_systemd_running().then_some(Self::Systemd))
    }

    pub fn is_installed(self) -> bool {
        match self {
            Self::Systemd => systemd::is_installed(),
            Self::Launchd => launchd::is_installed(),
        }
    }

    pub fn install(self) -> anyhow::Result<()> {
        match self {
            Self::Systemd => systemd::install(),
            Self::Launchd => launchd::install(),
        }
    }

    /// Has the daemon start at every boot. Installing does not, since it needs a vault first.
    pub fn enable(self) -> anyhow::Result<()> {
        match self {
            Self::Systemd => systemd::enable(),
            // The property list waits for the vault by itself.
            Self::Launchd => Ok(()),
        }
    }
}

/// How to start the daemon of an installation.
pub fn start_command(is_system: bool) -> &'static str {
    match Supervisor::find().filter(|_| is_system) {
        Some(Supervisor::Systemd) => "sudo systemctl start enigmagent",
        Some(Supervisor::Launchd) => "sudo launchctl kickstart -k system/dev.enigmagent.daemon",
        None => "enigmagent serve",
    }
}

/// How to let a user reach the system's agents' socket.
pub fn join_command(user: &str) -> String {
    if cfg!(target_os = "macos") {
        format!("sudo dseditgroup -o edit -a {user} -t user _enigmagent-agents")
    } else {
        format!("sudo usermod -aG enigmagent-agents {user}")
    }
}
