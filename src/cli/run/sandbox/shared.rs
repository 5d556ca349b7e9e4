//! The user's files that the program gets: the working folder, `--read` and `--write`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};

use super::git;
use super::host::{Host, is_within, link_within};
use super::options::{Access, Options};

/// No path in here leads through a link.
pub struct Shared {
    pub folder: Option<PathBuf>,
    /// The repository's own files, if the working folder is a linked worktree or a submodule.
    pub repository: Option<PathBuf>,
    /// What was asked for, now and with `--save`.
    pub access: Access,
}

impl Shared {
    pub fn new(options: &Options, mut access: Access, host: &Host) -> anyhow::Result<Self> {
        let folder = (!options.no_folder).then(|| working_folder(host)).transpose()?;
        let repository = folder.as_deref().and_then(git::folder_elsewhere);
        let repository = repository
            .filter(|path| git::has_repository_name(path) && host.check_writable(path).is_ok());
        for path in access.read.iter().chain(&access.write) {
            ensure!(
                path.canonicalize().is_ok_and(|real| real == *path),
                "{} was saved for this agent, and is gone or has become a link; use --forget-saved",
                path.display()
            );
        }

        let given = &options.access;
        let writable = given.write.iter().filter_map(|path| path.canonicalize().ok());
        let writable = writable.chain(access.write.clone()).chain(folder.clone());
        let writable: Vec<_> = writable.chain([host.profiles.clone()]).collect();
        add(&mut access.read, &given.read, &writable)?;
        add(&mut access.write, &given.write, &writable)?;
        let refused = |flag, path: &Path| format!("cannot give {flag} {}", path.display());
        for path in &access.read {
            host.check_readable(path).with_context(|| refused("--read", path))?;
        }
        for path in &access.write {
            host.check_writable(path).with_context(|| refused("--write", path))?;
        }
        for path in folder.iter().chain(&repository).chain(&access.read).chain(&access.write) {
            ensure!(
                path.to_str().is_some(),
                "the sandbox cannot have {}, since that path is not UTF-8; rename it",
                path.display()
            );
        }
        access.keep_env.extend(given.keep_env.clone());
        access.keep_env.sort();
        access.keep_env.dedup();
        Ok(Self { folder, repository, access })
    }

    /// None of them is within another.
    pub fn writable(&self) -> Vec<PathBuf> {
        outermost(self.folder.iter().chain(&self.repository).chain(&self.access.write), &[])
    }

    /// None of them is within another, or within a writable one.
    pub fn read_only(&self) -> Vec<PathBuf> {
        outermost(self.access.read.iter(), &self.writable())
    }

    /// The paths that the user gave one by one.
    pub fn named(&self) -> impl Iterator<Item = &PathBuf> {
        self.access.read.iter().chain(&self.access.write)
    }
}

fn working_folder(host: &Host) -> anyhow::Result<PathBuf> {
    let folder = env::current_dir().context("cannot find the working folder")?;
    host.check_writable(&folder).map_err(|why| {
        anyhow!(
            "the program cannot have {} as its working folder: {why}; start it in a project's \
             folder, or give --no-folder if it needs none",
            folder.display()
        )
    })?;
    Ok(folder)
}

fn add(paths: &mut Vec<PathBuf>, given: &[PathBuf], writable: &[PathBuf]) -> anyhow::Result<()> {
    for path in given {
        let real =
            path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
        if let Some(link) = link_within(&std::path::absolute(path)?, writable) {
            bail!(
                "{} is a link that an agent could have made; if you mean {}, give that path",
                link.display(),
                real.display()
            );
        }
        if !paths.contains(&real) {
            paths.push(real);
        }
    }
    Ok(())
}

fn outermost<'a>(paths: impl Iterator<Item = &'a PathBuf>, taken: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = paths.filter(|path| !is_within(path, taken)).cloned().collect();
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}
