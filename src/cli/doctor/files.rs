//! The modes and owners of an installation's files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Finding, Level};
use crate::cli::machine_key;
use crate::store;
use crate::sys::{Dir, Layout, process, supervisor};

pub fn examine(layout: &Layout, key_file: Option<&Path>) -> Vec<Finding> {
    let Ok(daemon) = layout.state.metadata().map(|state| state.uid()) else { return Vec::new() };
    let inside = |folder: PathBuf| {
        // Behind a planted link, the fixes below would be advice to give away someone else's files.
        let names = Dir::open(&folder).and_then(|dir| dir.list()).unwrap_or_default();
        let entries: Vec<_> = names
            .iter()
            .filter(|name| !matches!(name.as_str(), "." | ".."))
            .map(|name| folder.join(name))
            .collect();
        [folder].into_iter().chain(entries)
    };
    // Each path, the permissions that it must not have, and who must own it.
    let database = ["", "-wal"].map(|end| layout.state.join(format!("{}{end}", store::FILE)));
    let private = (inside(layout.vault()).chain(inside(layout.audit.clone())))
        .chain(database.clone())
        .chain([layout.admin_socket()]);
    let mut expected: Vec<(PathBuf, u32, Option<u32>)> =
        private.map(|path| (path, 0o077, Some(daemon))).collect();
    expected.push((layout.state.clone(), 0o022, Some(daemon)));
    expected.push(match layout.is_system && supervisor::is_systemd_running() {
        // The daemon writes there through its group: see `enigmagent.tmpfiles`.
        true => (layout.run.clone(), 0o002, Some(0)),
        false => (layout.run.clone(), 0o022, Some(daemon)),
    });
    expected.extend(key_file.map(|path| (path.to_owned(), 0o027, None)));
    if layout.is_system {
        let manifest =
            inside(layout.manifest_parts()).chain([layout.config.clone(), layout.manifest()]);
        expected.extend(manifest.map(|path| (path, 0o022, Some(0))));
        expected.push((machine_key::credential_path(), 0o077, Some(0)));
        expected.push((machine_key::plain_path(layout), 0o027, Some(0)));
    }
    expected.dedup();

    let mut findings = Vec::new();
    for (path, forbidden, owner) in expected {
        let Ok(found) = path.symlink_metadata() else { continue };
        let shown = path.display();
        if found.is_symlink()
            && (path.starts_with(layout.vault())
                || path.parent() == Some(&layout.audit)
                || database.contains(&path))
        {
            findings.push(
                Level::Error
                    .finding(format!("{shown} is a link"), "put the real file in its place"),
            );
        }
        if found.mode() & forbidden != 0 && !found.is_symlink() {
            let mode = found.mode() & 0o777;
            // As the file's owner, who could swap it for a link before root gets to it.
            let runner = if found.uid() == process::uid() {
                String::new()
            } else {
                format!("sudo -u {} ", process::user_name(found.uid()))
            };
            let fix = format!("{runner}chmod {:o} {}", mode & !forbidden, quoted(&path));
            findings.push(
                Level::Error
                    .finding(format!("{shown} is open to other users (mode {mode:o})"), fix),
            );
        }
        if let Some(owner) = owner.filter(|owner| *owner != found.uid()).map(process::user_name) {
            let message = format!(
                "{shown} belongs to {}, and not to {owner}",
                process::user_name(found.uid())
            );
            findings
                .push(Level::Error.finding(message, format!("chown -h {owner} {}", quoted(&path))));
        }
    }
    if layout.agent_socket().metadata().is_ok_and(|socket| socket.mode() & 0o002 != 0) {
        let fix = "set socket_mode = \"0660\" under [listen], and restart the daemon";
        findings.push(Level::Warning.finding("every user can connect to the agents' socket", fix));
    }
    if daemon == 0 {
        findings.push(
            Level::Warning.finding("the daemon runs as root", if layout.is_system { "sudo enigmagent service install" } else { "move to the system service: `enigmagent vault backup FILE`, then `vault restore FILE` without --home" }),
        );
    }
    findings
}

/// The fix may be pasted into root's shell, and another user may have chosen the name.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
