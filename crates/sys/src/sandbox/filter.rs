//! The system calls that reach past namespaces, and that a sandboxed program therefore may not make.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use landlock::{Ruleset, RulesetAttr, RulesetStatus, Scope};
use nix::errno::Errno;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, apply_filter,
};

/// A system call, and the tests of its arguments that must all hold.
type Call = (libc::c_long, Vec<(u8, SeccompCmpOp, u64)>);

/// Where the kernel asks before a sandboxed program makes a user namespace.
pub struct NamespaceRequests(pub OwnedFd);

/// Restricts this thread, and all that it starts. A program built for another architecture, such
/// as a 32-bit one, is killed at its first call.
///
/// Only one process can listen to a filter. So in a sandbox within a sandbox, this returns `None`.
pub fn restrict(shares_process_group: bool) -> io::Result<Option<NamespaceRequests>> {
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let mut forbidden: Vec<Call> = vec![
        // They put text into the terminal's input.
        (libc::SYS_ioctl, vec![(1, Eq, libc::TIOCSTI as _)]),
        (libc::SYS_ioctl, vec![(1, Eq, libc::TIOCLINUX as _)]),
        // A network namespace does not hold every family: vsock leads to the hypervisor.
        (libc::SYS_socket, families.map(|family| (0, Ne, family as u64)).into()),
    ];
    if !keep_signals_inside()? && shares_process_group {
        // Process 0 is the whole group. Full-screen programs suspend themselves in this way.
        forbidden.push((libc::SYS_kill, vec![(0, Eq, 0), (1, Ne, libc::SIGTSTP as u64)]));
    }
    // The user's keyrings are inherited. A filter cannot see what io_uring or `clone3` is asked for.
    let keyrings = [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    let missing = keyrings.into_iter().chain([libc::SYS_io_uring_setup, libc::SYS_clone3]);
    let missing = missing.map(|call| (call, Vec::new())).collect();

    for (calls, error) in [(forbidden, libc::EPERM), (missing, libc::ENOSYS)] {
        let program = compile(calls, SeccompAction::Errno(error as u32));
        apply_filter(&program.map_err(io::Error::other)?).map_err(io::Error::other)?;
    }
    NamespaceRequests::listen()
}

/// Returns whether the kernel can, which it does from Linux 6.12.
fn keep_signals_inside() -> io::Result<bool> {
    let restrict = || Ruleset::default().scope(Scope::Signal)?.create()?.restrict_self();
    Ok(restrict().map_err(io::Error::other)?.ruleset == RulesetStatus::FullyEnforced)
}

fn compile(calls: Vec<Call>, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
    for (call, tests) in calls {
        // The kernel ignores the upper half of these arguments, so the filter must too.
        let condition =
            |(at, test, value)| SeccompCondition::new(at, SeccompCmpArgLen::Dword, test, value);
        let conditions: Vec<_> = tests.into_iter().map(condition).collect::<Result<_, _>>()?;
        let rule = (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?;
        for number in numbers(call) {
            rules.entry(number).or_default().extend(rule.clone());
        }
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, action, architecture)?.try_into()
}

/// On x86-64 a call has a second number, for the x32 ABI.
fn numbers(call: libc::c_long) -> impl Iterator<Item = i64> {
    let x32 = 0x4000_0000 | if call == libc::SYS_ioctl { 514 } else { call };
    [call].into_iter().chain(cfg!(target_arch = "x86_64").then_some(x32))
}

impl NamespaceRequests {
    fn listen() -> io::Result<Option<Self>> {
        let flag = libc::CLONE_NEWUSER as u64;
        let calls = [libc::SYS_unshare, libc::SYS_clone];
        let calls = calls.map(|call| (call, vec![(0, MaskedEq(flag), flag)]));
        // The library has no action that notifies, so another stands in for it.
        let mut program = compile(calls.into(), SeccompAction::Log).map_err(io::Error::other)?;
        let is_return = |code: u16| u32::from(code) == libc::BPF_RET;
        for step in program.iter_mut().filter(|step| is_return(step.code)) {
            if step.k == libc::SECCOMP_RET_LOG {
                step.k = libc::SECCOMP_RET_USER_NOTIF;
            }
        }
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        // SAFETY: both libraries lay an instruction out as the kernel does, and it copies them.
        match Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) }) {
            // SAFETY: the kernel has just opened it for us.
            Ok(listener) => Ok(Some(Self(unsafe { OwnedFd::from_raw_fd(listener as i32) }))),
            Err(Errno::EBUSY) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Lets the call that waits go ahead. It may have been interrupted, which is no error.
    pub fn allow_next(&self) {
        // SAFETY: all zeroes are a valid request, and each call gets the structure that it expects.
        unsafe {
            let mut request: libc::seccomp_notif = std::mem::zeroed();
            if libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) == 0 {
                let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                let answer = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags };
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
            }
        }
    }
}
