//! The files that `run` gives a program. Those that can hold its token end with the run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context as _;
use tempfile::TempDir;

use super::sandbox;

#[derive(Default)]
pub struct Files {
    /// Without a sandbox they are written here at once. With one, it writes them inside.
    folder: Option<TempDir>,
    for_sandbox: Vec<(String, String)>,
}

impl Files {
    pub fn new(is_sandboxed: bool) -> anyhow::Result<Self> {
        let mut private = tempfile::Builder::new();
        private.prefix("enigmagent-run-").permissions(Permissions::from_mode(0o700));
        let folder = (!is_sandboxed).then(|| private.tempdir()).transpose();
        Ok(Self { folder: folder.context("cannot make a temporary folder")?, ..Self::default() })
    }

    pub fn are_in_sandbox(&self) -> bool {
        self.folder.is_none()
    }

    /// Returns the path at which the program finds it.
    pub fn add(&mut self, name: &str, text: String) -> anyhow::Result<PathBuf> {
        let Some(folder) = &self.folder else {
            self.for_sandbox.push((name.to_owned(), text));
            return Ok(sandbox::file_path(name));
        };
        let path = folder.path().join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// `path` begins with `~/`. Only a sandbox's home is written to, and never the user's own.
    pub fn add_to_home(&mut self, path: &str, text: &str) {
        self.for_sandbox.push((path.to_owned(), text.to_owned()));
    }

    pub fn for_sandbox(&self) -> Vec<(&str, &[u8])> {
        self.for_sandbox.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect()
    }
}
