//! How things were before the program started.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::rules::Rules;
use super::survey::Survey;
use super::{Scope, git, rules, unfinished};

#[derive(Default)]
pub struct Baseline {
    /// The way that each `.git` file and `commondir` took.
    pub pointers: BTreeMap<PathBuf, Way>,
    pub links: BTreeMap<PathBuf, Option<PathBuf>>,
    /// What has no cover and is not new either, such as a writable folder that is a repository.
    pub exempt: Vec<PathBuf>,
    /// Those that had something in them.
    pub folders: Vec<PathBuf>,
    /// Those that got a cover.
    pub settings: Vec<PathBuf>,
    /// What the user's own unfinished rebases and their like have yet to do.
    pub orders: BTreeSet<(PathBuf, String)>,
}

impl Baseline {
    pub fn new(scope: &Scope, survey: &Survey, rules: &Rules) -> Self {
        let links =
            survey.links_in_repositories().map(|link| (link.clone(), link.read_link().ok()));
        let tops = scope.writable.iter().filter(|top| survey.repositories.contains(*top));
        let named = scope.named_writable.iter().filter(|path| !scope.writable.contains(path));
        Self {
            pointers: survey.all_pointers().map(|path| (path.clone(), Way::of(&path))).collect(),
            links: links.collect(),
            exempt: tops.chain(named).cloned().collect(),
            folders: survey.folders.clone(),
            settings: survey
                .settings
                .iter()
                .filter(|it| rules.get(*it).is_some_and(|rule| rule.is_read_only))
                .cloned()
                .collect(),
            orders: survey.repositories.iter().flat_map(|it| unfinished::orders(it)).collect(),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let unfinished = self.orders.iter().map(|(file, _)| file);
        self.pointers.keys().chain(self.links.keys()).chain(&self.exempt).chain(unfinished)
    }
}

/// Where a pointer leads, and through which entries.
#[derive(PartialEq)]
pub struct Way {
    pub steps: Vec<(PathBuf, bool)>,
    pub target: Option<PathBuf>,
}

impl Way {
    pub fn of(pointer: &Path) -> Self {
        let both = pointer.parent().zip(git::written_in(pointer));
        let steps = both.map(|(folder, path)| rules::steps(folder, &path)).unwrap_or_default();
        Self { steps, target: git::follow(pointer) }
    }
}
