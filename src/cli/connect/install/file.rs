//! Files in `conf.d`. Each appears whole or not at all, and a new one never in place of another.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::NamedTempFile;

use crate::cli::connect::{Network, Plan};
use crate::sys::{Dir, Layout, process};

/// They are removed again when this is dropped, unless it is kept.
pub struct NewFiles(Vec<PathBuf>);

/// Where the manifest of this name would go.
pub fn free_path(layout: &Layout, name: &str) -> anyhow::Result<PathBuf> {
    let path = layout.manifest_parts().join(format!("{name}.toml"));
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already; edit it, or remove it and run this again",
        path.display()
    );
    Ok(path)
}

/// `conf.d`, which is made if it is missing.
pub fn parts_folder(layout: &Layout) -> anyhow::Result<PathBuf> {
    let folder = layout.manifest_parts();
    if !folder.exists() {
        Dir::create(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    }
    // This refuses a link that another user has left for root to follow.
    Dir::open(&folder)?;
    Ok(folder)
}

/// Gives a file new content in one step. It keeps its owner and mode.
pub fn replace_file(path: &Path, content: &str) -> anyhow::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let old = path.symlink_metadata().ok().filter(Metadata::is_file);
    let write = || {
        staged(folder, content, old)?.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The loader passes over a hidden file, should a crash leave this one.
fn staged(folder: &Path, content: &str, like: Option<Metadata>) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(".connect-").tempfile_in(folder)?;
    file.write_all(content.as_bytes())?;
    // Whatever the umask, the daemon's user must be able to read it. It holds no secret.
    let mode = like.as_ref().map_or(0o644, |old| old.mode() & 0o777);
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    if process::uid() == 0 {
        let owner = like.map_or_else(|| folder.metadata(), Ok)?;
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    file.as_file().sync_all()?;
    Ok(file)
}

impl NewFiles {
    pub fn write(plan: &Plan, network: &Network, layout: &Layout) -> anyhow::Result<Self> {
        let folder = parts_folder(layout)?;
        let (mut files, mut manifest) = (Self(Vec::new()), plan.manifest.clone());
        // A copy, because the daemon is confined to the folders that it knew when it started.
        if let Some(source) = &network.ca_file {
            let copy = format!("{}.ca.pem", plan.name);
            files.add(&folder, &copy, &certificates(source)?)?;
            let new_line = Network::ca_line(&format!("conf.d/{copy}"));
            manifest = manifest.replace(&Network::ca_line(source), &new_line);
        }
        files.add(&folder, &format!("{}.toml", plan.name), &manifest)?;
        Ok(files)
    }

    pub fn keep(mut self) {
        self.0.clear();
    }

    fn add(&mut self, folder: &Path, name: &str, content: &str) -> anyhow::Result<()> {
        let path = folder.join(name);
        let mut write = || -> io::Result<()> {
            staged(folder, content, None)?.persist_noclobber(&path)?;
            self.0.push(path.clone());
            File::open(folder)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|path| drop(fs::remove_file(path)));
    }
}

/// The certificates alone: a PEM file may hold a private key too, and anyone can read the copy.
fn certificates(source: &str) -> anyhow::Result<String> {
    let bytes = crate::cli::import::read(Path::new(source), 4 << 20)?;
    let mut pem = String::new();
    for certificate in CertificateDer::pem_slice_iter(crate::model::without_bom(&bytes)) {
        pem += "-----BEGIN CERTIFICATE-----\n";
        pem.extend(certificate?.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
        pem += "-----END CERTIFICATE-----\n";
    }
    Ok(pem)
}
