//! `enigmagent secret`

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context as _, ensure};

use super::context::{Context, unexpected};
use super::output::{
    Format, Misuse, emit, emit_json, emit_table, joined, say, time, warn_of_domains,
};
use super::{import, input};
use crate::manifest::{self, Loaded};
use crate::model::{Host, Reference, SecretName};
use crate::operator::{Change, Command, Keeping, NewSecret, Reply, SecretInfo};
use crate::sys;

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store or replace a secret. The value comes from a hidden prompt, or from standard input
    Set(Set),
    /// Make a secret of a field in an outside store, which the daemon reads when a call needs it
    Link(Link),
    /// List the names and domains. Values are never shown
    List(Format),
    /// Remove a secret, with its previous value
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
    /// Go back to the value that a secret had before it was last replaced
    Rollback { name: SecretName },
    /// Make a fake key to plant in a prompt or a file. An agent that sends it is suspended
    Decoy(super::decoy::Decoy),
    /// Store the values in a .env file
    Import(import::dotenv::Import),
    /// Print a secret's value. The audit log records it
    Reveal {
        name: SecretName,
        /// Confirm that the value may go to standard output
        #[arg(long, required = true)]
        allow_raw_output: bool,
    },
}

#[derive(clap::Args)]
pub struct Set {
    name: SecretName,
    /// A host that may receive it, with its subdomains up to any public suffix, such as github.io.
    /// Repeat for more. A replaced secret keeps its own unless you give some
    #[arg(long = "domain", value_name = "HOST", value_delimiter = ',')]
    domains: Vec<Host>,
    /// Refuse and wipe it after this long, such as 1h
    #[arg(long, value_parser = input::lifetime)]
    ttl: Option<Duration>,
    /// Keep it in the daemon's memory only, until the daemon locks or stops
    #[arg(long)]
    memory: bool,
    /// Wipe the value that it replaces, as you would one that has leaked
    #[arg(long)]
    forget_previous: bool,
    #[arg(hide = true)]
    misplaced_value: Vec<String>,
}

#[derive(clap::Args)]
pub struct Link {
    name: SecretName,
    /// The name of a [stores.NAME] table in the manifest
    #[arg(long)]
    store: String,
    /// Where the KV version 2 engine is mounted
    #[arg(long, default_value = "secret")]
    mount: String,
    /// The path below the mount, as `vault kv get -mount=MOUNT` takes it
    #[arg(long)]
    path: String,
    /// The key whose value is the secret
    #[arg(long)]
    field: String,
    /// A host that may receive it, with its subdomains. Repeat for more. A replaced secret keeps
    /// its own unless you give some
    #[arg(long = "domain", value_name = "HOST", value_delimiter = ',')]
    domains: Vec<Host>,
    /// Wipe the value that the vault has kept, once you have seen the link work
    #[arg(long)]
    forget_previous: bool,
}

impl SecretCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let (verb, change) = match self {
            Self::List(format) => return list(context, format),
            Self::Decoy(decoy) => return decoy.run(context),
            Self::Import(import) => return import.run(context),
            Self::Reveal { name, .. } => return reveal(context, name),
            Self::Rm { name } => {
                context.order(Command::Change(Change::RemoveSecret { name: name.clone() }))?;
                say!("Removed {name}.");
                return Ok(());
            }
            Self::Set(set) => ("Stored", set.into_change(context)?),
            Self::Link(link) => ("Linked", link.into_change(context)?),
            Self::Rename { name, new_name } => {
                ("Renamed to", Change::RenameSecret { name, to: new_name })
            }
            Self::Bind { name, domains } => ("Bound", Change::BindSecret { name, domains }),
            Self::Rollback { name } => {
                ("Went back to the previous value of", Change::RollBackSecret { name })
            }
        };
        let is_set = matches!(change, Change::SetSecret { .. });
        let is_link = matches!(change, Change::LinkSecret { .. });
        let Reply::Secret(secret) = context.order(Command::Change(change))? else {
            return Err(unexpected());
        };
        report(if is_set && secret.created != secret.updated { "Replaced" } else { verb }, &secret);
        if (is_set || is_link) && secret.has_previous {
            say!("`enigmagent secret rollback {}` brings the previous value back.", secret.name);
        }
        if is_link && secret.has_previous {
            say!("The store was not asked. Once a call works, link again with --forget-previous.");
        }
        Ok(())
    }
}

