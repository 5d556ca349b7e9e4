//! Deciding which paths get a cover. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, bail};

use super::placeholder::Placeholder;
use super::survey::Survey;
use super::{Scope, config, git, names};
use crate::sys::process;

/// To git, the same as having no such file. An empty one would be an error.
const NO_COMMONDIR: Placeholder = Placeholder::File("./\n");
pub const WORKTREE_LOCK: Placeholder = Placeholder::File("`enigmagent run` is running\n");
/// As in the kernel.
const MOST_LINKS: u8 = 40;
/// They belong to root, who could change their modes.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

#[derive(Clone, Copy, Default)]
pub struct Rule {
    /// It must stay where it is. A file that is only hidden need not.
    pub is_pinned: bool,
    /// It is the user's repository, or what git obeys in one. The same file under a cover for
    /// another reason may be of an earlier program's making.
    pub is_gits: bool,
    pub is_hidden: bool,
    /// It is hidden behind a copy without credentials, in place of an empty file.
    pub is_redacted: bool,
    /// Something outside obeys it.
    pub is_read_only: bool,
    /// What takes its place if it is absent.
    pub placeholder: Option<Placeholder>,
    pub config: Option<config::Part>,
}

impl Rule {
    pub fn is_secret(&self) -> bool {
        self.is_hidden && !self.is_redacted
    }
}

/// The map's order has each folder before what is in it.
pub type Rules = BTreeMap<PathBuf, Rule>;

struct Builder<'a> {
    scope: &'a Scope,
    rules: Rules,
    /// By repository, since git is slow to ask.
    settings: BTreeMap<PathBuf, Vec<(PathBuf, git::Setting)>>,
}

pub fn all(scope: &Scope, survey: &Survey) -> anyhow::Result<Rules> {
    let mut builder = Builder { scope, rules: Rules::new(), settings: BTreeMap::new() };
    for path in survey.secrets.iter().chain(&survey.unlisted).chain(&scope.private) {
        builder.hide(path)?;
    }
    // By its path, since the program can make any folder look like a repository.
    let is_project = |top: &&PathBuf| {
        top.is_dir() && !(git::has_repository_name(top) && survey.repositories.contains(*top))
    };
    for top in scope.writable.iter().filter(is_project) {
        for (name, placeholder) in names::RESERVED {
            builder.protect(top, Path::new(name), Some(*placeholder));
        }
    }
    for path in &survey.settings {
        // It may be the placeholder of a run in a subfolder, which must then last as long as we do.
        builder.protect(path.parent().unwrap_or(path), path, names::placeholder(path));
    }
    for path in &survey.pointers {
        builder.protect_gits(path.parent().unwrap_or(path), path, None);
    }
    for file in survey.stray_configs().filter(|file| has_credentials(file)) {
        builder.protect(Path::new("/"), file, None);
        builder.redact(file);
    }
    builder.protect_links_in_settings(survey);
    for repository in &survey.repositories {
        if scope.is_writable(repository) {
            builder.protect_repository(repository, survey)?;
        } else {
            builder.redact(&repository.join("config"));
        }
        builder.redact(&repository.join("config.worktree"));
    }
    for pointer in survey.pointers.iter().filter(|path| scope.is_writable(path)) {
        if let (Some(repository), Some(worktree)) = (git::follow(pointer), pointer.parent()) {
            builder.protect_what_settings_name(&repository, worktree)?;
        }
    }
    // The hooks of a repository may be in the part of it that is shared.
    for above in scope.writable.iter().flat_map(|top| top.ancestors().skip(1)) {
        if above.join(".git").exists() {
            let own = above.join(".git");
            builder.protect_what_settings_name(&git::follow(&own).unwrap_or(own), above)?;
        }
    }
    if process::uid() == 0 {
        for name in DEVICES {
            builder.pin(&Path::new("/dev").join(name)).is_read_only = true;
        }
    }
    Ok(builder.finish())
}

