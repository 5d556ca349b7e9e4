//! Job control, for a program that shares our terminal and our process group.

use std::fs::File;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::unistd::{getpgrp, tcgetpgrp, tcsetpgrp};

pub struct Terminal(File);

impl Terminal {
    /// Our controlling terminal, if we have one.
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    /// The program has stopped, and the shell waits for us to. It may have stopped itself, and its
    /// signals do not leave the sandbox, so the rest of the job is stopped too.
    pub fn suspend(&self) {
        let _ = killpg(getpgrp(), Signal::SIGTSTP);
        let _ = raise(Signal::SIGSTOP);
    }

    /// A shell in the sandbox takes the terminal, and cannot name our group to give it back.
    pub fn take_back(&self) {
        if tcgetpgrp(&self.0).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH)) {
            let _ = SigSet::from(Signal::SIGTTOU).thread_block();
            let _ = tcsetpgrp(&self.0, getpgrp());
        }
    }
}
