//! `enigmagent init`

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use anyhow::{Context as _, bail, ensure};

use super::context::{Access, Context, NO_PASSPHRASE, local_visit};
use super::input::{self, Hidden};
use super::output::say;
use crate::custody::vault::Vault;
use crate::operator::Operator;
use crate::sys::{Dir, Layout};

const STARTER_MANIFEST: &str = include_str!("../../config/enigmagent.toml");
const SHORTEST_PASSPHRASE: usize = 8;

pub fn run(context: &mut Context) -> anyhow::Result<()> {
    Vault::check_absent(&context.layout.vault())?;
    let passphrase = new_passphrase(context)?;
    let layout = &context.layout;
    Dir::create(&layout.state)?;
    let Access::Locked(lock) = context.access()? else {
        bail!("a daemon is running from {}; stop it first", layout.state.display());
    };
    let is_new = write_starter(layout)
        .with_context(|| format!("cannot write {}", layout.manifest().display()))?;
    Operator::new(layout, lock)?.init(passphrase.as_bytes(), &local_visit())?;

    say!(
        "Made a vault in {}. Nothing can open it without the passphrase.",
        layout.vault().display()
    );
    say!("\nNext:");
    let verb = if is_new {
        "describe your operations in"
    } else {
        "review your manifest, which was kept:"
    };
    say!("  1. {verb} {}", layout.manifest().display());
    say!("  2. enigmagent secret set NAME --domain api.example.com");
    say!("  3. enigmagent agent add NAME --allow OPERATION");
    say!("  4. enigmagent serve");
    Ok(())
}

fn new_passphrase(context: &mut Context) -> anyhow::Result<Hidden> {
    let passphrase = match context.given_passphrase()? {
        Some(given) => given,
        None => {
            ensure!(input::has_terminal(), NO_PASSPHRASE);
            let typed = input::prompt("New passphrase: ")?;
            ensure!(typed == input::prompt("Once more: ")?, "the two differ; run this again");
            typed
        }
    };
    ensure!(
        passphrase.chars().count() >= SHORTEST_PASSPHRASE,
        "the passphrase needs at least {SHORTEST_PASSPHRASE} characters; five random words make a good one"
    );
    ensure!(
        !passphrase.contains(char::is_control),
        "the passphrase has a line break, tab or other control character, so it could never be typed at a prompt"
    );
    Ok(passphrase)
}

/// Returns whether the manifest is new. One that exists is left alone.
fn write_starter(layout: &Layout) -> io::Result<bool> {
    DirBuilder::new().recursive(true).mode(0o755).create(layout.manifest_parts())?;
    match File::options().write(true).create_new(true).mode(0o644).open(layout.manifest()) {
        Ok(mut file) => file.write_all(STARTER_MANIFEST.as_bytes()).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}
