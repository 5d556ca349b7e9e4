//! A private folder, reached through its descriptor.
//!
//! Root works in folders that belong to the service user, who could plant links in them. So no
//! name inside is followed if it is a link, and whatever root creates goes to the folder's owner.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::{FileError, read_file_limited};

pub struct Dir {
    handle: File,
    path: PathBuf,
}

/// An exclusive lock. The kernel releases it when its holder ends, however that happens.
pub struct Lock {
    _file: File,
}

/// Differs once a file has been written to or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    pub inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl Dir {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        flags.set(OFlag::O_NOFOLLOW, geteuid().is_root());
        let handle = fcntl::open(path, flags, Mode::empty())
            .map_err(|cause| FileError::new("open the folder", path, cause))?;
        Ok(Self { handle: handle.into(), path: path.to_owned() })
    }

    /// Opens the folder, first making it and its parents, for their owner alone, if need be.
    pub fn create(path: &Path) -> Result<Self, FileError> {
        if path.exists() {
            return Self::open(path);
        }
        let failed = |cause| FileError::new("create the folder", path, cause);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let dir = Self::open(path)?;
        if geteuid().is_root() {
            let parent = path.parent().unwrap_or(path).metadata().map_err(failed)?;
            fchown(&dir.handle, Some(parent.uid()), Some(parent.gid())).map_err(failed)?;
        }
        Ok(dir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// The names of the entries, sorted.
    pub fn list(&self) -> Result<Vec<String>, FileError> {
        let list = || -> io::Result<Vec<String>> {
            let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
            let mut dir = nix::dir::Dir::openat(&self.handle, ".", flags, Mode::empty())?;
            dir.iter().map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        };
        let mut names = list().map_err(|cause| FileError::new("list", &self.path, cause))?;
        names.sort();
        Ok(names)
    }

    pub fn inode_and_length(&self, name: &str) -> Option<(u64, u64)> {
        let found = fstatat(&self.handle, name, fcntl::AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        Some((found.st_ino, found.st_size as u64))
    }

    pub fn fingerprint(&self, name: &str) -> Option<Fingerprint> {
        let found = fstatat(&self.handle, name, fcntl::AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        let modified = (found.st_mtime, found.st_mtime_nsec);
        Some(Fingerprint { inode: found.st_ino, length: found.st_size as u64, modified })
    }

    /// Opens a file that exists, to change it in place.
    pub fn writer(&self, name: &str) -> Result<File, FileError> {
        self.open_file(name, OFlag::O_WRONLY).map_err(self.failed("write", name))
    }

    pub fn reader(&self, name: &str) -> Result<File, FileError> {
        self.open_file(name, OFlag::O_RDONLY).map_err(self.failed("read", name))
    }

    pub fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>, FileError> {
        read_file_limited(self.reader(name)?, limit).map_err(self.failed("read", name))
    }

    /// Opens a file for reading and appending, and creates it if need be.
    pub fn appender(&self, name: &str) -> Result<File, FileError> {
        let flags = OFlag::O_RDWR | OFlag::O_APPEND;
        match self.create_file(name, flags) {
            Ok(file) => self.handle.sync_all().map(|()| file),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                self.open_file(name, flags)
            }
            Err(cause) => Err(cause),
        }
        .map_err(self.failed("open", name))
    }

    /// Gives `name` new content. After a crash it has either the old content or the new.
    ///
    /// The caller holds the [`Lock`], so a leftover temporary file belongs to no live writer.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<(), FileError> {
        let temporary = format!(".{name}.new");
        let write = || -> io::Result<()> {
            let mut file = self.create_file(&temporary, OFlag::O_WRONLY)?;
            file.write_all(content)?;
            file.sync_all()?;
            fcntl::renameat(&self.handle, temporary.as_str(), &self.handle, name)?;
            self.handle.sync_all()
        };
        let _ = self.remove(&temporary);
        write().map_err(self.failed("write", name)).inspect_err(|_| drop(self.remove(&temporary)))
    }

    pub fn rename(&self, name: &str, to: &str) -> Result<(), FileError> {
        fcntl::renameat(&self.handle, name, &self.handle, to)
            .map_err(|cause| FileError::new("rename", &self.path(name), cause))
    }

    pub fn remove(&self, name: &str) -> Result<(), FileError> {
        unlinkat(&self.handle, name, UnlinkatFlags::NoRemoveDir)
            .map_err(|cause| FileError::new("remove", &self.path(name), cause))
    }

    /// Removes those of these files that are there, in this order.
    pub fn remove_present(&self, names: &[&str]) -> Result<(), FileError> {
        let mut present = names.iter().filter(|name| self.inode_and_length(name).is_some());
        present.try_for_each(|name| self.remove(name))
    }

    /// Takes the lock on the file `name`, or returns `None` if another process has it.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>, FileError> {
        let file = self.appender(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(self.failed("lock", name)(cause)),
        }
    }

    fn create_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let file = self.open_file(name, flags | OFlag::O_CREAT | OFlag::O_EXCL)?;
        if geteuid().is_root() {
            let folder = self.handle.metadata()?;
            fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
        }
        Ok(file)
    }

    fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        // Without O_NONBLOCK, opening a planted pipe would wait for ever.
        let all = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = match fcntl::openat(&self.handle, name, all, Mode::S_IRUSR | Mode::S_IWUSR) {
            Err(nix::Error::ELOOP) => return Err(io::Error::other("it is a symbolic link")),
            opened => File::from(opened?),
        };
        let found = file.metadata()?;
        if !found.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // It may be a hard link to a file of root's, and the count of links can be raced.
        if geteuid().is_root()
            && !flags.contains(OFlag::O_CREAT)
            && found.uid() != self.handle.metadata()?.uid()
        {
            return Err(io::Error::other(
                "it does not belong to its folder's owner, and may be a link; check it, and chown it",
            ));
        }
        Ok(file)
    }

    fn failed(&self, action: &'static str, name: &str) -> impl FnOnce(io::Error) -> FileError {
        move |cause| FileError::new(action, &self.path(name), cause)
    }
}
