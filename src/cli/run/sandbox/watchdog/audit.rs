//! The search, once the program has ended, for what it made where no cover could be: in a new
//! repository, or in a subfolder. Nothing is deleted. What could run is renamed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{DirEntry, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::baseline::{Baseline, Way};
use super::covers::Covers;
use super::folder::{self, Folder, Place, has_other_names};
use super::harmless::{is_harmless, is_lfs_hook};
use super::survey::Survey;
use super::{Scope, config, git, names, rules, unfinished};
use crate::cli::run::sandbox::host::is_within;

struct Audit<'a> {
    writable: &'a [PathBuf],
    git: Option<&'a git::Git>,
    before: &'a Baseline,
    after: &'a Survey,
    is_new: &'a dyn Fn(&Path) -> bool,
    /// Without this, it only names what it finds.
    may_rename: bool,
    done: &'a mut Done,
}

#[derive(Default)]
struct Done {
    notes: Vec<String>,
    said: BTreeSet<String>,
    /// Under their new names.
    renamed: BTreeSet<Place>,
    /// What was in it is now somewhere that the search has not seen.
    has_renamed_a_folder: bool,
}

/// Returns what the user should know.
pub fn run(
    scope: &Scope,
    before: &Baseline,
    covers: &Covers,
    has_inner_sandbox: bool,
) -> Vec<String> {
    let protected = covers.places(|cover| {
        cover.rule.is_gits || cover.rule.is_read_only && names::is_setting_at(&cover.path)
    });
    let hidden = covers.places(|cover| cover.rule.is_hidden && !cover.hides_a_newcomer);
    let is_among = |all: &BTreeSet<Place>, path: &Path| {
        folder::place(path).is_some_and(|it| all.contains(&it))
    };
    let is_new =
        |path: &Path| !is_among(&protected, path) && !before.exempt.iter().any(|it| it == path);
    let mut done = Done::default();
    loop {
        let mut after = Survey::default();
        for top in &scope.writable {
            after.search(top, |folder| !(covers.is_hidden(folder) && is_among(&hidden, folder)));
        }
        let mut audit = Audit {
            writable: &scope.writable,
            git: scope.git.as_ref(),
            before,
            after: &after,
            is_new: &is_new,
            may_rename: true,
            done: &mut done,
        };
        audit.check_all();
        if std::mem::take(&mut audit.done.has_renamed_a_folder) {
            continue;
        }
        for (place, secret) in covers.secrets() {
            audit.keep_hidden(place, secret, has_inner_sandbox);
        }
        for folder in &after.unlisted {
            audit.note_failure(folder, Err(io::Error::other("it cannot be listed")));
        }
        return done.notes;
    }
}

/// Names what an earlier run's audit would have renamed. By now it may be the user's own work.
pub fn make_up(scope: &Scope, writable: &[PathBuf], is_new: &dyn Fn(&Path) -> bool) -> Vec<String> {
    let (mut after, mut done) = (Survey::default(), Done::default());
    writable.iter().for_each(|top| after.search(top, |_| true));
    let mut audit = Audit {
        writable,
        git: scope.git.as_ref(),
        before: &Baseline::default(),
        after: &after,
        is_new,
        may_rename: false,
        done: &mut done,
    };
    audit.check_all();
    done.notes
}

