//! Reading git's settings and pointer files, outside the sandbox.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::sys::{self, sandbox::open_without_links};

/// What leads git to the user's own settings.
pub const VARIABLES: [&str; 3] = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
const LARGEST_FILE: u64 = 8 << 20;

/// A key, such as `branch.main.remote`, and its value.
pub type Setting = (String, String);

/// The program. It is only ever asked for `git config`, which runs no hook and no helper.
#[derive(Clone, Serialize, Deserialize)]
pub struct Git(pub PathBuf);

impl Git {
    /// The name and e-mail address that the user commits with in this folder.
    pub fn identity(&self, folder: &Path) -> Vec<Setting> {
        let mut command = self.config(&["--get-regexp", r"^user\.(name|email)$"]);
        let listing = output(command.current_dir(folder), b"").unwrap_or_default();
        listing.split_terminator('\0').map(setting).collect()
    }

    /// The settings in this text, without those of the files that it includes.
    pub fn parse(&self, text: &[u8]) -> io::Result<Vec<Setting>> {
        let listing = output(&mut self.config(&["--file", "-", "--list"]), text)?;
        Ok(listing.split_terminator('\0').map(setting).collect())
    }

    /// All that applies to a repository, each with the file that it is from.
    pub fn settings_of(&self, repository: &Path) -> io::Result<Vec<(PathBuf, Setting)>> {
        let mut command = self.config(&["--list", "--show-origin"]);
        let listing = output(command.env("GIT_DIR", repository), b"")?;
        let fields: Vec<_> = listing.split_terminator('\0').collect();
        let pairs = fields.as_chunks().0.iter();
        Ok(pairs
            .filter_map(|[from, it]| Some((from.strip_prefix("file:")?.into(), setting(it))))
            .collect())
    }

    /// With no value, it removes the key.
    pub fn set(&self, file: &Path, key: &str, value: Option<&str>) -> io::Result<()> {
        let action = if value.is_some() { "--replace-all" } else { "--unset-all" };
        let mut command = self.config(&[action, "--file"]);
        output(command.arg(file).args(["--", key]).args(value), b"").map(drop)
    }

    fn config(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.0);
        command.args(["config", "--null"]).args(arguments).current_dir("/").env_clear();
        command.envs(variables());
        command
    }
}

pub fn variables() -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
    VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?)))
}

fn output(command: &mut Command, input: &[u8]) -> io::Result<String> {
    // A pipe would fill up, with nobody to read git's answer meanwhile.
    let input = super::bubblewrap::memory_file(input)?;
    let mut git = command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let printed = git.stdout.take().map(|stdout| sys::read_limited(stdout, LARGEST_FILE));
    if !git.wait()?.success() {
        return Err(io::Error::other("git refused"));
    }
    Ok(String::from_utf8_lossy(&printed.transpose()?.unwrap_or_default()).into_owned())
}

fn setting(listed: &str) -> Setting {
    let (key, value) = listed.split_once('\n').unwrap_or((listed, "true"));
    (key.to_owned(), value.to_owned())
}

/// A key's section, its subsection if it has one, and its name.
pub fn split_key(key: &str) -> (&str, Option<&str>, &str) {
    let (section, rest) = key.split_once('.').unwrap_or(("", key));
    rest.rsplit_once('.').map_or((section, None, rest), |(sub, name)| (section, Some(sub), name))
}

/// The text of a file that holds these settings.
pub fn format<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<u8> {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let (mut text, mut current) = (Vec::new(), None);
    for (key, value) in settings {
        let (section, subsection, name) = split_key(key);
        if current.replace((section, subsection)) != current {
            let subsection = subsection.map(|it| format!(" {}", quoted(it))).unwrap_or_default();
            let _ = writeln!(text, "[{section}{subsection}]");
        }
        let _ = writeln!(text, "\t{name} = {}", quoted(value));
    }
    text
}

/// Reads a regular file that an agent may have made, through no link.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_without_links(path, OFlags::RDONLY | OFlags::NONBLOCK)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    sys::read_file_limited(file, LARGEST_FILE)
}

/// Where a `.git` file or link, or a `commondir` or `gitdir` file, leads.
pub fn follow(pointer: &Path) -> Option<PathBuf> {
    if pointer.ends_with(".git") && pointer.is_symlink() {
        return pointer.canonicalize().ok();
    }
    let text = read(pointer).ok()?;
    let mut path = if pointer.ends_with(".git") { text.strip_prefix(b"gitdir: ")? } else { &text };
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    pointer.parent()?.join(OsStr::from_bytes(path)).canonicalize().ok()
}

/// Whether it is, or is in, a folder with a repository's usual name.
pub fn has_repository_name(path: &Path) -> bool {
    path.iter().any(|part| part.as_bytes().ends_with(b".git"))
}

/// The repository's files, if `folder` is a linked worktree or a submodule. An agent may have
/// written the pointer in `folder`, so the repository must point back.
pub fn folder_elsewhere(folder: &Path) -> Option<PathBuf> {
    let pointer = folder.join(".git");
    let own = follow(&pointer).filter(|own| !own.starts_with(folder))?;
    if follow(&own.join("gitdir")).is_some_and(|back| back == pointer) {
        let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"))?;
        return follow(&own.join("commondir"))
            .filter(|common| Some(&**common) == worktrees.parent());
    }
    let config = String::from_utf8(read(&own.join("config").canonicalize().ok()?).ok()?).ok()?;
    let back = config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?;
    (own.join(back).canonicalize().ok()? == folder).then_some(own)
}
