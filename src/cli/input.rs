//! Reading passphrases and secrets, which never come from the command line.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use zeroize::Zeroizing;

use crate::custody::Secret;
use crate::model::{duration, without_bom};
use crate::sys;

const SHORTEST_PASSPHRASE: usize = 8;

pub type Hidden = Zeroizing<String>;

/// Whether a person is there to answer a prompt. Prompts use the terminal itself, so standard
/// input may be a pipe.
pub fn has_terminal() -> bool {
    (io::stdin().is_terminal() || io::stderr().is_terminal()) && File::open("/dev/tty").is_ok()
}

pub fn prompt(label: &str) -> anyhow::Result<Hidden> {
    Ok(rpassword::prompt_password(label).context("cannot read from the terminal")?.into())
}

pub fn from_file(path: &Path) -> anyhow::Result<Hidden> {
    let read = || from_reader(File::open(path)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The text loses a byte order mark and one final line ending, and never a space.
pub fn from_reader(source: impl Read) -> anyhow::Result<Hidden> {
    let bytes = Zeroizing::new(sys::read_limited(source, Secret::LONGEST as u64 + 1024)?);
    let text = from_bytes(without_bom(&bytes))?;
    let line = text.strip_suffix("\r\n").or_else(|| text.strip_suffix(['\n', '\r']));
    Ok(line.unwrap_or(&text).to_owned().into())
}

pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<Hidden> {
    let text =
        str::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.to_owned().into())
}

/// A byte order mark can say that it is UTF-16, as Windows PowerShell saves it.
pub fn from_saved(bytes: &[u8]) -> anyhow::Result<Hidden> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = Hidden::from(text.into_owned());
    anyhow::ensure!(!is_malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(text)
}

/// For `--ttl`.
pub fn lifetime(text: &str) -> Result<Duration, &'static str> {
    duration(text).ok_or("give a length of time with its unit, such as 90m, 12h or 30d")
}

/// The passphrase given, or else one typed twice. `advice` is for when neither is possible.
pub fn new_passphrase(given: Option<Hidden>, advice: &'static str) -> anyhow::Result<Hidden> {
    let passphrase = match given {
        Some(given) => given,
        None => {
            ensure!(has_terminal(), advice);
            let typed = prompt("New passphrase: ")?;
            ensure!(typed == prompt("Once more: ")?, "the two differ; run this again");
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
