//! Settings that the init writes before the program starts. It does so inside the sandbox, where
//! no link that the agent has left can lead anywhere else.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::account::GIT_CONFIG;
use super::watchdog::Covered;
use super::{file_path, git};

/// Lists the links that [`link`] made in the home.
const LINKS: &str = ".sandbox-links";

/// Has `~/.aws` work after `--read ~/.aws`. What the agent has put in that place stays.
pub fn link(home: &Path, links: &[(PathBuf, PathBuf)]) {
    let listed = git::read(&home.join(LINKS)).unwrap_or_default();
    let mut all: Vec<PathBuf> = serde_json::from_slice(&listed).unwrap_or_default();
    // Those of earlier runs would now lead nowhere, and be in the way.
    all.retain(|link| link.exists() || link.is_symlink() && fs::remove_file(link).is_err());
    for (place, target) in links {
        let link = home.join(place);
        let _ = link.parent().map(fs::create_dir_all);
        if symlink(target, &link).is_ok() {
            all.push(link);
        }
    }
    if !listed.is_empty() || !all.is_empty() {
        let _ = fs::remove_file(home.join(LINKS));
        let _ = File::create_new(home.join(LINKS)).map(|file| serde_json::to_writer(file, &all));
    }
}

/// Writes tools' settings where there are none yet, since the tools edit them. Nothing goes through
/// a link, which may lead to the user's own settings.
pub fn seed(home: &Path, files: &[(PathBuf, Vec<u8>)]) {
    for (place, content) in files {
        let path = home.join(place);
        if !path.ancestors().any(Path::is_symlink) {
            let _ = path.parent().map(fs::create_dir_all);
            let _ = File::create_new(path).map(|mut file| io::Write::write_all(&mut file, content));
        }
    }
}

/// Gives git the user's name and ignore file, and keeps what stands in for a file out of `git status`.
pub fn set_up_git(
    user: &git::Preferences,
    covered: &Covered,
    variables: &[(OsString, OsString)],
) -> io::Result<()> {
    let mut patterns: Vec<_> = covered.placeholders.iter().map(|name| format!("/{name}")).collect();
    for (path, stand_in) in &covered.hidden {
        let path = Path::new(path);
        patterns.extend(path.file_name().map(|name| name.to_string_lossy().into_owned()));
        if path.ancestors().any(|above| above.join(".git").exists()) {
            show_stored(path, stand_in, variables)?;
        }
    }
    let ignored = file_path("gitignore");
    fs::write(&ignored, [&user.ignored[..], b"\n", patterns.join("\n").as_bytes()].concat())?;

    let ours = [
        ("include.path", "/etc/gitconfig"),
        ("core.excludesFile", &ignored.to_string_lossy()),
        // A stand-in has another inode, and root's files have another owner. `git reset --hard`
        // would take them for changed, and fail to write those that are read-only.
        ("core.checkStat", "minimal"),
    ];
    let ours = ours.map(|(key, value)| (key.to_owned(), value.to_owned()));
    fs::write(file_path(GIT_CONFIG), git::format(ours.iter().chain(&user.identity)))
}

/// A hidden file that is tracked shows what git has stored, which the program can read anyway.
fn show_stored(path: &Path, stand_in: &Path, variables: &[(OsString, OsString)]) -> io::Result<()> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let file = File::options().write(true).open(stand_in)?;
    let modified = file.metadata()?.modified()?;
    let mut git = Command::new("git");
    git.args(["cat-file", "blob"]).arg(Path::new(":.").join(name)).current_dir(folder);
    git.envs(variables.iter().filter(|(name, _)| name == "PATH").cloned());
    let _ = git.stdout(file.try_clone()?).stderr(Stdio::null()).status();
    file.set_modified(modified)
}
