//! Mounting in a sandbox from outside it, so that no process inside ever has a capability.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::thread::move_into_link_name_space;

/// A mount namespace whose user namespace our user owns. Its mounts last as long as this does.
pub struct MountNamespace(pub OwnedFd);

impl MountNamespace {
    /// Runs `work` in a copy of this process that has entered the namespace.
    pub fn run(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if std::fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other("a process with threads cannot enter a namespace"));
        }
        let (mut reader, mut writer) = io::pipe()?;
        // SAFETY: this is the only thread, so the copy finds no lock taken.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            let done = self.enter().and_then(|()| work());
            let failed = done.inspect_err(|error| drop(write!(writer, "{error}"))).is_err();
            // SAFETY: it ends the copy without running the original's destructors.
            unsafe { libc::_exit(failed.into()) }
        };
        drop(writer);
        let mut complaint = String::new();
        reader.read_to_string(&mut complaint)?;
        match waitpid(child, None)? {
            WaitStatus::Exited(_, 0) => Ok(()),
            _ => Err(io::Error::other(complaint)),
        }
    }

    /// Enters its user namespace for good. There, no mode keeps us from our own user's files.
    pub fn enter_owner(&self) -> io::Result<()> {
        // SAFETY: this request takes no argument.
        let owner = Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::NS_GET_USERNS) })?;
        // SAFETY: the kernel has just opened it for us.
        let owner = unsafe { OwnedFd::from_raw_fd(owner) };
        Ok(move_into_link_name_space(owner.as_fd(), None)?)
    }

    fn enter(&self) -> io::Result<()> {
        self.enter_owner()?;
        Ok(move_into_link_name_space(self.0.as_fd(), None)?)
    }
}

/// Mounts `source`, with the mounts below it, over `target`. Either may be a symbolic link.
pub fn bind(source: &File, target: &File, is_read_only: bool) -> io::Result<()> {
    let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(source, "", whole | copy)?;
    if is_read_only {
        let change = libc::mount_attr {
            attr_set: libc::MOUNT_ATTR_RDONLY,
            attr_clr: 0,
            propagation: 0,
            userns_fd: 0,
        };
        let (tree, size) = (tree.as_raw_fd(), size_of_val(&change));
        // SAFETY: the path and the structure outlive the call, which only reads them.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), whole.bits(), &change, size)
        })?;
    }
    let both = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(&tree, "", target, "", both)?)
}

/// Fails if the path leads through a symbolic link. With `PATH`, it may end in one.
pub fn open_without_links(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}
