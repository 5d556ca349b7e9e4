//! `enigmagent secret`

use std::io::{self, IsTerminal};

use anyhow::{Context as _, ensure};

use super::context::{Context, unexpected};
use super::input;
use super::output::{Format, Misuse, emit_json, emit_table, joined, say, time};
use crate::model::{Host, SecretName};
use crate::operator::{Change, Command, Reply, SecretInfo};
use crate::sys;

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store or replace a secret. The value comes from a hidden prompt, or from standard input
    Set {
        name: SecretName,
        /// A host that may receive it, with its subdomains. Repeat for more. A replaced secret
        /// keeps its own unless you give some
        #[arg(long = "domain", value_name = "HOST", value_delimiter = ',')]
        domains: Vec<Host>,
        #[arg(hide = true)]
        misplaced_value: Vec<String>,
    },
    /// List the names and domains. Values are never shown
    List(Format),
    /// Remove a secret
    Rm { name: SecretName },
    /// Give a secret another name
    Rename { name: SecretName, new_name: SecretName },
    /// Replace the hosts that a secret may go to
    Bind {
        name: SecretName,
        /// A host that may receive it, with its subdomains. Repeat for more
        #[arg(long = "domain", value_name = "HOST", value_delimiter = ',', required = true)]
        domains: Vec<Host>,
    },
}

impl SecretCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let (verb, change) = match self {
            Self::List(format) => return list(context, format),
            Self::Set { misplaced_value, .. } if !misplaced_value.is_empty() => {
                return Err(Misuse(VALUE_IN_ARGUMENTS.into()).into());
            }
            Self::Set { name, domains, .. } => {
                context.key()?;
                ("Stored", Change::SetSecret { value: read_value(&name)?.into(), name, domains })
            }
            Self::Rm { name } => {
                context.order(Command::Change(Change::RemoveSecret { name: name.clone() }))?;
                say!("Removed {name}.");
                return Ok(());
            }
            Self::Rename { name, new_name } => {
                ("Renamed to", Change::RenameSecret { name, to: new_name })
            }
            Self::Bind { name, domains } => ("Bound", Change::BindSecret { name, domains }),
        };
        let Reply::Secret(secret) = context.order(Command::Change(change))? else {
            return Err(unexpected());
        };
        let is_replaced = verb == "Stored" && secret.created != secret.updated;
        report(if is_replaced { "Replaced" } else { verb }, &secret);
        Ok(())
    }
}

const VALUE_IN_ARGUMENTS: &str = "a value is never an argument, where other users and the shell's \
    history can see it; leave it out to be asked for it, or pipe it in";

fn read_value(name: &SecretName) -> anyhow::Result<input::Hidden> {
    if io::stdin().is_terminal() {
        let line = input::prompt(&format!("Value of {name}: "))?;
        ensure!(
            !sys::discard_pasted_lines()?,
            "the prompt takes one line, so nothing was stored; for more, run: enigmagent secret set {name} < FILE"
        );
        Ok(line)
    } else {
        input::from_reader(io::stdin()).context("cannot read the value from standard input")
    }
}

fn report(verb: &str, SecretInfo { name, domains, has_control_character, .. }: &SecretInfo) {
    if domains.is_empty() {
        say!(
            "{verb} {name}. It goes nowhere until you run: enigmagent secret bind {name} --domain HOST"
        );
    } else {
        say!("{verb} {name}, for {}.", joined(domains));
    }
    if *has_control_character {
        say!(
            "It has a line break or other control character, so it can go in a body but not in a header or URL."
        );
    }
}

fn list(context: &mut Context, format: Format) -> anyhow::Result<()> {
    let Reply::Secrets(secrets) = context.order(Command::ListSecrets)? else {
        return Err(unexpected());
    };
    if format.json {
        return emit_json(&secrets);
    }
    if secrets.is_empty() {
        say!("No secrets yet. Store one with: enigmagent secret set NAME --domain HOST");
        return Ok(());
    }
    let row = |secret: SecretInfo| {
        let domains =
            if secret.domains.is_empty() { "(unbound)".into() } else { joined(&secret.domains) };
        [secret.name.to_string(), secret.fingerprint, time(secret.updated), domains]
    };
    emit_table(["NAME", "FINGERPRINT", "UPDATED", "DOMAINS"], secrets.into_iter().map(row))
}
