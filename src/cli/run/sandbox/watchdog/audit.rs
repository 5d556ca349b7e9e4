//! The search, once the program has ended, for what it made where no cover could be: in a new
//! repository, or in a subfolder. Nothing is deleted. What could run is renamed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::covers::Covers;
use super::folder::{self, Folder, identity};
use super::harmless::{is_harmless, is_lfs_hook};
use super::survey::Survey;
use super::{Scope, config, git, names};

/// How things were before the program started.
pub struct Baseline {
    /// Where each `.git` file and `commondir` led.
    pointers: BTreeMap<PathBuf, Option<PathBuf>>,
    links: BTreeMap<PathBuf, Option<PathBuf>>,
    /// What has no cover and is not new either, such as a writable folder that is a repository.
    exempt: Vec<PathBuf>,
}

struct Audit<'a> {
    scope: &'a Scope,
    before: &'a Baseline,
    after: &'a Survey,
    is_new: &'a dyn Fn(&Path) -> bool,
    notes: Vec<String>,
}

impl Baseline {
    pub fn new(scope: &Scope, survey: &Survey) -> Self {
        let links =
            survey.links_in_repositories().map(|link| (link.clone(), link.read_link().ok()));
        let tops = scope.writable.iter().filter(|top| survey.repositories.contains(*top));
        let named = scope.named_writable.iter().filter(|path| !scope.writable.contains(path));
        Self {
            pointers: pointers(survey).map(|path| (path.clone(), git::follow(&path))).collect(),
            links: links.collect(),
            exempt: tops.chain(named).cloned().collect(),
        }
    }
}

/// Returns what the user should know.
pub fn run(
    scope: &Scope,
    before: &Baseline,
    covers: &Covers,
    has_inner_sandbox: bool,
) -> Vec<String> {
    let held = covers.held();
    let is_held =
        |path: &Path| identity(path.symlink_metadata()).is_some_and(|it| held.contains(&it));
    let is_new = |path: &Path| !is_held(path) && !before.exempt.iter().any(|it| it == path);
    let mut after = Survey::default();
    for top in &scope.writable {
        after.search(top, |folder| !(covers.is_hidden(folder) && is_held(folder)));
    }

    let mut audit = Audit { scope, before, after: &after, is_new: &is_new, notes: Vec::new() };
    for repository in after.repositories.iter().filter(|path| is_new(path)) {
        let disarmed = audit.disarm(repository);
        audit.note_failure(repository, disarmed);
    }
    audit.check_pointers();
    audit.check_links();
    audit.check_settings();
    covers.secrets().for_each(|secret| audit.keep_hidden(secret, has_inner_sandbox));
    for folder in &after.unlisted {
        audit.note_failure(folder, Err(io::Error::other("it cannot be listed")));
    }
    audit.notes
}

impl Audit<'_> {
    fn disarm(&mut self, repository: &Path) -> io::Result<()> {
        let hooks = repository.join("hooks");
        let is_harmless = |hook: DirEntry| {
            let path = hook.path();
            // Without its hooks, git LFS would push pointers and leave their files behind.
            let is_lfs = || git::read(&path).is_ok_and(|script| is_lfs_hook(&script));
            path.extension() == Some(OsStr::new("sample"))
                || !path.is_symlink() && !has_other_names(&path) && is_lfs()
        };
        let is_inert = match hooks.read_dir() {
            Ok(mut entries) => entries.all(|hook| hook.is_ok_and(is_harmless)),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if !is_inert {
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
        let real =
            repository.join(if config::is_redirected(&path) { config::TARGET } else { name });
        let git = self.scope.git.as_ref();
        let parsed = git.and_then(|git| git.parse(&git::read(&real).ok()?).ok());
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

    /// Each must lead to a repository that has been checked, or to where it led before.
    fn check_pointers(&mut self) {
        for pointer in pointers(self.after) {
            let target = git::follow(&pointer);
            let is_checked = target.as_ref().is_some_and(|it| self.after.repositories.contains(it));
            let is_unchanged = self.before.pointers.get(&pointer) == Some(&target);
            if !(is_checked || is_unchanged) || (self.is_new)(&pointer) && has_other_names(&pointer)
            {
                self.set_aside(&pointer);
            }
        }
    }

    /// Git writes through a link. With its reflog as one to `~/.bashrc`, a branch's name would run.
    fn check_links(&mut self) {
        for link in self.after.links_in_repositories() {
            let target = link.read_link().ok();
            let is_ours = link.ends_with("config") && config::is_redirected(link);
            let is_unchanged = self.before.links.get(link) == Some(&target);

            if target.is_some() && !is_unchanged && !is_ours {
                self.set_aside(link);
            }
        }
    }

    fn check_settings(&mut self) {
        // A clone's own settings stay, or git would show them as deleted.
        let new = self.after.repositories.iter().chain(&self.after.pointers);
        let new = new.filter(|path| path.ends_with(".git") && (self.is_new)(path));
        let is_top = |path: &&Path| self.scope.writable.iter().any(|top| top == path);
        let clones: Vec<_> =
            new.filter_map(|path| path.parent()).filter(|it| !is_top(it)).collect();
        for setting in &self.after.settings {
            let is_planted = names::placeholder(setting).is_some_and(|it| !it.is_at(setting));
            if !is_planted || !(self.is_new)(setting) {
                continue;
            }
            if clones.iter().any(|clone| setting.starts_with(clone)) {
                self.notes.push(format!("check {} before you open its folder", setting.display()));
            } else {
                self.set_aside(setting);
            }
        }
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

/// Through a second name, a later run could change a file under its cover.
fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.nlink() > 1)
}
