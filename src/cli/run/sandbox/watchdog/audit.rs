//! The search, once the program has ended, for what it made where no cover could be: in a new
//! repository, or in a subfolder. Nothing is deleted. What could run is renamed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::covers::Covers;
use super::folder::{self, Folder, identity};
use super::harmless::is_harmless;
use super::survey::Survey;
use super::{Scope, config, git, names};

pub struct Audit<'a> {
    scope: &'a Scope,
    /// Where each `.git` file and `commondir` led at the start.
    pointers: BTreeMap<PathBuf, Option<PathBuf>>,
    /// What has no cover, and is not new either: as a writable folder that is a repository.
    exempt: Vec<PathBuf>,
    after: Survey,
    notes: Vec<String>,
}

impl<'a> Audit<'a> {
    pub fn new(scope: &'a Scope, before: &Survey) -> Self {
        let pointers = pointers(before).map(|path| (path.clone(), git::follow(&path))).collect();
        let tops = scope.writable.iter().filter(|top| before.repositories.contains(*top));
        let named = scope.named_writable.iter().filter(|path| !scope.writable.contains(path));
        let exempt = tops.chain(named).cloned().collect();
        Self { scope, pointers, exempt, after: Survey::default(), notes: Vec::new() }
    }

    /// Returns what the user should know.
    pub fn run(mut self, covers: &Covers, has_inner_sandbox: bool) -> Vec<String> {
        let (scope, held) = (self.scope, covers.held());
        let rule = |path: &Path| held.get(&identity(path.symlink_metadata())?);
        let exempt = std::mem::take(&mut self.exempt);
        let is_new = |path: &&PathBuf| rule(path).is_none() && !exempt.contains(path);
        for top in &scope.writable {
            self.after.search(top, |folder| !covers.is_hidden(folder) || rule(folder).is_none());
        }

        let repositories = Vec::from_iter(self.after.repositories.iter().filter(is_new).cloned());
        for repository in &repositories {
            let disarmed = self.disarm(repository);
            self.note_failure(repository, disarmed);
        }
        for pointer in Vec::from_iter(pointers(&self.after)) {
            let target = git::follow(&pointer);
            let is_checked = target.as_ref().is_some_and(|it| self.after.repositories.contains(it));
            // Through a second name, a later run could change it under its cover.
            let is_linked = is_new(&&pointer) && has_other_names(&pointer);
            if is_linked || !is_checked && self.pointers.get(&pointer) != Some(&target) {
                self.set_aside(&pointer);
            }
        }

        // A clone's own settings stay, or it would be changed for git.
        let clones = repositories.iter().chain(self.after.pointers.iter().filter(is_new));
        let clones = clones.filter(|path| path.ends_with(".git")).filter_map(|path| path.parent());
        let clones: Vec<_> = clones
            .filter(|it| !scope.writable.iter().any(|top| top == it))
            .map(Path::to_owned)
            .collect();
        for setting in Vec::from_iter(self.after.settings.iter().filter(is_new).cloned()) {
            let name = setting.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_placeholder = names::RESERVED.iter().any(|(_, it)| it.is_at(&setting));
            if !names::is_reserved(&name) || is_placeholder {
            } else if clones.iter().any(|clone| setting.starts_with(clone)) {
                self.notes.push(format!("check {} before you open its folder", setting.display()));
            } else {
                self.set_aside(&setting);
            }
        }

        let secrets = covers.all.values().filter(|cover| !cover.is_setting());
        for secret in secrets.filter_map(|cover| cover.held.as_ref()).chain(&covers.former_secrets)
        {
            self.keep_hidden(secret, has_inner_sandbox);
        }
        for folder in std::mem::take(&mut self.after.unlisted) {
            self.note_failure(&folder, Err(io::Error::other("it cannot be listed")));
        }
        self.notes
    }

    fn disarm(&mut self, repository: &Path) -> io::Result<()> {
        let hooks = repository.join("hooks");
        let is_sample =
            |hook: std::fs::DirEntry| hook.path().extension() == Some(OsStr::new("sample"));
        let is_inert = match hooks.read_dir() {
            Ok(mut entries) => entries.all(|hook| hook.is_ok_and(is_sample)),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if !is_inert || hooks.is_symlink() {
            self.set_aside(&hooks);
        }
        self.filter(repository, "config.worktree")?;
        self.filter(repository, "config")
    }

    /// Leaves only the harmless settings in a file of git's.
    fn filter(&mut self, repository: &Path, name: &str) -> io::Result<()> {
        let path = repository.join(name);
        if path.symlink_metadata().is_err() {
            return Ok(());
        }
        let real = if config::is_redirected(&path) {
            repository.join(config::TARGET)
        } else {
            path.clone()
        };
        let parsed =
            self.scope.git.as_ref().and_then(|git| git.parse(&git::read(&real).ok()?).ok());
        let all = parsed.as_deref().unwrap_or_default();
        let is_shared = |path: &str| {
            repository.join(path).canonicalize().is_ok_and(|real| self.scope.is_writable(&real))
        };
        let kept = Vec::from_iter(all.iter().filter(|it| is_harmless(it, all, is_shared)));
        if parsed.is_none() || kept.len() < all.len() || has_other_names(&real) {
            self.set_aside(&path);
            let folder = Folder::open(repository)?;
            File::create_new(folder.entry(name))?.write_all(&git::format(kept))?;
        }
        Ok(())
    }

    /// A secret that has been moved to where the next run would not find it gets a name that is
    /// always hidden. Without an inner sandbox, the program can only move its folder.
    fn keep_hidden(&mut self, secret: &File, has_inner_sandbox: bool) {
        let Some(path) = folder::whereabouts(secret).filter(|path| path.is_file()) else { return };
        let Some(top) = self.scope.writable.iter().find(|top| path.starts_with(top)) else {
            return;
        };
        let is_dependency =
            |part: &OsStr| names::DEPENDENCIES.iter().any(|it| part.eq_ignore_ascii_case(it));
        let is_found = self.after.secrets.contains(&path) || self.scope.private.contains(&path);
        if is_found || !has_inner_sandbox && !path.iter().any(is_dependency) {
            return;
        }
        let moved = Folder::of(&path).and_then(|(holder, name)| {
            folder::move_to_free_name(&holder.entry(name), &Folder::open(top)?, ".env.moved")
        });
        let noted = moved.map(|name| {
            let (from, to) = (path.display(), top.join(name));
            self.notes
                .push(format!("a hidden file was moved to {from}; it is now {}", to.display()));
        });
        self.note_failure(&path, noted);
    }

    fn set_aside(&mut self, path: &Path) {
        let renamed = Folder::of(path).and_then(|(folder, name)| folder.set_aside(name));
        let noted = renamed.map(|name| {
            let path = path.display();
            self.notes.push(format!("{path} is new, and could run commands; it is now {name}"));
        });
        self.note_failure(path, noted);
    }

    fn note_failure(&mut self, path: &Path, result: io::Result<()>) {
        if let Err(error) = result {
            self.notes.push(format!("cannot make {} safe: {error}; check it", path.display()));
        }
    }
}

fn pointers(survey: &Survey) -> impl Iterator<Item = PathBuf> {
    let commondirs = survey.repositories.iter().map(|repository| repository.join("commondir"));
    let commondirs = commondirs.filter(|path| path.symlink_metadata().is_ok());
    survey.pointers.iter().cloned().chain(commondirs)
}

fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.nlink() > 1)
}
