//! All the covers of one sandbox, from before it starts until after it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::cover::Cover;
use super::folder::{Folder, Identity, Place, identity};
use super::rules::{Rules, WORKTREE_LOCK};
use super::{Covered, Inside, Scope, config};
use crate::cli::output::joined;
use crate::cli::run::sandbox::bubblewrap::memory_file;
use crate::sys::FileError;

/// An editor or git may remove a file and then write it anew. It must not find its place taken.
const REWRITE_TIME: Duration = Duration::from_millis(20);

pub struct Covers<'a> {
    scope: &'a Scope,
    all: BTreeMap<PathBuf, Cover>,
    /// Secrets that have been renamed or replaced.
    former_secrets: Vec<(PathBuf, File)>,
    /// Where other runs found the secrets that we have from them. They may have been moved since.
    pub homes: BTreeMap<Identity, PathBuf>,
    folders: BTreeMap<PathBuf, Rc<Folder>>,
    /// On each folder where we make something. Whoever is the last to hold one cleans up there.
    locks: BTreeMap<PathBuf, File>,
    replaced: Vec<PathBuf>,
}

impl<'a> Covers<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        let (all, former_secrets, homes, folders, locks, replaced) = Default::default();
        Self { scope, all, former_secrets, homes, folders, locks, replaced }
    }

    pub fn add(&mut self, rules: Rules) -> Result<(), FileError> {
        for (path, rule) in rules {
            let Some(parent) = path.parent() else { continue };
            let failed = |cause| FileError::new("protect", &path, cause);
            let folder = match self.folders.get(parent) {
                Some(folder) => folder.clone(),
                None => Rc::new(Folder::open(parent).map_err(failed)?),
            };
            self.folders.insert(parent.to_owned(), folder.clone());
            let makes_something = rule.placeholder.is_some() || rule.config.is_some();
            if makes_something && !self.locks.contains_key(parent) {
                self.locks.insert(parent.to_owned(), folder.lock_shared().map_err(failed)?);
            }
            let cover = Cover::new(path.clone(), rule, folder);
            self.all.entry(path.clone()).or_insert(cover).take_hold().map_err(failed)?;
        }
        Ok(())
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.all.get(it).is_some_and(|cover| cover.rule.is_hidden))
    }

    pub fn folders(&self) -> impl Iterator<Item = &Folder> {
        self.folders.values().map(|folder| &**folder)
    }

    /// Mounts those that are not mounted yet.
    pub fn mount(&mut self, inside: &Inside) -> io::Result<()> {
        let is_due = |cover: &&mut Cover| cover.held.is_some() && !cover.is_mounted;
        let mut due = Vec::new();
        for cover in self.all.values_mut().filter(is_due) {
            let stand_in =
                cover.make_stand_in(&inside.ours).map_err(|cause| failure(cover, cause))?;
            due.push((cover.folder.path()?, stand_in, cover));
        }
        if due.is_empty() {
            return Ok(());
        }
        // Another process mounts them, and adds a byte for each. Those before a failure stay mounted.
        let mut tally = memory_file(b"")?;
        let mounted = inside.mounts.run(|| {
            due.iter().try_for_each(|(place, stand_in, cover)| {
                cover.mount(place, stand_in.as_ref()).map_err(|cause| failure(cover, cause))?;
                tally.write_all(b".")
            })
        });
        let count = tally.metadata()?.len() as usize;
        due.into_iter().take(count).for_each(|(_, _, cover)| cover.is_mounted = true);
        mounted
    }

    pub fn summary(&self) -> Covered {
        let is_file = |held: &File| held.metadata().is_ok_and(|found| found.is_file());
        let hidden = self.all.values().filter(|cover| {
            cover.rule.is_secret()
                && self.scope.is_searched(&cover.path)
                && cover.held.as_ref().is_some_and(is_file)
        });
        let placeholders = self.all.values().filter(|cover| cover.is_placeholder());
        let from_top = |cover: &Cover| {
            let path = self.scope.writable.iter().find_map(|top| cover.path.strip_prefix(top).ok());
            Some(path?.to_str()?.to_owned())
        };
        Covered {
            hidden: hidden.map(|cover| (cover.path.clone().into(), cover.stand_in())).collect(),
            placeholders: placeholders.filter_map(from_top).collect(),
        }
    }

    /// The kernel drops a mount when its entry is removed or replaced from another mount namespace.
    /// That is the user's doing, unless the program has made a namespace of its own.
    pub fn refresh(&mut self, has_inner_sandbox: bool) -> io::Result<()> {
        let is_gone =
            |cover: &Cover| cover.has_changed() && cover.entry().symlink_metadata().is_err();
        if !has_inner_sandbox && self.all.values().any(is_gone) {
            std::thread::sleep(REWRITE_TIME);
        }
        let mut unpinned = Vec::new();
        for cover in self.all.values_mut().filter(|cover| cover.has_changed()) {
            if !cover.rule.is_pinned {
                cover.hides_a_newcomer = true;
                self.former_secrets.extend(cover.held.take().map(|it| (cover.path.clone(), it)));
            } else if has_inner_sandbox && cover.has_lost_placeholder() {
                cover.remake().map_err(|cause| failure(cover, cause))?;
                continue;
            } else if has_inner_sandbox {
                return Err(io::Error::other("a protected file has changed, maybe from inside"));
            } else if !cover.rule.is_read_only && cover.rule.config.is_none() {
                // A new repository in this place has no covers, so the audit must not know it.
                unpinned.push(cover.path.clone());
                continue;
            } else if !self.replaced.contains(&cover.path) {
                self.replaced.push(cover.path.clone());
            }
            cover.take_hold().map_err(|cause| failure(cover, cause))?;
        }
        unpinned.iter().for_each(|path| drop(self.all.remove(path)));
        Ok(())
    }

    /// For when the sandbox has ended. Returns what the user should know.
    pub fn settle(&mut self, inside: &Inside, has_inner_sandbox: bool) -> Vec<String> {
        let mut notes = Vec::new();
        if has_inner_sandbox {
            for cover in self.all.values_mut().filter(|it| it.rule.is_pinned) {
                if cover.has_changed() && !cover.has_lost_placeholder() {
                    let undone = cover.put_back();
                    notes.push(undone.unwrap_or_else(|cause| failure(cover, cause).to_string()));
                }
            }
        } else {
            let _ = self.refresh(false);
        }
        let is_in_use = |path: &&PathBuf| {
            self.all.get(*path).is_some_and(|cover| cover.held.is_some() && !cover.is_placeholder())
        };
        notes.extend(self.replaced.iter().filter(is_in_use).map(|path| {
            format!(
                "{} was replaced from outside, which left it unprotected for a moment; check it",
                path.display()
            )
        }));
        notes.extend(self.all.values().filter_map(|cover| self.keep_upstreams(cover, inside)));
        notes
    }

    fn keep_upstreams(&self, cover: &Cover, inside: &Inside) -> Option<String> {
        let (before, after) = (cover.copied.as_ref()?, cover.read_copy(&inside.ours).ok()?);
        let git = self.scope.git.as_ref().filter(|_| *before != after)?;
        let repository = cover.folder.path().ok()?;
        let dropped = match config::keep_upstreams(git, &repository, before, &after) {
            Ok(keys) if keys.is_empty() => return None,
            Ok(keys) => joined(&Vec::from_iter(keys.iter().take(10))),
            Err(_) => "git cannot read them".to_owned(),
        };
        Some(format!("these changes to {}/config were not kept: {dropped}", repository.display()))
    }

    /// Each entry that is under such a cover.
    pub fn places(&self, is_wanted: impl Fn(&Cover) -> bool) -> BTreeSet<Place> {
        self.all.values().filter(|cover| is_wanted(cover)).filter_map(Cover::place).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Cover> {
        self.all.values()
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.all.values().filter(|cover| cover.held.is_some()).map(|cover| &cover.path)
    }

    /// Each file that is or was hidden, with the place where a search has found it.
    pub fn secrets(&self) -> impl Iterator<Item = (&PathBuf, &File)> {
        let hidden = self.all.values().filter(|cover| cover.rule.is_secret());
        let former = self.former_secrets.iter().map(|(path, file)| (path, file));
        let all =
            hidden.filter_map(|cover| Some((&cover.path, cover.held.as_ref()?))).chain(former);
        all.map(|(path, held)| {
            let home = identity(held.metadata()).and_then(|it| self.homes.get(&it));
            (home.unwrap_or(path), held)
        })
    }

    pub fn release(self) {
        for (folder, lock) in &self.locks {
            if lock.unlock().is_ok() && lock.try_lock().is_ok() {
                let covers = self.all.values().filter(|cover| cover.path.parent() == Some(folder));
                covers.for_each(Cover::clean_up);
                // A run in another worktree may have made it, and ended while we were here.
                if let Some(open) = self.folders.get(folder) {
                    WORKTREE_LOCK.remove(&open.entry("locked"));
                }
                let _ = lock.unlock();
            }
        }
    }
}

fn failure(cover: &Cover, cause: io::Error) -> io::Error {
    io::Error::other(FileError::new("protect", &cover.path, cause))
}
