//! Giving up access to every file that the daemon does not need.

use std::io;
use std::path::PathBuf;

/// What resolving a host name reads: its settings, and the C library's modules.
#[cfg(target_os = "linux")]
const FOR_NAME_LOOKUP: &[&str] =
    &["/etc", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store", "/gnu/store"];

/// Limits this thread, and those that it starts, to these folders, and forbids running programs.
/// Returns whether the kernel enforces that.
///
/// Rules are for whole folders, so a file that an editor replaces stays readable.
#[cfg(target_os = "linux")]
pub fn confine(mut readable: Vec<PathBuf>, writable: &[&PathBuf]) -> io::Result<bool> {
    use landlock::{
        ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
        path_beneath_rules,
    };

    readable.extend(FOR_NAME_LOOKUP.iter().map(PathBuf::from));
    let resolver = std::fs::canonicalize("/etc/resolv.conf").ok();
    readable.extend(resolver.as_deref().and_then(std::path::Path::parent).map(PathBuf::from));

    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let change = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::RemoveFile;
    let write = read | change | AccessFs::MakeReg | AccessFs::MakeDir;
    let restrict = || {
        Ruleset::default()
            .handle_access(AccessFs::from_all(ABI::V5))?
            .create()?
            .add_rules(path_beneath_rules(readable, read))?
            .add_rules(path_beneath_rules(writable, write))?
            .restrict_self()
    };
    Ok(restrict().map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(not(target_os = "linux"))]
pub fn confine(_: Vec<PathBuf>, _: &[&PathBuf]) -> io::Result<bool> {
    Ok(false)
}
