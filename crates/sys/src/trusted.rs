//! Reading files that decide where secrets go, and that nobody else may be able to change.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::{FileError, read_file_limited};

#[derive(Debug, thiserror::Error)]
pub enum Untrusted {
    #[error(transparent)]
    Unreadable(#[from] FileError),
    #[error("other users can write to {} (mode {mode:04o})", path.display())]
    Writable { path: PathBuf, mode: u32 },
    #[error("{} belongs to another user (uid {owner})", path.display())]
    Foreign { path: PathBuf, owner: u32 },
    #[error("only root can read {}, and the daemon is not root", .0.display())]
    RootOnly(PathBuf),
}

/// Reads a file that only root and the daemon's user can change, in a folder of which the same is
/// true. Root gets the verdict that the daemon would.
pub fn read_trusted(path: &Path, limit: u64, daemon: u32) -> Result<Vec<u8>, Untrusted> {
    let unreadable = |cause| FileError::new("read", path, cause);
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.map_err(unreadable)?;
    let found = file.metadata().map_err(unreadable)?;
    judge(path, &found, daemon)?;
    let is_shared = found.mode() & 0o004 != 0 || found.mode() & 0o040 != 0 && found.gid() != 0;
    if geteuid().is_root() && daemon != 0 && found.uid() == 0 && !is_shared {
        return Err(Untrusted::RootOnly(path.to_owned()));
    }
    // If the file is a link, it can be swapped in either folder.
    let target = path.canonicalize().map_err(unreadable)?;
    for folder in [path.parent(), target.parent()].into_iter().flatten() {
        // In a sticky folder such as /tmp, others can add files but not replace this one.
        let found = folder.metadata().map_err(unreadable)?;
        if found.mode() & 0o1000 == 0 {
            judge(folder, &found, daemon)?;
        }
    }
    Ok(read_file_limited(file, limit).map_err(unreadable)?)
}

/// Checks that only root and `owner` can change the file or folder.
pub fn check_trusted(path: &Path, owner: u32) -> Result<(), Untrusted> {
    judge(path, &path.metadata().map_err(|cause| FileError::new("read", path, cause))?, owner)
}

fn judge(path: &Path, found: &Metadata, owner: u32) -> Result<(), Untrusted> {
    if found.mode() & 0o022 != 0 {
        return Err(Untrusted::Writable { path: path.to_owned(), mode: found.mode() & 0o7777 });
    }
    if found.uid() != 0 && found.uid() != owner {
        return Err(Untrusted::Foreign { path: path.to_owned(), owner: found.uid() });
    }
    Ok(())
}
