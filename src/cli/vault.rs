//! `enigmagent vault`

use super::context::Context;
use super::machine_key;
use super::output::say;
use crate::operator::{Carried, Command};

#[derive(clap::Subcommand)]
pub enum VaultCommand {
    /// Let the daemon unlock by itself when it starts, or stop it from doing so
    #[command(subcommand)]
    MachineKey(MachineKey),
}

#[derive(clap::Subcommand)]
pub enum MachineKey {
    /// Add the system's machine key to the vault, or the one in --key-file. It is made if need be
    Add,
    /// Remove it, so that only the passphrase opens the vault
    Remove,
}

impl VaultCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::MachineKey(MachineKey::Add) => add_machine_key(context),
            Self::MachineKey(MachineKey::Remove) => {
                context.order(Command::SetMachineKey(None))?;
                machine_key::remove(&context.layout)?;
                say!("Removed the machine key. The daemon now starts locked.");
                Ok(())
            }
        }
    }
}

pub fn add_machine_key(context: &mut Context) -> anyhow::Result<()> {
    // Here the key file is the one to add, so it cannot be what opens the vault.
    let file = context.keys.take_key_file();
    context.key()?;
    let (key, protection) = machine_key::provide(&context.layout, file.as_deref())?;
    context.order(Command::SetMachineKey(Some(Carried(key))))?;
    say!(
        "A machine key unlocks the vault unattended; keep the passphrase for recovery.\n{protection}"
    );
    Ok(())
}
