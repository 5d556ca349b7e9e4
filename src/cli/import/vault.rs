//! `enigmagent vault import`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use enigmagent_import::convert::fitted;
use serde_json::Value;

use super::{read, store};
use crate::cli::context::Context;
use crate::cli::input;
use crate::cli::output::{emit_table, say};
use crate::custody::vault::node;
use crate::model::{Host, SecretName, printable};
use crate::operator::NewSecret;

#[derive(clap::Args)]
pub struct Import {
    file: PathBuf,
    /// The user name that the source was made with
    #[arg(long, value_name = "USER", env = "ENIGMAGENT_USER")]
    username: String,
    /// Read the source's passphrase from this file, and not from a prompt
    #[arg(long, value_name = "FILE")]
    source_passphrase_file: Option<PathBuf>,
    /// Replace secrets that have the same name. Each keeps its old value for `secret rollback`
    #[arg(long)]
    overwrite: bool,
}

impl Import {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let bytes = read(&self.file, node::LARGEST)?;
        context.key()?;
        let passphrase = match &self.source_passphrase_file {
            Some(file) => input::from_file(file)?,
            None => {
                ensure!(
                    input::has_terminal(),
                    "give the source's passphrase with --source-passphrase-file"
                );
                input::prompt("The source's passphrase: ")?
            }
        };
        let opened = node::open(&bytes, &self.username, passphrase.as_bytes())?;

        // A name that is fine as it stands is never taken by one that had to be changed.
        let proper: BTreeSet<SecretName> =
            opened.entries.iter().filter_map(|entry| entry.name.parse().ok()).collect();
        let (mut taken, mut secrets, mut rows) = (BTreeSet::new(), Vec::new(), Vec::new());
        for node::Entry { name: stored, domain, value } in opened.entries {
            let is_free = |name: &str| {
                name.parse().is_ok_and(|new: SecretName| {
                    (name == stored || !proper.contains(&new)) && taken.insert(new)
                })
            };
            let name: SecretName = fitted(&stored, "_:.@-", 128, is_free)
                .parse()
                .context("a name could not be kept")?;
            let host = domain.as_str().and_then(|domain| domain.parse::<Host>().ok());
            let mut notes = Vec::new();
            if name.as_str() != stored {
                notes.push(format!("was named {}", quoted(&stored.into())));
            }
            if host.is_none() && !domain.is_null() {
                notes.push(format!("its domain {} is not understood", quoted(&domain)));
            }
            rows.push([
                name.to_string(),
                host.as_ref().map_or("(unbound)".into(), Host::to_string),
                notes.join("; "),
            ]);
            secrets.push(NewSecret { name, value, domains: Vec::from_iter(host) });
        }
        store(context, secrets, self.overwrite)?;
        if rows.is_empty() {
            return Ok(());
        }
        if !opened.is_authenticated {
            say!(
                "Version 1 did not authenticate names or domains, so anyone with the file could have changed them.\nReview each one:"
            );
        }
        emit_table(["NAME", "DOMAIN", "NOTE"], rows.into_iter())?;
        say!(
            "An unbound secret goes nowhere. To bind or correct one: enigmagent secret bind NAME --domain HOST"
        );
        Ok(())
    }
}

fn quoted(value: &Value) -> String {
    printable(&value.to_string().chars().take(200).collect::<String>())
}
