//! `enigmagent vault`

use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::context::Context;
use super::output::say;
use super::{backup, cluster, import, input, machine_key};
use crate::custody::vault::{NewKey, Opener, Vault};
use crate::operator::Command;

#[derive(clap::Subcommand)]
pub enum VaultCommand {
    /// Write an encrypted copy that the passphrase alone opens, on any host
    Backup { file: PathBuf },
    /// Make a backup the vault. The daemon must be stopped
    Restore(backup::Restore),
    /// Go on after the vault or the state was rolled back, damaged or lost
    Recover(backup::Recover),
    /// Change the passphrase, and the key that the vault is sealed with
    Passwd {
        /// Read the new passphrase from this file, and not from a prompt
        #[arg(long, value_name = "FILE")]
        new_passphrase_file: Option<PathBuf>,
    },
    /// Import every secret of a Node EnigmAgent vault
    Import(import::vault::Import),
    /// Print a Node EnigmAgent operations file as a manifest
    ImportOperations(import::operations::ImportOperations),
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
            Self::Backup { file } => backup::backup(context, &file),
            Self::Restore(restore) => restore.run(context),
            Self::Recover(recover) => recover.run(context),
            Self::Passwd { new_passphrase_file } => passwd(context, new_passphrase_file.as_deref()),
            Self::Import(import) => import.run(context),
            Self::ImportOperations(import) => import.run(context),
            Self::MachineKey(MachineKey::Add) => {
                // Here the key file is the one to add, so it cannot be what opens the vault.
                let file = context.keys.take_key_file();
                context.add_machine_key(file.as_deref())
            }
            Self::MachineKey(MachineKey::Remove) => {
                context.order(Command::SetMachineKey(None))?;
                machine_key::remove(&context.layout)?;
                say!(
                    "Removed the machine key. The daemon now starts locked.\nIf someone may have that key and an old copy of the vault, run `enigmagent vault passwd` too."
                );
                Ok(())
            }
        }
    }
}

fn passwd(context: &mut Context, file: Option<&Path>) -> anyhow::Result<()> {
    context.key()?;
    // The machine key is not in the vault, or an old copy would lead to the new one.
    let sealed = Vault::read(&context.layout.vault())?;
    let mut machine = None;
    if sealed.header().has_machine_slot() {
        let named = context.keys.key_file().map(machine_key::read_file).transpose()?;
        let key = named.map_or_else(|| machine_key::of_system(&context.layout), |key| Ok(Some(key)))?.context(
            "the machine key must wrap the new key too; give it with --key-file, or run `enigmagent vault machine-key remove`",
        )?;
        sealed.data_key(Opener::Machine(&key))?;
        machine = Some(key);
    }
    let given = file.map(input::from_file).transpose()?;
    let passphrase =
        input::new_passphrase(given, "give the new passphrase with --new-passphrase-file")?;
    let in_cluster = sealed.header().in_cluster;
    in_cluster.then(|| cluster::check_strength(&passphrase)).transpose()?;
    context.order(Command::Passwd(NewKey::new(passphrase.as_bytes(), machine.as_ref())))?;
    say!("Changed. Backups made before now still open with the old passphrase, so make a new one.");
    if in_cluster {
        say!(
            "New hosts join with it. Each other host keeps its passphrase until you run this there.\nIf someone may have had the old one, have every host leave the cluster, and create it again."
        );
    }
    Vault::replaced_files(&context.layout)
        .iter()
        .for_each(|path| say!("So does {}, which you can delete.", path.display()));
    Ok(())
}
