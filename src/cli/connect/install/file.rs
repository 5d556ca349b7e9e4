//! Files in `conf.d`. Each appears whole or not at all, and never in place of the operator's work.
//!
//! A file is first written under a hidden name, which the loader passes over. If the command is
//! killed, that tells the next run what it had begun, and the next run removes it. If the probe
//! fails, such a copy tells the next run that it may replace the file.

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
use crate::cli::import;
use crate::sys::{Dir, Layout, process};

/// The files of a plan, and how far an earlier run of the same command got with them.
pub struct Files {
    pub manifest: Planned,
    certificates: Option<Planned>,
    pub progress: Progress,
}

pub struct Planned {
    pub path: PathBuf,
    content: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    NotBegun,
    /// It may have stored the secrets.
    Begun,
    Written,
    /// The file is another, whose probe failed, and nobody has edited it since.
    Failed,
}

/// The manifest under its hidden name, unless it is in place already.
pub struct Staged<'a>(&'a Files, Option<NamedTempFile>);

/// Each with the text that it has replaced. That is undone when this is dropped, unless it is kept.
pub struct NewFiles(Vec<(PathBuf, Option<String>)>);

/// `conf.d`, which is made if it is missing.
pub fn parts_folder(layout: &Layout) -> anyhow::Result<PathBuf> {
    let folder = layout.manifest_parts();
    if !folder.exists() {
        // It gets its name last, or a kill could leave a folder that the daemon cannot list.
        let unfinished = folder.with_file_name(hidden_name(&folder));
        Dir::create(&unfinished)?;
        fs::set_permissions(&unfinished, Permissions::from_mode(0o755))?;
        fs::rename(&unfinished, &folder).with_context(|| cannot_write(&folder))?;
    }
    // This refuses a link that another user has left for root to follow.
    Dir::open(&folder)?;
    Ok(folder)
}

/// Gives a file new content in one step. It keeps its owner and mode.
pub fn replace_file(path: &Path, content: &str) -> anyhow::Result<()> {
    let old = path.symlink_metadata().ok().filter(Metadata::is_file);
    let write = || {
        staged(path, content, old)?.persist(path)?;
        sync_folder(path)
    };
    write().with_context(|| cannot_write(path))?;
    remove_leftovers(path);
    Ok(())
}

impl Files {
    /// Fails if another file has the name of one of them.
    pub fn of(plan: &Plan, network: &Network, layout: &Layout) -> anyhow::Result<Self> {
        let planned = |ending: &str, content| Planned {
            path: layout.manifest_parts().join(format!("{}.{ending}", plan.name)),
            content,
        };
        let (mut text, mut copy) = (plan.manifest.clone(), None);
        // A copy, because the daemon is confined to the folders that it knew when it started.
        if let Some(source) = &network.ca_file {
            copy = Some(planned("ca.pem", certificates(source)?));
            let new_line = Network::ca_line(&format!("conf.d/{}.ca.pem", plan.name));
            text = text.replace(&Network::ca_line(source), &new_line);
        }
        let manifest = planned("toml", text);
        let leftovers = leftovers(&manifest.path);
        let progress = if manifest.is_at(&manifest.path) {
            Progress::Written
        } else if text_at(&manifest.path)
            .is_some_and(|old| leftovers.iter().any(|it| text_at(it).as_ref() == Some(&old)))
        {
            Progress::Failed
        } else if leftovers.iter().any(|leftover| manifest.is_at(leftover)) {
            Progress::Begun
        } else {
            Progress::NotBegun
        };
        // Certificates beside a manifest that never got its name are the killed command's.
        let is_abandoned = progress != Progress::Written && !leftovers.is_empty();
        let unreplaced = Some(&manifest).filter(|_| progress != Progress::Failed);
        for file in unreplaced.into_iter().chain(copy.as_ref().filter(|_| !is_abandoned)) {
            ensure!(
                file.path.symlink_metadata().is_err() || file.is_at(&file.path),
                "{} exists already; edit it, or remove it and run this again; a preset's file also takes --update",
                file.path.display()
            );
        }
        Ok(Self { manifest, certificates: copy, progress })
    }

