//! A repository's `config`, which git must be able to write both inside and outside.
//!
//! Git writes `config.lock` and renames it. Inside, a mount over `config` would make that fail.
//! Outside, it would remove the mount, and the program could change the lock file first. But git
//! follows a link before it locks. So while a sandbox runs, `config` is a link into a folder. The
//! sandbox has a folder of its own there, with a copy, whose upstream branches are kept at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::folder::{Folder, patiently};
use super::git::{self, Git};
use super::harmless;

pub const FOLDER: &str = "enigmagent";
pub const TARGET: &str = "enigmagent/config";

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Link,
    Folder,
}

pub fn is_redirected(config: &Path) -> bool {
    config.read_link().is_ok_and(|target| target == Path::new(TARGET))
}

pub fn can_redirect(repository: &Path) -> bool {
    let config = repository.join("config");
    is_redirected(&config) || config.symlink_metadata().is_ok_and(|found| found.is_file())
}

/// At no moment is git without its settings, so a crash does no harm.
pub fn redirect(repository: &Folder) -> io::Result<()> {
    let (config, lock) = (repository.entry("config"), repository.entry("config.lock"));
    if is_redirected(&config) {
        return Ok(());
    }
    // The link is made as git's own lock, so no `git config` is at work meanwhile.
    patiently(|| symlink(TARGET, &lock))?;
    let swap = || {
        if is_redirected(&config) {
            return fs::remove_file(&lock);
        }
        let _ = fs::create_dir(repository.entry(FOLDER));
        let folder = repository.child(FOLDER)?;
        let _ = fs::remove_file(folder.entry("config"));
        fs::hard_link(&config, folder.entry("config"))?;
        fs::rename(&lock, &config)
    };
    swap().inspect_err(|_| drop(fs::remove_file(&lock)))
}

pub fn restore(repository: &Folder) -> io::Result<()> {
    let folder = repository.child(FOLDER)?;
    if is_redirected(&repository.entry("config")) {
        patiently(|| File::create_new(folder.entry("config.lock")))?;
        let moved = fs::rename(folder.entry("config"), repository.entry("config"));
        fs::remove_file(folder.entry("config.lock")).and(moved)?;
    }
    fs::remove_dir(repository.entry(FOLDER))
}

/// The settings for the sandbox, without the credentials that people and CI systems put there.
pub fn copy(repository: &Folder) -> io::Result<Vec<u8>> {
    Ok(redact(&git::read(&repository.path()?.join(TARGET))?))
}

pub fn redact(text: &[u8]) -> Vec<u8> {
    text.split_inclusive(|byte| *byte == b'\n').flat_map(without_credentials).collect()
}

fn without_credentials(line: &[u8]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(line) else { return line.into() };
    let name = text.split_once('=').map(|(name, _)| name.trim().to_ascii_lowercase());
    let is_secret = |name: String| {
        ["extraheader", "helper", "pass", "password", "token"].iter().any(|it| name.ends_with(it))
    };
    if name.is_some_and(is_secret) {
        return Vec::new();
    }
    let without_user = text.split_once("://").and_then(|(before, url)| {
        let at = url.split('/').next()?.rfind('@')?;
        (before.ends_with("http") || before.ends_with("https"))
            .then(|| format!("{before}://{}", &url[at + 1..]))
    });
    without_user.map_or_else(|| line.into(), String::into_bytes)
}

/// Carries changes of upstream branches over to the real file. Returns the other changed keys.
pub fn keep_upstreams(
    git: &Git,
    repository: &Path,
    before: &[u8],
    after: &[u8],
) -> io::Result<BTreeSet<String>> {
    let parsed = |text| git.parse(text).map(BTreeMap::from_iter);
    let (before, after) = (parsed(before)?, parsed(after)?);
    let has_remote = |name: &str| name == "." || before.contains_key(&format!("remote.{name}.url"));
    let mut dropped = BTreeSet::new();
    for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let value = after.get(key).map(String::as_str);
        let is_kept = match git::split_key(key) {
            _ if before.get(key) == after.get(key) => continue,
            ("branch", Some(_), "remote") => value.is_none_or(has_remote),
            ("branch", Some(_), "merge") => value.is_none_or(harmless::is_ref),
            _ => false,
        };
        if !is_kept || git.set(&repository.join(TARGET), key, value).is_err() && value.is_some() {
            dropped.insert(key.clone());
        }
    }
    Ok(dropped)
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn the_copy_has_no_credentials() {
        for (line, expected) in [
            ("\turl = https://me:k@y@git.test/a@b\n", "\turl = https://git.test/a@b\n"),
            ("[url \"https://key@git.test/\"]\n", "[url \"https://git.test/\"]\n"),
            ("\textraHeader = AUTHORIZATION: basic a2V5\n", ""),
            ("\turl = ssh://git@git.test/a\n", "\turl = ssh://git@git.test/a\n"),
        ] {
            assert_eq!(without_credentials(line.as_bytes()), expected.as_bytes());
        }
    }
}
