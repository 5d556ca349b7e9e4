//! A folder in which an agent may be moving things and making links while we work.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};

use crate::sys::sandbox::open_without_links;

const PATIENCE: Duration = Duration::from_secs(2);

pub struct Folder(File);

/// A file's device and inode.
pub type Identity = (u64, u64);
/// An entry, wherever its folder is moved: the folder, the name, and the file. A second name of the
/// same file is another entry.
pub type Place = (Identity, OsString, Identity);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_without_links(path, OFlags::PATH | OFlags::DIRECTORY).map(Self)
    }

    /// The folder that holds `path`, and the name in it.
    pub fn of(path: &Path) -> io::Result<(Self, &OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        Ok((Self::open(parent)?, name))
    }

    pub fn child(&self, name: &str) -> io::Result<Self> {
        let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
        File::options().read(true).custom_flags(flags).open(self.entry(name)).map(Self)
    }

    /// A path to this entry that holds wherever the folder is moved.
    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        through(&self.0).join(name)
    }

    /// Where it is now.
    pub fn path(&self) -> io::Result<PathBuf> {
        through(&self.0).read_link()
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    /// Tells other runs that we need what they have put here. It lasts until the file is closed.
    pub fn lock_shared(&self) -> io::Result<File> {
        let file = File::open(self.entry("."))?;
        patiently(|| match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::ResourceBusy.into()),
            other => Ok(other?),
        })?;
        Ok(file)
    }

    /// Gives an entry a name under which nothing runs it, and returns that name.
    pub fn set_aside(&self, name: &OsStr) -> io::Result<String> {
        move_to_free_name(&self.entry(name), self, &format!("{}.untrusted", name.display()))
    }
}

pub fn through(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Opens the entry itself, also if it is a link or a socket. While it is open, no other file can
/// get its identity.
pub fn hold(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)
}

pub fn identity(found: io::Result<Metadata>) -> Option<Identity> {
    found.ok().map(|found| (found.dev(), found.ino()))
}

pub fn place(path: &Path) -> Option<Place> {
    let (folder, file) = (path.parent()?.metadata(), path.symlink_metadata());
    Some((identity(folder)?, path.file_name()?.to_owned(), identity(file)?))
}

/// Through a second name, a later run could change a file under its cover.
pub fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.nlink() > 1)
}

/// Where a held file is now, unless it has been deleted.
pub fn whereabouts(held: &File) -> Option<PathBuf> {
    let path = through(held).read_link().ok()?;
    (identity(path.symlink_metadata())? == identity(held.metadata())?).then_some(path)
}

pub fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not have the flag.
        Err(rustix::io::Errno::INVAL) if to.symlink_metadata().is_err() => fs::rename(from, to),
        other => Ok(other?),
    }
}

pub fn move_to_free_name(from: &Path, folder: &Folder, wanted: &str) -> io::Result<String> {
    let is_taken = folder.entry(wanted).symlink_metadata().is_ok();
    let name = if is_taken { format!("{wanted}-{:x}", fastrand::u32(..)) } else { wanted.into() };
    rename_without_replacing(from, &folder.entry(&name)).map(|()| name)
}

/// Tries again for as long as another process could need a lock.
pub fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{AlreadyExists, ResourceBusy};
    let started = Instant::now();
    loop {
        match attempt() {
            Err(error) if matches!(error.kind(), AlreadyExists | ResourceBusy) => {
                if started.elapsed() > PATIENCE {
                    return Err(io::Error::other("another process holds its lock"));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}
