//! Deciding which paths get a cover. It changes nothing.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::placeholder::Placeholder;
use super::survey::Survey;
use super::{Scope, config, git, names};
use crate::cli::run::sandbox::host::path_variable;
use crate::sys::process;

/// To git, the same as having no such file. An empty one would be an error.
const NO_COMMONDIR: Placeholder = Placeholder::File("./\n");
/// As in the kernel.
const MOST_LINKS: u8 = 40;
/// They belong to root, who could change their modes.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// With nothing set, the entry only cannot be renamed or removed.
#[derive(Clone, Copy, Default)]
pub struct Rule {
    pub is_hidden: bool,
    /// Something outside obeys it.
    pub is_read_only: bool,
    /// What takes its place if it is absent.
    pub placeholder: Option<Placeholder>,
    pub config: Option<config::Part>,
}

/// The map's order has each folder before what is in it.
pub type Rules = BTreeMap<PathBuf, Rule>;

struct Builder<'a> {
    scope: &'a Scope,
    rules: Rules,
}

pub fn all(scope: &Scope, survey: &Survey) -> Rules {
    let mut builder = Builder { scope, rules: Rules::new() };
    let secrets = survey.secrets.iter().chain(&survey.unlisted).chain(&scope.private);
    secrets.for_each(|path| builder.hide(path));
    // By its path, since the program can make any folder look like a repository.
    let is_project = |top: &&PathBuf| {
        top.is_dir() && !(git::has_repository_name(top) && survey.repositories.contains(*top))
    };
    for top in scope.writable.iter().filter(is_project) {
        for (name, placeholder) in names::RESERVED {
            builder.protect(top, Path::new(name), Some(*placeholder));
        }
    }
    for path in survey.settings.iter().chain(&survey.pointers) {
        // It may be the placeholder of a run in a subfolder, which must then last as long as we do.
        builder.protect(path.parent().unwrap_or(path), path, names::placeholder(path));
    }
    for repository in survey.repositories.iter().filter(|path| scope.is_writable(path)) {
        builder.protect_repository(repository, survey);
    }
    for pointer in survey.pointers.iter().filter(|path| scope.is_writable(path)) {
        if let (Some(repository), Some(worktree)) = (git::follow(pointer), pointer.parent()) {
            builder.protect_what_settings_name(&repository, worktree);
        }
    }
    // The hooks of a repository may be in the part of it that is shared.
    for above in scope.writable.iter().flat_map(|top| top.ancestors().skip(1)) {
        if above.join(".git").exists() {
            builder.protect_what_settings_name(&above.join(".git"), above);
        }
    }
    if process::uid() == 0 {
        for name in DEVICES {
            builder.rule(&Path::new("/dev").join(name)).is_read_only = true;
        }
    }
    builder.finish()
}

impl Builder<'_> {
    fn rule(&mut self, path: &Path) -> &mut Rule {
        self.rules.entry(path.to_owned()).or_default()
    }

    fn hide(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        if self.scope.is_named(&real) {
            self.rule(&real).is_read_only = true;
        } else if self.scope.is_visible(&real) && !(path.is_symlink() && real.is_dir()) {
            self.rule(&real).is_hidden = true;
            // Without the link, the next run would not know the file for a secret.
            if path.is_symlink() && self.scope.is_writable(path) {
                self.rule(path);
            }
        }
    }

    fn protect_repository(&mut self, repository: &Path, survey: &Survey) {
        let holder = repository.ancestors().skip(1).find(|it| survey.repositories.contains(*it));
        for folder in repository.ancestors().take_while(|it| Some(*it) != holder) {
            self.rule(folder);
            if holder.is_none() {
                break;
            }
        }
        let mut protect = |name, holder| self.protect(repository, Path::new(name), holder);
        protect("commondir", Some(NO_COMMONDIR));
        protect("config.worktree", Some(Placeholder::File("")));
        protect("gitdir", None);
        if git::follow(&repository.join("commondir")).is_some_and(|common| common != repository) {
            // It is a linked worktree's, and the rest is the main repository's.
            return;
        }

        self.protect_hooks(repository, Path::new("hooks"));
        let file = repository.join("config");
        if config::can_redirect(repository) && !self.scope.named_writable.contains(&file) {
            self.rule(&file).config = Some(config::Part::Link);
            self.rule(&repository.join(config::FOLDER)).config = Some(config::Part::Folder);
        } else {
            self.protect(repository, &file, Some(Placeholder::File("")));
        }
        if let Some(worktree) = repository.parent().filter(|_| repository.ends_with(".git")) {
            self.protect_what_settings_name(repository, worktree);
        }
    }

    /// A hook is often a link to a script in the project.
    fn protect_hooks(&mut self, base: &Path, hooks: &Path) {
        self.protect(base, hooks, Some(Placeholder::Folder));
        let hooks = base.join(hooks).read_dir().into_iter().flatten().flatten();
        for link in hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())) {
            self.protect(base, &link.path(), Some(Placeholder::Socket("")));
        }
    }

    fn protect_what_settings_name(&mut self, repository: &Path, worktree: &Path) {
        let Some(git) = &self.scope.git else { return };
        for (file, (key, value)) in git.settings_of(repository).unwrap_or_default() {
            let in_home = value.strip_prefix("~/").zip(path_variable("HOME"));
            let path =
                in_home.map_or_else(|| PathBuf::from(&value), |(rest, home)| home.join(rest));
            match git::split_key(&key) {
                _ if value.is_empty() => {}
                ("core", None, "hookspath") => self.protect_hooks(worktree, &path),
                ("include" | "includeif", _, "path") => {
                    self.protect(worktree, &file.with_file_name(path), Some(Placeholder::File("")));
                }
                _ => {}
            }
        }
    }

    /// Makes what `path` leads to read-only, and fixes each step of the way from `base`.
    fn protect(&mut self, base: &Path, path: &Path, placeholder: Option<Placeholder>) {
        let (mut at, mut rest, mut links) = (PathBuf::new(), base.join(path), 0);
        loop {
            let mut parts = rest.components();
            match parts.next() {
                Some(Component::ParentDir) => _ = at.pop(),
                Some(part) => at.push(part),
                None => return,
            }
            rest = parts.as_path().to_owned();
            let is_last = rest.as_os_str().is_empty();
            if base.starts_with(&at) {
                continue;
            }
            let found = at.symlink_metadata();
            if self.scope.is_writable(&at) {
                let rule = self.rule(&at);
                if is_last {
                    (rule.is_read_only, rule.placeholder) =
                        (true, rule.placeholder.or(placeholder));
                } else if found.is_err() || Placeholder::Folder.is_at(&at) {
                    (rule.is_read_only, rule.placeholder) = (true, Some(Placeholder::Folder));
                    return;
                }
            }
            if let Ok(target) = at.read_link() {
                links += 1;
                if links > MOST_LINKS {
                    return;
                }
                rest = if is_last { target } else { target.join(rest) };
                at.pop();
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
