//! A rebase, cherry-pick or `git am` that has stopped halfway. Git tells the user to continue it,
//! and then does what its files say.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::has_other_names;
use super::git;

/// Any other name is that of a program.
const STRATEGIES: [&str; 6] = ["octopus", "ort", "ours", "recursive", "resolve", "subtree"];

/// Whether a line could run a command, or write outside the repository.
type IsHarmful = fn(&str) -> bool;

const FILES: [(&str, IsHarmful); 4] = [
    ("rebase-merge/git-rebase-todo", |line| line.starts_with("exec") || line.starts_with('x')),
    ("rebase-merge/strategy", |line| !STRATEGIES.contains(&line)),
    ("rebase-apply/apply-opt", |_| true),
    ("sequencer/opts", |line| {
        line.to_ascii_lowercase().replace("strategy-option", "").contains("strategy")
    }),
];

/// Each harmful line, with its file. A file that cannot be checked has one that is empty.
pub fn orders(repository: &Path) -> BTreeSet<(PathBuf, String)> {
    let mut all = BTreeSet::new();
    for (name, is_harmful) in FILES {
        let file = repository.join(name);
        match git::read(&file) {
            Ok(text) if !has_other_names(&file) => {
                let text = String::from_utf8_lossy(&text);
                let lines =
                    text.lines().map(str::trim).filter(|it| !it.is_empty() && is_harmful(it));
                all.extend(lines.map(|line| (file.clone(), line.to_owned())));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            _ => all.extend(file.symlink_metadata().is_ok().then(|| (file, String::new()))),
        }
    }
    all
}