    pub fn stage(&self, layout: &Layout) -> anyhow::Result<Staged<'_>> {
        parts_folder(layout)?;
        let Planned { path, content } = &self.manifest;
        let write =
            || staged(path, content, None).and_then(|file| sync_folder(path).map(|()| file));
        let file = (self.progress != Progress::Written).then(write).transpose();
        Ok(Staged(self, file.with_context(|| cannot_write(path))?))
    }

    /// Lets the same command with other flags replace the manifest.
    pub fn mark_failed(&self) {
        let Planned { path, content } = &self.manifest;
        let _ = staged(path, content, None).map(NamedTempFile::keep);
    }

    /// Removes what killed commands left of these files.
    pub fn clean_up(&self) {
        let all = [&self.manifest].into_iter().chain(&self.certificates);
        all.for_each(|file| remove_leftovers(&file.path));
    }
}

impl Staged<'_> {
    /// The manifest comes last, so that the loader never finds it without what it needs.
    pub fn publish(self) -> anyhow::Result<NewFiles> {
        let (Self(files, manifest), mut new) = (self, NewFiles(Vec::new()));
        let replaced = |path: &Path| text_at(path).filter(|_| files.progress == Progress::Failed);
        if let Some(copy) = files.certificates.as_ref().filter(|copy| !copy.is_at(&copy.path)) {
            new.0.push((copy.path.clone(), replaced(&copy.path)));
            replace_file(&copy.path, &copy.content)?;
        }
        if let Some(manifest) = manifest {
            let path = &files.manifest.path;
            let old = replaced(path);
            let named = match files.progress {
                Progress::Failed => manifest.persist(path),
                _ => manifest.persist_noclobber(path),
            };
            named.with_context(|| cannot_write(path))?;
            new.0.push((path.clone(), old));
            sync_folder(path).with_context(|| cannot_write(path))?;
        }
        Ok(new)
    }
}

impl Planned {
    fn is_at(&self, path: &Path) -> bool {
        text_at(path).is_some_and(|text| text == self.content)
    }
}

impl NewFiles {
    pub fn replacing(path: &Path, content: &str) -> anyhow::Result<Self> {
        ensure!(
            !path.is_symlink(),
            "{} is a link; --print gives the text for its target",
            path.display()
        );
        let old = text_at(path).with_context(|| format!("cannot read {}", path.display()))?;
        replace_file(path, content).map(|()| Self(vec![(path.into(), Some(old))]))
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        for (path, old) in self.0.iter().rev() {
            let _ = match old {
                Some(old) => staged(path, old, path.symlink_metadata().ok())
                    .and_then(|file| Ok(file.persist(path).map(drop)?)),
                None => fs::remove_file(path),
            };
        }
    }
}

pub fn text_at(path: &Path) -> Option<String> {
    let bytes = path.is_file().then(|| import::read(path, 64 << 20).ok())??;
    String::from_utf8(bytes.to_vec()).ok()
}

fn staged(path: &Path, content: &str, like: Option<Metadata>) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(&hidden_name(path)).tempfile_in(folder(path))?;
    file.write_all(content.as_bytes())?;
    // Whatever the umask, the daemon's user must be able to read it. It holds no secret.
    let mode = like.as_ref().map_or(0o644, |old| old.mode() & 0o777);
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    if process::uid() == 0 {
        let owner = like.map_or_else(|| folder(path).metadata(), Ok)?;
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    file.as_file().sync_all()?;
    Ok(file)
}

/// A file's has some random letters after it.
fn hidden_name(path: &Path) -> String {
    format!(".{}.staged-", path.file_name().unwrap_or_default().to_string_lossy())
}

fn leftovers(path: &Path) -> Vec<PathBuf> {
    let (entries, start) = (folder(path).read_dir().into_iter().flatten(), hidden_name(path));
    let own =
        entries.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(&start));
    own.map(|entry| entry.path()).collect()
}

fn remove_leftovers(path: &Path) {
    leftovers(path).iter().for_each(|leftover| drop(fs::remove_file(leftover)));
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(folder(path))?.sync_all()
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The certificates alone: a PEM file may hold a private key too, and anyone can read the copy.
fn certificates(source: &str) -> anyhow::Result<String> {
    let bytes = import::read(Path::new(source), 4 << 20)?;
    let mut pem = String::new();
    for certificate in CertificateDer::pem_slice_iter(crate::model::without_bom(&bytes)) {
        pem += "-----BEGIN CERTIFICATE-----\n";
        pem.extend(certificate?.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
        pem += "-----END CERTIFICATE-----\n";
    }
    Ok(pem)
}
