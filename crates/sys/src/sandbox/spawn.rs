//! What a child process inherits.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use rustix::io::{FdFlags, fcntl_setfd};

/// The child gets its standard streams and these descriptors, and none that we inherited.
/// They must stay open until it has been spawned.
pub fn pass_only(command: &mut Command, passed: Vec<RawFd>) {
    let mark = move || {
        // SAFETY: with this flag nothing is closed before `exec`.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        })?;
        for descriptor in &passed {
            // SAFETY: the borrow lasts for one call, which fails if the descriptor is not open.
            fcntl_setfd(unsafe { BorrowedFd::borrow_raw(*descriptor) }, FdFlags::empty())?;
        }
        Ok(())
    };
    // SAFETY: it makes only system calls, which are allowed between `fork` and `exec`.
    unsafe { command.pre_exec(mark) };
}

pub fn set_signal_mask(command: &mut Command, blocked: SigSet) {
    // SAFETY: this is one system call, which is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(move || Ok(blocked.thread_set_mask()?)) };
}

/// Takes the child out of our process group, and away from our terminal.
pub fn start_session(command: &mut Command) {
    // SAFETY: this is one system call, which is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
}

/// Takes a descriptor that our parent gave with [`pass_only`].
pub fn inherited_socket(descriptor: RawFd) -> io::Result<UnixStream> {
    // SAFETY: the call only reads flags, and fails if the descriptor is not open.
    if descriptor < 3 || unsafe { libc::fcntl(descriptor, libc::F_GETFD) } != 0 {
        return Err(io::Error::other("the descriptor was not inherited"));
    }
    // SAFETY: nothing here owns it, since all that we open or take is marked close-on-exec.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}