impl Builder<'_> {
    fn rule(&mut self, path: &Path) -> &mut Rule {
        self.rules.entry(path.to_owned()).or_default()
    }

    fn pin(&mut self, path: &Path) -> &mut Rule {
        let rule = self.rule(path);
        rule.is_pinned = true;
        rule
    }

    fn pin_gits(&mut self, path: &Path) -> &mut Rule {
        let rule = self.pin(path);
        rule.is_gits = true;
        rule
    }

    fn hide(&mut self, path: &Path) -> anyhow::Result<()> {
        if path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::InvalidFilename) {
            let start = path.ancestors().find(|it| it.as_os_str().len() < 400).unwrap_or(path);
            bail!(
                "a path below {} is too long to be searched for secrets; shorten or delete it",
                start.display()
            );
        }
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        // An agent may have made the link, to take a program away from the next run.
        let is_public = !self.scope.is_searched(&real)
            && self.scope.is_searched(path)
            && real.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o004 != 0);
        if self.scope.is_named(&real) {
            self.pin(&real).is_read_only = true;
        } else if self.scope.is_visible(&real) && !(path.is_symlink() && real.is_dir() || is_public)
        {
            self.rule(&real).is_hidden = true;
            // The next run knows this file for a secret only if the same path leads to it.
            if path.is_symlink() || self.scope.private.contains(&real) {
                for (step, _) in steps(Path::new("/"), path) {
                    if self.scope.is_writable(&step) {
                        self.pin(&step);
                    }
                }
            }
        }
        Ok(())
    }

    /// For a file of git's settings that the program cannot write.
    fn redact(&mut self, file: &Path) {
        let Ok(real) = file.canonicalize() else { return };
        if has_credentials(&real) && self.scope.is_searched(&real) && !self.scope.is_named(&real) {
            let rule = self.rule(&real);
            rule.is_redacted |= !rule.is_hidden;
            rule.is_hidden = true;
        }
    }

    /// What a link in a setting's folder leads to is a setting too.
    fn protect_links_in_settings(&mut self, survey: &Survey) {
        let (mut pending, mut seen) = (survey.settings.clone(), BTreeSet::new());
        while let Some(path) = pending.pop() {
            let Ok(folder) = path.canonicalize() else { continue };
            let is_exempt = path.starts_with(&folder) && path != folder
                || self.scope.named_writable.contains(&folder);
            if is_exempt || !folder.is_dir() || !seen.insert(folder.clone()) {
                continue;
            }
            for link in survey.links.iter().filter(|link| link.starts_with(&folder)) {
                let is_exposed = |at: &Path| !at.starts_with(&folder) && self.scope.is_writable(at);
                if steps(&folder, link).iter().any(|(at, _)| is_exposed(at)) {
                    self.protect(&folder, link, Some(Placeholder::Socket("")));
                    pending.push(link.clone());
                }
            }
        }
    }

    fn protect_repository(&mut self, repository: &Path, survey: &Survey) -> anyhow::Result<()> {
        let holder = repository.ancestors().skip(1).find(|it| survey.repositories.contains(*it));
        for folder in repository.ancestors().take_while(|it| Some(*it) != holder) {
            self.pin(folder);
            if holder.is_none() {
                break;
            }
        }
        self.pin_gits(repository);
        let file = repository.join("config");
        if may_be_tracked(repository) && !config::is_redirected(&file) {
            // Whatever we made in it could be committed. The audit finds what the program makes.
            for name in ["commondir", "config", "config.worktree", "hooks"] {
                match repository.join(name) {
                    path if path.symlink_metadata().is_err() => {}
                    path if path.is_dir() => self.protect_hooks(repository, &path),
                    path => self.protect_gits(repository, &path, None),
                }
            }
            self.redact(&file);
            return Ok(());
        }

        // Where there is a `commondir`, git ignores these two. The audit finds a new one.
        let commondir = repository.join("commondir");
        let sets_layout = |(_, (key, value)): &(PathBuf, git::Setting)| {
            key == "core.worktree" || key == "core.bare" && value != "false"
        };
        if commondir.symlink_metadata().is_ok()
            || !self.settings(repository)?.iter().any(sets_layout)
        {
            self.protect_gits(repository, &commondir, Some(NO_COMMONDIR));
        }
        self.protect_gits(repository, Path::new("config.worktree"), Some(Placeholder::File("")));
        self.protect_gits(repository, Path::new("gitdir"), None);
        if git::follow(&commondir).is_some_and(|common| common != repository) {
            // Inside, git would take a worktree that it cannot see for deleted, and prune its index.
            let worktree = git::follow(&repository.join("gitdir"));
            if worktree.is_some_and(|worktree| !self.scope.is_searched(&worktree)) {
                self.protect(repository, Path::new("locked"), Some(WORKTREE_LOCK));
            }
            // It is a linked worktree's, and the rest is the main repository's.
            return Ok(());
        }

        self.protect_hooks(repository, Path::new("hooks"));
        if config::can_redirect(repository) && !self.scope.named_writable.contains(&file) {
            self.pin_gits(&file).config = Some(config::Part::Link);
            self.pin_gits(&repository.join(config::FOLDER)).config = Some(config::Part::Folder);
        } else {
            self.protect_gits(repository, &file, Some(Placeholder::File("")));
        }
        let worktree = repository.parent().filter(|_| repository.ends_with(".git"));
        self.protect_what_settings_name(repository, worktree.unwrap_or(repository))
    }

    /// A hook is often a link to a script in the project.
    fn protect_hooks(&mut self, base: &Path, hooks: &Path) {
        self.protect_gits(base, hooks, Some(Placeholder::Folder));
        let hooks = base.join(hooks).read_dir().into_iter().flatten().flatten();
        for link in hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())) {
            self.protect_gits(base, &link.path(), Some(Placeholder::Socket("")));
        }
    }

    fn settings(&mut self, repository: &Path) -> anyhow::Result<Vec<(PathBuf, git::Setting)>> {
        let Some(git) = &self.scope.git else { return Ok(Vec::new()) };
        if !self.settings.contains_key(repository) {
            let all = git.settings_of(repository).with_context(|| {
                let path = repository.display();
                format!(
                    "cannot read the settings of {path}; mend what `git config --list` names there"
                )
            })?;
            self.settings.insert(repository.to_owned(), all);
        }
        Ok(self.settings[repository].clone())
    }

    fn protect_what_settings_name(
        &mut self,
        repository: &Path,
        worktree: &Path,
    ) -> anyhow::Result<()> {
        for (file, (key, value)) in self.settings(repository)? {
            let path = git::expand(&value);
            match git::split_key(&key) {
                _ if value.is_empty() => {}
                ("core", None, "hookspath") => self.protect_hooks(worktree, &path),
                ("include" | "includeif", _, "path") => {
                    self.protect_gits(
                        worktree,
                        &file.with_file_name(path),
                        Some(Placeholder::File("")),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn protect_gits(&mut self, base: &Path, path: &Path, placeholder: Option<Placeholder>) {
        self.protect(base, path, placeholder);
        for (at, _) in steps(base, path) {
            // What is in a folder that is only pinned can still change.
            let rule = self.rules.get_mut(&at).filter(|rule| rule.is_read_only || at.is_symlink());
            rule.into_iter().for_each(|rule| rule.is_gits = true);
        }
    }

    /// Makes what `path` leads to read-only, and fixes each step of the way from `base`.
    fn protect(&mut self, base: &Path, path: &Path, placeholder: Option<Placeholder>) {
        let way = steps(base, path);
        // A relative link that leaves `base` leads elsewhere once `base` has been moved.
        if way.iter().any(|(at, _)| !at.starts_with(base) && self.scope.is_writable(at)) {
            let scope = self.scope;
            base.ancestors().filter(|it| scope.is_writable(it)).for_each(|it| _ = self.pin(it));
        }
        for (at, is_last) in way {
            if !self.scope.is_writable(&at) {
                continue;
            }
            let rule = self.pin(&at);
            if is_last {
                (rule.is_read_only, rule.placeholder) = (true, rule.placeholder.or(placeholder));
            } else if at.symlink_metadata().is_err() || Placeholder::Folder.is_at(&at) {
                (rule.is_read_only, rule.placeholder) = (true, Some(Placeholder::Folder));
                return;
            }
        }
    }

    fn finish(self) -> Rules {
        let mut kept = Rules::new();
        for (path, rule) in self.rules {
            let is_below_hidden =
                path.ancestors().any(|above| kept.get(above).is_some_and(|rule| rule.is_hidden));
            let mut exempt = self.scope.named_writable.iter().chain(&self.scope.writable);
            if !is_below_hidden
                && !exempt.any(|it| *it == path)
                && !self.scope.read_only.contains(&path)
            {
                kept.insert(path, rule);
            }
        }
        kept
    }
}

/// Each entry on the way from `base` to `path`, also behind links, and whether it ends the path.
pub fn steps(base: &Path, path: &Path) -> Vec<(PathBuf, bool)> {
    let (mut at, mut rest, mut links) = (PathBuf::new(), base.join(path), 0);
    let mut steps = Vec::new();
    while links <= MOST_LINKS {
        let mut parts = rest.components();
        match parts.next() {
            Some(Component::ParentDir) => _ = at.pop(),
            Some(part) => at.push(part),
            None => break,
        }
        rest = parts.as_path().to_owned();
        let is_last = rest.as_os_str().is_empty();
        if base.starts_with(&at) {
            continue;
        }
        steps.push((at.clone(), is_last));
        if let Ok(target) = at.read_link() {
            links += 1;
            rest = if is_last { target } else { target.join(rest) };
            at.pop();
        }
    }
    steps
}

pub fn has_link(steps: &[(PathBuf, bool)]) -> bool {
    steps.iter().any(|(step, _)| step.is_symlink())
}

fn has_credentials(config: &Path) -> bool {
    git::read(config).is_ok_and(|text| config::redact(&text) != text)
}

/// Whether it is among the files of another repository, as a test's fixture is.
fn may_be_tracked(repository: &Path) -> bool {
    let mut pointers = repository.ancestors().skip(1).map(|above| above.join(".git"));
    !repository.iter().any(|part| part == ".git")
        && pointers.find(|pointer| pointer.exists()).is_some_and(|pointer| {
            git::follow(&pointer).is_none_or(|own| !repository.starts_with(own))
        })
}
