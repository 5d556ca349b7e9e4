//! The key that unlocks the vault with nobody there: held by systemd, or in a file.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::output::say;
use super::{input, programs};
use crate::sys::{self, Key, Layout, process, supervisor};

/// The unit's `LoadCredentialEncrypted=` looks for this name in this folder.
const CREDENTIAL: &str = "enigmagent.machine-key";
const STORE: &str = "/etc/credstore.encrypted";

pub fn credential_path() -> PathBuf {
    Path::new(STORE).join(CREDENTIAL)
}

/// Where a system without systemd keeps the key.
pub fn plain_path(layout: &Layout) -> PathBuf {
    layout.config.join("machine.key")
}

pub fn read_file(path: &Path) -> anyhow::Result<Key> {
    from_text(&input::from_file(path)?)
        .with_context(|| format!("{} is no key file", path.display()))
}

/// The system installation's key, if this process is the service or root.
pub fn of_system(layout: &Layout) -> anyhow::Result<Option<Key>> {
    if !layout.is_system {
        return Ok(None);
    }
    let passed =
        std::env::var_os("CREDENTIALS_DIRECTORY").map(|dir| Path::new(&dir).join(CREDENTIAL));
    if let Some(file) = passed.into_iter().chain([plain_path(layout)]).find(|file| file.exists()) {
        return read_file(&file).map(Some);
    }
    if process::uid() != 0 || !credential_path().exists() {
        return Ok(None);
    }
    unseal().map(Some)
}

fn unseal() -> anyhow::Result<Key> {
    let (name, path) = (format!("--name={CREDENTIAL}"), credential_path());
    let text =
        programs::run("systemd-creds", &["decrypt", &name, &path.to_string_lossy(), "-"], b"")?;
    from_text(&text)
}

/// The key in `file`, or else the system's. One that exists is used, since a backup of the vault
/// may need it. Returns it with a plain statement of what protects it.
pub fn provide(layout: &Layout, file: Option<&Path>) -> anyhow::Result<(Key, String)> {
    ensure!(file.is_some() || layout.is_system, "say where to keep the key, with --key-file FILE");
    let existing = match file {
        Some(file) if file.exists() => {
            sys::check_trusted(file, layout.daemon_uid())
                .context("someone else may know that key")?;
            Some(read_file(file)?)
        }
        Some(_) => None,
        None => of_system(layout)
            .inspect_err(|_| say!("The old machine key cannot be read, so a new one replaces it."))
            .unwrap_or_default(),
    };
    let has_systemd = file.is_none() && supervisor::is_systemd_running();
    let path = match file {
        Some(file) => file.to_owned(),
        None if has_systemd && !plain_path(layout).exists() => credential_path(),
        None => plain_path(layout),
    };
    let advice = match file.filter(|_| layout.is_system && supervisor::is_systemd_running()) {
        Some(file) => how_to_hand_over(&std::path::absolute(file)?),
        None => String::new(),
    };
    if let Some(key) = existing {
        return Ok((key, format!("It is the one that was in {} already.{advice}", path.display())));
    }
    let text = Zeroizing::new(const_hex::encode(Key::random().bytes()) + "\n");
    let protection = if path == credential_path() {
        seal(&text)?.to_owned()
    } else {
        let group = file
            .is_none()
            .then(|| layout.config.metadata())
            .transpose()?
            .map(|folder| folder.gid());
        write_new(&path, &text, group)
            .with_context(|| format!("cannot write {}", path.display()))?;
        format!(
            "It lies unencrypted in {}: whoever has that file and the vault has your secrets.",
            path.display()
        )
    };
    Ok((from_text(&text)?, protection + &advice))
}

/// The unit knows only of systemd's own credential, and its user cannot read root's file.
fn how_to_hand_over(file: &Path) -> String {
    format!(
        "\nThe service needs to be given it. Run `sudo systemctl edit enigmagent` and add:\n  \
         [Service]\n  \
         LoadCredential=key-file:{}\n  \
         Environment=ENIGMAGENT_KEY_FILE=%d/key-file",
        file.display()
    )
}

/// Removes the system's key. A key file that the operator named is theirs to remove.
pub fn remove(layout: &Layout) -> anyhow::Result<()> {
    for path in [credential_path(), plain_path(layout)].iter().filter(|_| layout.is_system) {
        match std::fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot remove {}", path.display()));
            }
            _ => {}
        }
    }
    Ok(())
}

fn seal(text: &str) -> anyhow::Result<&'static str> {
    DirBuilder::new().recursive(true).mode(0o700).create(STORE)?;
    let (name, path) = (format!("--name={CREDENTIAL}"), credential_path());
    // By default systemd binds it to PCR 7, which every update of the Secure Boot keys changes.
    // Bound to none, systemd 252 seals it and cannot open it again. No firmware extends PCR 16.
    let encrypt = |with| {
        programs::run(
            "systemd-creds",
            &["encrypt", &name, with, "--tpm2-pcrs=16", "-", &path.to_string_lossy()],
            text.as_bytes(),
        )
    };
    let protection = if encrypt("--with-key=host+tpm2").is_ok() && unseal().is_ok() {
        "It is sealed by this machine's TPM, so a stolen disk does not give it away."
    } else {
        encrypt("--with-key=host")?;
        "This machine has no TPM that systemd can use, so the key is encrypted with systemd's host\n\
         key, which lies on the same disk. That stops other users, and not someone with the disk."
    };
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
    Ok(protection)
}

/// With a group, that group can read the file too.
fn write_new(path: &Path, text: &str, group: Option<u32>) -> std::io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    if group.is_some() {
        fchown(&file, None, group)?;
        file.set_permissions(PermissionsExt::from_mode(0o640))?;
    }
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

/// Any random text will do, so that a container platform can make the file.
fn from_text(text: &str) -> anyhow::Result<Key> {
    ensure!(
        text.trim().len() >= 32,
        "it needs 32 or more random characters, as from `openssl rand -hex 32`"
    );
    let mut key = Key::zeroed();
    Sha256::new_with_prefix(text.trim()).finalize_into(key.bytes_mut().into());
    Ok(key)
}