impl Set {
    fn into_change(self, context: &mut Context) -> anyhow::Result<Change> {
        let Self { name, domains, ttl, memory, forget_previous, misplaced_value } = self;
        ensure!(misplaced_value.is_empty(), Misuse(VALUE_IN_ARGUMENTS.into()));
        if memory {
            context.require_daemon().context("only the daemon can keep a secret in memory")?;
        }
        context.key()?;
        let secret = NewSecret { value: read_value(&name)?.into(), name, domains };
        Ok(Change::SetSecret {
            secret,
            keeping: Keeping { ttl, in_memory: memory, forget_previous },
        })
    }
}

impl Link {
    fn into_change(self, context: &Context) -> anyhow::Result<Change> {
        let Self { name, store, mount, path, field, domains, forget_previous } = self;
        let Loaded { manifest, problems, .. } = manifest::load(&context.layout);
        let manifest = manifest.with_context(|| format!("the manifest has errors:\n{problems}"))?;
        ensure!(manifest.stores.contains_key(&store), "the manifest has no [stores.{store}] table");
        let [mount, path] = [mount, path].map(|text| text.trim_matches('/').to_owned());
        let reference = Reference { store, mount, path, field };
        Ok(Change::LinkSecret { name, reference, domains, forget_previous })
    }
}

const VALUE_IN_ARGUMENTS: &str = "a value is never an argument, where other users and the shell's \
    history can see it; leave it out to be asked for it, or pipe it in";

fn read_value(name: &SecretName) -> anyhow::Result<input::Hidden> {
    if !io::stdin().is_terminal() {
        return input::from_reader(io::stdin())
            .context("cannot read the value from standard input");
    }
    let line = input::prompt(&format!("Value of {name}: "))?;
    ensure!(
        !sys::discard_pasted_lines()?,
        "the prompt takes one line, so nothing was stored; for more, run: enigmagent secret set {name} < FILE"
    );
    Ok(line)
}

fn report(verb: &str, SecretInfo { name, binding, in_memory, .. }: &SecretInfo) {
    let place = match &binding.reference {
        Some(reference) => format!(" (at {reference})"),
        None => if *in_memory { " in memory only" } else { "" }.to_owned(),
    };
    let until = binding.expires.map(|end| format!(" until {}", time(end))).unwrap_or_default();
    if binding.domains.is_empty() {
        say!(
            "{verb} {name}{place}{until}. It goes nowhere until you run: enigmagent secret bind {name} --domain HOST"
        );
    } else {
        say!("{verb} {name}{place}{until}, for {}.", joined(&binding.domains));
    }
    warn_of_domains(&binding.domains);
    if binding.has_control_character {
        say!(
            "It has a line break or other control character, so it can be a private key or go in a body, but not in a header or URL."
        );
    }
}

/// Into a pipe or a file go the value's own bytes, and nothing more.
fn reveal(context: &mut Context, name: SecretName) -> anyhow::Result<()> {
    let Reply::Value(value) = context.order(Command::Reveal(name))? else {
        return Err(unexpected());
    };
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        return emit(value.as_str());
    }
    Ok(out.write_all(value.as_str().as_bytes()).and_then(|()| out.flush())?)
}

fn list(context: &mut Context, format: Format) -> anyhow::Result<()> {
    let secrets = context.secrets()?;
    if format.json {
        return emit_json(&secrets);
    }
    if secrets.is_empty() {
        say!("No secrets yet. Store one with: enigmagent secret set NAME --domain HOST");
        return Ok(());
    }
    let row = |SecretInfo { name, binding, fingerprint, in_memory, updated, decoy, .. }| {
        let domains = match decoy {
            Some(_) => "(decoy)".into(),
            None if binding.domains.is_empty() => "(unbound)".into(),
            None => joined(&binding.domains),
        };
        let expires = match binding.expires {
            _ if binding.has_expired() => "expired".into(),
            Some(end) => time(end),
            None => if in_memory { "at lock" } else { "never" }.into(),
        };
        [
            name.to_string(),
            fingerprint,
            match binding.reference {
                Some(reference) => reference.to_string(),
                None => if in_memory { "memory" } else { "vault" }.into(),
            },
            time(updated),
            expires,
            domains,
        ]
    };
    emit_table(
        ["NAME", "FINGERPRINT", "KEPT IN", "UPDATED", "EXPIRES", "DOMAINS"],
        secrets.into_iter().map(row),
    )
}
