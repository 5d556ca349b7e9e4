//! Moving in: a Node EnigmAgent's vault and operations, and `.env` files.

pub mod dotenv;
pub mod operations;
pub mod vault;

use std::fs::File;
use std::path::Path;

use anyhow::Context as _;
use zeroize::Zeroizing;

use super::context::Context;
use super::output::warn_of_domains;
use super::output::{counted, say};
use crate::operator::{Change, Command, NewSecret};
use crate::sys;

/// Stores all of the secrets, or none.
fn store(context: &mut Context, secrets: Vec<NewSecret>, overwrite: bool) -> anyhow::Result<()> {
    let count = secrets.len();
    let domains: Vec<_> = secrets.iter().flat_map(|secret| secret.domains.clone()).collect();
    if count > 0 {
        context.order(Command::Change(Change::ImportSecrets { secrets, overwrite }))?;
    }
    warn_of_domains(&domains);
    say!("Imported {}. The source was not changed.", counted(count, "secret"));
    Ok(())
}

pub fn read(path: &Path, limit: u64) -> anyhow::Result<Zeroizing<Vec<u8>>> {
    let bytes = File::open(path).and_then(|file| sys::read_file_limited(file, limit));
    Ok(bytes.with_context(|| format!("cannot read {}", path.display()))?.into())
}
