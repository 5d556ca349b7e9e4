//! Standing in for the program: it gets our signals, and we end as it did.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, exit};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};
use signal_hook::consts::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use crate::cli::output::say;
use crate::sys::process;

const PASSED_ON: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

/// The signals to catch. One that we were told to ignore, as by `nohup`, stays ignored in the
/// program too.
pub fn passed_on(also: &[i32]) -> impl Iterator<Item = i32> {
    PASSED_ON.iter().chain(also).copied().filter(|signal| !process::ignores(*signal))
}

pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    let mut signals = SignalsInfo::<WithOrigin>::new(passed_on(&[]).chain([SIGCHLD]))?;
    let mut program = command.spawn().map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot run {}: {error}", command.get_program().display()),
        )
    })?;
    drop(command);
    loop {
        for origin in signals.wait() {
            // The terminal sends these to the program as well, which must not get them twice.
            // Only Linux says whether a process has sent a signal.
            let is_from_terminal = [SIGINT, SIGQUIT, SIGWINCH].contains(&origin.signal)
                && if cfg!(target_os = "linux") {
                    origin.process.is_none()
                } else {
                    is_in_foreground()
                };
            if origin.signal != SIGCHLD && !is_from_terminal {
                let _ =
                    kill(Pid::from_raw(program.id() as i32), Signal::try_from(origin.signal).ok());
            }
        }
        if let Some(status) = program.try_wait()? {
            return Ok(status);
        }
    }
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

pub fn end_like(ended: io::Result<ExitStatus>) -> ! {
    let status = ended.unwrap_or_else(|error| {
        say!("error: {error}");
        // As a shell would.
        exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    });
    if let Some(signal) = status.signal() {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}
