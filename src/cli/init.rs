//! `enigmagent init`

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use anyhow::{Context as _, bail};

use super::context::{Access, Context};
use super::input;
use super::keys::NO_PASSPHRASE;
use super::output::say;
use super::service::{self, Supervisor};
use crate::custody::vault::Vault;
use crate::operator::Operator;
use crate::store::cluster::Address;
use crate::sys::{Dir, Layout};

const STARTER_MANIFEST: &str = include_str!("../../config/enigmagent.toml");

#[derive(clap::Args)]
pub struct Init {
    /// Add no machine key, so that the service stays locked until someone runs `enigmagent unlock`
    #[arg(long, conflicts_with = "key_file")]
    stay_locked: bool,
}

impl Init {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        Vault::check_absent(&context.layout.vault())?;
        let passphrase = input::new_passphrase(context.keys.given_passphrase()?, NO_PASSPHRASE)?;
        let is_service = self.make_vault(context, &passphrase, None)?;
        show_next_steps(&context.layout, is_service);
        Ok(())
    }

    /// With `cluster`, it is a copy of that one's. Returns whether it is a system service's.
    pub fn make_vault(
        self,
        context: &mut Context,
        passphrase: &str,
        cluster: Option<Address>,
    ) -> anyhow::Result<bool> {
        let layout = context.layout.clone();
        let is_service = prepare(&layout)?;
        let Access::Locked(lock) = context.access()? else {
            bail!("a daemon is running from {}; stop it first", layout.state.display());
        };
        let key = Operator::init(&layout, passphrase.as_bytes(), cluster, lock)?;
        say!("Made a vault in {}.", layout.vault().display());

        let key_file = context.keys.take_key_file();
        if key_file.is_some() || is_service && !self.stay_locked {
            context.set_key(Some(key));
            context
                .add_machine_key(key_file.as_deref())
                .context("it has no machine key yet; try `enigmagent vault machine-key add`")?;
        } else {
            say!("Only the passphrase opens it, and nothing can recover that if it is lost.");
        }
        enable(&layout);
        Ok(is_service)
    }
}

/// Makes all that an installation needs but its vault. Returns whether it is a system service.
pub fn prepare(layout: &Layout) -> anyhow::Result<bool> {
    let supervisor = Supervisor::find().filter(|_| layout.is_system);
    if let Some(supervisor) = supervisor.filter(|supervisor| !supervisor.is_installed()) {
        supervisor.install()?;
    }
    Dir::create(&layout.state)?;
    write_starter(layout)
        .with_context(|| format!("cannot write {}", layout.manifest().display()))?;
    Ok(supervisor.is_some())
}

/// Has a system service start at boot, now that it has a vault.
pub fn enable(layout: &Layout) {
    let supervisor = Supervisor::find().filter(|_| layout.is_system);
    if let Some(Err(error)) = supervisor.map(Supervisor::enable) {
        say!("warning: the service will not start at boot: {error:#}");
    }
}

fn show_next_steps(layout: &Layout, is_service: bool) {
    let sudo = if is_service { "sudo " } else { "" };
    say!("\nNext:");
    say!("  1. {sudo}enigmagent connect PRESET (alone, it lists them)");
    say!("     or describe your operations in {},", layout.manifest().display());
    say!("     and {sudo}enigmagent secret set NAME --domain api.example.com");
    say!("  2. {sudo}enigmagent agent add NAME --allow OPERATION");
    say!("  3. {}", service::start_command(layout.is_system));
    if is_service {
        say!("\nTo let a user's agents reach the socket, from that user's next login:");
        say!("  {}", service::join_command("USER"));
    }
}

/// A manifest that exists is left alone. The modes are set outright, since the service's user must
/// be able to read these whatever root's umask is.
fn write_starter(layout: &Layout) -> io::Result<()> {
    for folder in
        [&layout.config, &layout.manifest_parts()].into_iter().filter(|folder| !folder.exists())
    {
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    match File::options().write(true).create_new(true).mode(0o644).open(layout.manifest()) {
        Ok(mut file) => {
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(STARTER_MANIFEST.as_bytes())
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}
