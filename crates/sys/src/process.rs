//! Settings of the process as a whole.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Forbids core dumps, and debuggers and `/proc` readers that run as the same user.
pub fn harden() -> io::Result<()> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    forbid_tracing()
}

#[cfg(target_os = "linux")]
fn forbid_tracing() -> io::Result<()> {
    Ok(nix::sys::prctl::set_dumpable(false)?)
}

#[cfg(target_os = "macos")]
#[allow(unsafe_code)]
fn forbid_tracing() -> io::Result<()> {
    // SAFETY: PT_DENY_ATTACH ignores its other arguments.
    let result = unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, std::ptr::null_mut(), 0) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

/// Raises the limit on open descriptors as far as is allowed and useful, and returns it.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let wanted = hard.min(65_536).max(soft);
    let raised = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok();
    Ok(usize::try_from(if raised { wanted } else { soft }).unwrap_or(usize::MAX))
}

/// When this thread wakes, it lets the running one finish its turn. Its share of time stays the same.
#[allow(unsafe_code)]
pub fn stop_preempting() {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeroes are a valid `sched_param`, and the call only reads it.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
    }
}

/// The user that this process acts as.
pub fn uid() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// The id of the group with this name.
pub fn group_id(name: &str) -> Option<u32> {
    nix::unistd::Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw())
}

/// The id of the user with this name or number.
pub fn user_id(name: &str) -> Option<u32> {
    let named = nix::unistd::User::from_name(name).ok().flatten();
    named.map(|user| user.uid.as_raw()).or_else(|| name.parse().ok())
}

/// The user's name, or the number if it has none.
pub fn user_name(uid: u32) -> String {
    nix::unistd::User::from_uid(uid.into())
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}

/// Has root's child run as this user, with none of root's groups and without its terminal.
#[allow(unsafe_code)]
pub fn run_as(command: &mut Command, uid: u32) {
    const NOBODY: u32 = 65_534;
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    command.uid(uid).gid(user.map_or(NOBODY, |user| user.gid.as_raw()));
    // SAFETY: `setsid` is one system call, which is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
}

pub fn hang_up(pid: i32) -> io::Result<()> {
    Ok(nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGHUP)?)
}

/// Whether this process was started with the signal ignored.
#[allow(unsafe_code)]
pub fn ignores(signal: i32) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// This machine's name, or nothing if it has none.
pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
