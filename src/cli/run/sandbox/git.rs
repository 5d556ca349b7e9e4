//! Reading git's settings and pointer files, outside the sandbox.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::host::{link_within, path_variable};
use crate::sys::{self, sandbox::open_without_links};

/// What leads git to the user's own settings.
pub const VARIABLES: [&str; 3] = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
/// As in git.
const DEEPEST_INCLUDE: usize = 10;
const LARGEST_FILE: u64 = 8 << 20;
/// Git would wait for ever for an included file that is a pipe.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A key, such as `branch.main.remote`, and its value.
pub type Setting = (String, String);

/// The program. It is only ever asked for `git config`, which runs no hook and no helper.
#[derive(Clone, Serialize, Deserialize)]
pub struct Git(pub PathBuf);

/// What git in the sandbox keeps of the user's own settings.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Preferences {
    /// The name and e-mail address to commit with.
    pub identity: Vec<Setting>,
    /// The text of the global ignore file.
    pub ignored: Vec<u8>,
}

impl Git {
    /// Those that hold in this folder.
    pub fn preferences(&self, folder: &Path, writable: &[PathBuf]) -> Preferences {
        let keys = r"^(user\.(name|email)|core\.excludesfile)$";
        let mut command = self.config(&[], &["--show-scope", "--get-regexp", keys]);
        let listing = output(command.current_dir(folder), b"").unwrap_or_default();
        let settings = path_variable("XDG_CONFIG_HOME").unwrap_or_else(|| expand("~/.config"));
        let (mut identity, mut file) = (Vec::new(), settings.join("git/ignore"));
        for (scope, (key, value)) in labelled(&listing) {
            if key.starts_with("user.") {
                identity.push((key, value));
            } else if matches!(scope, "system" | "global") {
                file = folder.join(expand(&value));
            }
        }
        // A link that an agent has made could lead to any of the user's files.
        let file = file.canonicalize().ok().filter(|_| link_within(&file, writable).is_none());
        Preferences { identity, ignored: file.and_then(|it| read(&it).ok()).unwrap_or_default() }
    }

    /// The settings in this text, without those of the files that it includes.
    pub fn parse(&self, text: &[u8]) -> io::Result<Vec<Setting>> {
        let listing = output(&mut self.config(&[], &["--file", "-", "--list"]), text)?;
        Ok(listing.split_terminator('\0').map(setting).collect())
    }

    /// All that could apply to a repository, each with the file that it is from. An agent can
    /// change the branch, or make git doubt the repository, so no condition and no discovery counts.
    pub fn settings_of(&self, repository: &Path) -> io::Result<Vec<(PathBuf, Setting)>> {
        let common = follow(&repository.join("commondir")).unwrap_or_else(|| repository.into());
        let mut files = vec![common.join("config"), repository.join("config.worktree")];
        files.retain(|file| file.is_file());
        for _ in 0..DEEPEST_INCLUDE {
            let mut command = self.config(&files, &["--list", "--show-origin", "--includes"]);
            let listing = output(command.env("GIT_DIR", "/dev/null"), b"")?;
            let all = labelled(&listing).into_iter();
            let all = all.filter_map(|(from, it)| Some((from.strip_prefix("file:")?.into(), it)));
            let all: Vec<(PathBuf, Setting)> = all.collect();
            let count = files.len();
            for (from, (key, value)) in &all {
                if let ("includeif", _, "path") = split_key(key)
                    && let file = from.with_file_name(expand(value))
                    && file.is_file()
                    && !files.contains(&file)
                {
                    files.push(file);
                }
            }
            if files.len() == count {
                return Ok(all);
            }
        }
        Err(io::Error::other("its includes have no end"))
    }

    /// With no value, it removes the key.
    pub fn set(&self, file: &Path, key: &str, value: Option<&str>) -> io::Result<()> {
        let action = if value.is_some() { "--replace-all" } else { "--unset-all" };
        let mut command = self.config(&[], &[action, "--file"]);
        output(command.arg(file).args(["--", key]).args(value), b"").map(drop)
    }

    fn config(&self, included: &[PathBuf], arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.0);
        for file in included {
            command
                .arg("-c")
                .arg([OsStr::new("include.path"), file.as_ref()].join(OsStr::new("=")));
        }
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
    let deadline = Instant::now() + LONGEST_WAIT;
    let read = |stdout| sys::read_limited(Timed { stdout, deadline }, LARGEST_FILE);
    let printed = git.stdout.take().map(read).transpose().inspect_err(|_| drop(git.kill()));
    let (status, printed) = (git.wait()?, printed?.unwrap_or_default());
    if !status.success() {
        return Err(io::Error::other("git refused"));
    }
    Ok(String::from_utf8_lossy(&printed).into_owned())
}

/// Git's output, read with no second thread, which would keep the watchdog out of a namespace.
struct Timed {
    stdout: ChildStdout,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&self.stdout, PollFlags::IN)], Some(&left))? == 0 {
            return Err(io::Error::other(
                "git does not finish, as when an included file is a pipe",
            ));
        }
        self.stdout.read(buffer)
    }
}

/// Each setting in a listing that gives its origin or its scope first.
fn labelled(listing: &str) -> Vec<(&str, Setting)> {
    let fields: Vec<_> = listing.split_terminator('\0').collect();
    fields.as_chunks().0.iter().map(|[label, it]| (*label, setting(it))).collect()
}

/// The path that a setting's value means.
pub fn expand(value: &str) -> PathBuf {
    let in_home = value.strip_prefix("~/").zip(path_variable("HOME"));
    in_home.map_or_else(|| value.into(), |(rest, home)| home.join(rest))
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
    pointer.parent()?.join(written_in(pointer)?).canonicalize().ok()
}

/// The path as the pointer gives it.
pub fn written_in(pointer: &Path) -> Option<PathBuf> {
    if pointer.ends_with(".git") && pointer.is_symlink() {
        return pointer.read_link().ok();
    }
    let text = read(pointer).ok()?;
    let mut path = if pointer.ends_with(".git") { text.strip_prefix(b"gitdir: ")? } else { &text };
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    Some(OsStr::from_bytes(path).into())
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
