//! The first process in the sandbox. When it ends, the kernel kills all the others.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, ensure};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, WaitOptions, getpid, pidfd_open, wait};
use serde::{Deserialize, Serialize};

use super::channel::{Channel, MOST_DESCRIPTORS};
use super::watchdog::Covered;
use super::{OURS, SOCKET, git, home};
use crate::sys::sandbox::{pass_only, restrict, set_signal_mask};

/// From `run`.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Listen(Vec<SocketAddr>),
    /// It comes with the three standard streams.
    Run(Box<Program>),
    Signal(i32),
}

/// The variables come this way, and not through bubblewrap, which is outside and has arguments
/// that any user can read.
#[derive(Serialize, Deserialize)]
pub struct Program {
    pub name: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub home: PathBuf,
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
    pub home_links: Vec<(PathBuf, PathBuf)>,
    pub git: git::Preferences,
}

/// To `run`.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Stopped,
    /// With the status as `wait` gave it.
    Ended(i32),
    NotFound(String),
    Failed(String),
}

pub fn main(run: Channel, watchdog: Channel) -> anyhow::Result<()> {
    ensure!(getpid().is_init(), "this command is for `enigmagent run` to start");
    // They are read from a descriptor.
    SigSet::all().thread_block()?;
    let shares_process_group = run.receive()?;
    let requests = restrict(shares_process_group).context("cannot filter system calls")?;
    let ourselves = pidfd_open(getpid(), PidfdFlags::empty())?;
    let mounts = File::open("/proc/self/ns/mnt")?;
    let mut handles = vec![ourselves, mounts.into(), File::open(OURS)?.into()];
    handles.extend(requests.map(|requests| requests.0));
    watchdog.send_with(&(), &Vec::from_iter(handles.iter().map(AsFd::as_fd)))?;
    drop(handles);
    let covered: Covered = watchdog.receive()?;

    loop {
        match run.receive_with()? {
            (Request::Listen(addresses), _) => match listen(&addresses) {
                Ok(all) => {
                    run.send_with(&Ok::<_, ()>(()), &Vec::from_iter(all.iter().map(AsFd::as_fd)))?
                }
                Err(error) => run.send(&Err::<(), _>(error.to_string()))?,
            },
            (Request::Run(program), streams) => {
                let event = match start(&program, streams, &covered) {
                    Ok(started) => {
                        Event::Ended(supervise(started, &run, &watchdog, shares_process_group)?)
                    }
                    Err(error) => failure(&program, error),
                };
                return Ok(run.send(&event)?);
            }
            (Request::Signal(_), _) => {}
        }
    }
}

fn listen(addresses: &[SocketAddr]) -> io::Result<Vec<OwnedFd>> {
    let mut listeners = vec![UnixListener::bind(SOCKET)?.into()];
    if let Some((first, others)) = addresses.split_first() {
        listeners.push(TcpListener::bind(first)?.into());
        listeners.extend(others.iter().flat_map(TcpListener::bind).map(OwnedFd::from));
    }
    listeners.truncate(MOST_DESCRIPTORS);
    Ok(listeners)
}

fn start(program: &Program, streams: Vec<OwnedFd>, covered: &Covered) -> io::Result<Pid> {
    let streams: Vec<_> = streams.into_iter().map(File::from).collect();
    if streams.iter().any(|stream| stream.metadata().is_ok_and(|found| found.is_dir())) {
        return Err(io::Error::other(
            "a standard stream is a folder, which leads out of the sandbox",
        ));
    }
    let [input, output, errors] = streams.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    program.files.iter().try_for_each(|(path, content)| fs::write(path, content))?;
    home::link(&program.home, &program.home_links);
    home::seed(&program.home, &program.home_files);
    home::set_up_git(&program.git, covered, &program.variables)?;

    let mut command = Command::new(&program.name);
    command.args(&program.arguments).env_clear().envs(program.variables.iter().cloned());
    command.current_dir(&program.folder).env("PWD", &program.folder);
    command.stdin(input).stdout(output).stderr(errors);
    pass_only(&mut command, Vec::new());
    set_signal_mask(&mut command, SigSet::empty());
    Ok(Pid::from_raw(command.spawn()?.id() as i32))
}

fn failure(program: &Program, error: io::Error) -> Event {
    let why = format!("cannot run {} in the sandbox: {error}", program.name.display());
    match error.kind() {
        io::ErrorKind::NotFound => {
            Event::NotFound(format!("{why}; if it is installed, give --read for its folder"))
        }
        _ => Event::Failed(why),
    }
}

/// Returns the program's status. It fails as soon as `run` or the watchdog has gone.
fn supervise(
    program: Pid,
    run: &Channel,
    watchdog: &Channel,
    shares_process_group: bool,
) -> anyhow::Result<i32> {
    let signals =
        SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let mut sent_to_group = SigSet::empty();
    // `run` stops with the program, and may pass on the signals that did it only when both go on.
    let mut is_suspended = false;
    loop {
        let sources = [run.as_fd(), watchdog.as_fd(), signals.as_fd()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
        let [has_request, is_unwatched, _] = sources.map(|source| !source.revents().is_empty());
        ensure!(!is_unwatched, "the watchdog has ended");

        // What the terminal or a process outside sends to the whole group reaches the program, us
        // and `run`. The program must not get it again when `run` passes it on.
        while let Some(received) = signals.read_signal()? {
            let is_shared = received.ssi_pid == 0 && getpgid(Some(program)) == Ok(getpgrp());
            if let (true, Ok(signal)) = (is_shared, Signal::try_from(received.ssi_signo as i32)) {
                sent_to_group.add(signal);
            }
        }
        if has_request && let Request::Signal(number) = run.receive()? {
            is_suspended &= number != libc::SIGCONT;
            match Signal::try_from(number)? {
                signal if sent_to_group.contains(signal) => sent_to_group.remove(signal),
                Signal::SIGTSTP if is_suspended => {}
                signal => _ = kill(program, signal),
            }
        }

        while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            match status.stopping_signal() {
                _ if pid.as_raw_pid() != program.as_raw() => {}
                None => return Ok(status.as_raw()),
                // With these two the terminal has stopped `run` as well.
                Some(libc::SIGTTIN | libc::SIGTTOU) => {}
                Some(_) => {
                    is_suspended = shares_process_group;
                    run.send(&Event::Stopped)?;
                }
            }
        }
    }
}