impl Audit<'_> {
    fn check_all(&mut self) {
        // The deepest first, so that few are moved before they have been checked.
        for repository in self.after.repositories.iter().rev() {
            self.check_hooks(&repository.join("hooks"), &[]);
            let orders = unfinished::orders(repository);
            let new = orders.difference(&self.before.orders).map(|(file, _)| file);
            BTreeSet::from_iter(new).into_iter().for_each(|file| self.set_aside(file));
            for name in ["config.worktree", "config"] {
                let filtered = self.filter(repository, name);
                self.note_failure(repository, filtered);
            }
        }
        self.check_pointers();
        self.check_links();
        for path in self.after.repositories.iter().chain(&self.after.pointers) {
            if (self.is_new)(path) {
                let checked = self.check_hooks_path(path);
                self.note_failure(path, checked);
            }
        }
        self.check_settings();
    }

    /// A relative `core.hooksPath` means another folder in each new worktree.
    fn check_hooks_path(&mut self, path: &Path) -> io::Result<()> {
        let Some(git) = self.git else { return Ok(()) };
        let repository = git::follow(path).unwrap_or_else(|| path.to_owned());
        let settings = git.settings_of(&repository)?;
        let values = |wanted: &'static str| {
            let found = settings.iter().filter(move |(_, (key, _))| key == wanted);
            found.map(|(_, (_, value))| git::expand(value))
        };
        let named = values("core.worktree").flat_map(|it| repository.join(it).canonicalize());
        let bases = named.chain([worktree(path).unwrap_or(path).to_owned(), repository.clone()]);
        let all = self.after.repositories.iter().chain(&self.after.pointers);
        let worktrees = Vec::from_iter(all.filter_map(|it| worktree(it)));
        for base in BTreeSet::from_iter(bases) {
            for hooks in values("core.hookspath").filter(|it| it.is_relative()) {
                let originals = worktrees.iter().map(|it| it.join(&hooks));
                let originals = Vec::from_iter(originals.filter(|it| !(self.is_new)(it)));
                for (step, is_last) in rules::steps(&base, &hooks) {
                    if !is_within(&step, self.writable) || self.writable.contains(&step) {
                        continue;
                    } else if step.is_symlink() && (self.is_new)(&step) {
                        self.set_aside(&step);
                        break;
                    } else if is_last {
                        self.check_hooks(&step, &originals);
                    }
                }
            }
        }
        Ok(())
    }

    /// A hook may be a copy of the one in a protected folder of `originals`, as in a new worktree.
    fn check_hooks(&mut self, hooks: &Path, originals: &[PathBuf]) {
        if !(self.is_new)(hooks) {
            return;
        }
        let is_harmless = |hook: DirEntry| {
            let path = hook.path();
            // Without its hooks, git LFS would push pointers and leave their files behind.
            let is_known = |script: Vec<u8>| {
                let mut all = originals.iter().flat_map(|it| git::read(&it.join(hook.file_name())));
                all.any(|original| original == script) || is_lfs_hook(&script)
            };
            path.extension() == Some(OsStr::new("sample"))
                || !path.is_symlink()
                    && !has_other_names(&path)
                    && git::read(&path).is_ok_and(is_known)
        };
        let is_inert = match hooks.read_dir() {
            Ok(mut entries) => entries.all(|hook| hook.is_ok_and(is_harmless)),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if !is_inert {
            self.set_aside(hooks);
        }
    }

    /// Leaves only the harmless settings in a file of git's.
    fn filter(&mut self, repository: &Path, name: &str) -> io::Result<()> {
        let path = repository.join(name);
        let is_redirected = config::is_redirected(&path);
        let is_covered = !(self.is_new)(&path)
            || is_redirected && !(self.is_new)(&repository.join(config::FOLDER));
        if is_covered || path.symlink_metadata().is_err() {
            return Ok(());
        }
        let real = repository.join(if is_redirected { config::TARGET } else { name });
        let parsed = self.git.and_then(|git| git.parse(&git::read(&real).ok()?).ok());
        let all = parsed.as_deref().unwrap_or_default();
        let is_shared = |path: &str| {
            // Git tries a remote's path with `.git` at its end too.
            let both = [path.to_owned(), format!("{}.git", path.trim_end_matches('/'))];
            !both.iter().any(|path| rules::has_link(&rules::steps(repository, path.as_ref())))
                && repository
                    .join(path)
                    .canonicalize()
                    .is_ok_and(|it| is_within(&it, self.writable))
        };
        let kept = Vec::from_iter(all.iter().filter(|it| is_harmless(it, all, is_shared)));
        if parsed.is_none() || kept.len() < all.len() || has_other_names(&real) {
            self.set_aside(&path);
            if self.may_rename {
                let folder = Folder::open(repository)?;
                File::create_new(folder.entry(name))?.write_all(&git::format(kept))?;
            }
        }
        Ok(())
    }

    /// Each must lead to a repository that has been checked, or go the way that it went before. A
    /// link such as `/proc/self/cwd` would lead git elsewhere than us.
    fn check_pointers(&mut self) {
        for pointer in self.after.all_pointers() {
            let way = Way::of(&pointer);
            let is_checked = !rules::has_link(&way.steps)
                && way.target.as_ref().is_some_and(|it| self.after.repositories.contains(it));
            let is_unchanged = self.before.pointers.get(&pointer) == Some(&way);
            // It would have git use other settings in place of those that are covered.
            let redirects = pointer.ends_with("commondir")
                && pointer.parent().is_some_and(|repository| !(self.is_new)(repository));
            if !(is_checked || is_unchanged)
                || (self.is_new)(&pointer)
                    && (redirects && !is_unchanged || has_other_names(&pointer))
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
        let existed =
            |path: &Path| self.writable.iter().chain(&self.before.folders).any(|it| it == path);
        let clones: Vec<_> =
            new.filter_map(|path| path.parent()).filter(|it| !existed(it)).collect();
        // A protected one can be replaced together with its folder.
        for setting in &self.before.settings {
            if setting.symlink_metadata().is_ok() && (self.is_new)(setting) {
                let way = rules::steps(Path::new("/"), setting);
                let link = way.iter().map(|(step, _)| step).find(|step| step.is_symlink());
                self.set_aside(link.unwrap_or(setting));
            }
        }
        for setting in &self.after.settings {
            let placeholder = names::placeholder(setting);
            let is_there = setting.symlink_metadata().is_ok();
            if !is_there
                || placeholder.is_some_and(|it| it.is_at(setting))
                || !(self.is_new)(setting)
            {
                continue;
            }
            if placeholder.is_none() || clones.iter().any(|clone| setting.starts_with(clone)) {
                self.note(format!("check {} before you open its folder", setting.display()));
            } else {
                self.set_aside(setting);
            }
        }
    }

    /// A secret that has been moved to where the next run would not find it gets a name that is
    /// always hidden. Without an inner sandbox, the program can only move its folder.
    fn keep_hidden(&mut self, place: &Path, secret: &File, has_inner_sandbox: bool) {
        let Some(path) = folder::whereabouts(secret).filter(|path| path.is_file()) else { return };
        let Some(top) = self.writable.iter().find(|top| path.starts_with(top)) else {
            return;
        };
        let is_dependency =
            |part: &OsStr| names::DEPENDENCIES.iter().any(|it| part.eq_ignore_ascii_case(it));
        let is_found = path == place || self.after.secrets.contains(&path);
        if is_found || !has_inner_sandbox && !path.iter().any(is_dependency) {
            return;
        }
        let moved = Folder::of(&path).and_then(|(holder, name)| {
            folder::move_to_free_name(&holder.entry(name), &Folder::open(top)?, ".env.moved")
        });
        let noted = moved.map(|name| {
            let (from, to) = (path.display(), top.join(name));
            self.note(format!("a hidden file was moved to {from}; it is now {}", to.display()));
        });
        self.note_failure(&path, noted);
    }

    fn set_aside(&mut self, path: &Path) {
        if !self.may_rename {
            if (self.is_new)(path) {
                self.note(format!("check {}", path.display()));
            }
            return;
        }
        if folder::place(path).is_some_and(|place| self.done.renamed.contains(&place)) {
            return;
        }
        let renamed = Folder::of(path).and_then(|(folder, name)| folder.set_aside(name));
        let noted = renamed.map(|name| {
            let now = path.with_file_name(&name);
            self.done.renamed.extend(folder::place(&now));
            self.done.has_renamed_a_folder |= now.is_dir();
            let path = path.display();
            self.note(format!("{path} is new, and could run commands; it is now {name}"));
        });
        self.note_failure(path, noted);
    }

    fn note_failure(&mut self, path: &Path, result: io::Result<()>) {
        if let Err(error) = result {
            self.note(format!("cannot make {} safe: {error}; check it", path.display()));
        }
    }

    /// A second pass finds some things again.
    fn note(&mut self, note: String) {
        if self.done.said.insert(note.clone()) {
            self.done.notes.push(note);
        }
    }
}

fn worktree(path: &Path) -> Option<&Path> {
    path.parent().filter(|_| path.ends_with(".git"))
}
