//! Moving in: a Node EnigmAgent's vault and operations, and `.env` files.

pub mod dotenv;
pub mod operations;
pub mod vault;

use std::fs::File;
use std::path::Path;

use anyhow::Context as _;
use zeroize::Zeroizing;

use super::context::Context;
use super::output::{counted, say};
use super::secret::warn_of_domains;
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
    let bytes = File::open(path).and_then(|file| sys::read_limited(file, limit));
    Ok(bytes.with_context(|| format!("cannot read {}", path.display()))?.into())
}

/// The name with what it cannot hold replaced, and a number added if `is_free` needs one.
pub fn fitted(
    name: &str,
    punctuation: &str,
    longest: usize,
    mut is_free: impl FnMut(&str) -> bool,
) -> String {
    let fit = |c: char| if c.is_ascii_alphanumeric() || punctuation.contains(c) { c } else { '_' };
    let whole: String = name.chars().take(longest).map(fit).collect();
    let numbered =
        (2..).map(|number| format!("{}_{number}", &whole[..whole.len().min(longest - 8)]));
    std::iter::once(whole.clone()).chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}
