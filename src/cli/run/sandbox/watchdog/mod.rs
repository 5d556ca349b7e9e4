//! The process that guards the user's files from outside the sandbox.
//!
//! It searches what is shared, mounts a cover over each secret and each setting, and keeps those
//! in place. When the program has ended, it disarms what was planted where no cover could be, and
//! leaves the folder as it was. It has a session of its own, so it outlives a kill of `run`.

mod audit;
mod baseline;
mod config;
mod cover;
mod covers;
mod folder;
mod harmless;
mod names;
mod neighbours;
mod placeholder;
mod record;
mod rules;
mod survey;
mod unfinished;
mod watch;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, anyhow};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::git::{self, Git};
use super::host::is_within;
use crate::cli::output::say;
use crate::sys::process;
use crate::sys::sandbox::{MountNamespace, NamespaceRequests, pass_only, start_session};
use baseline::Baseline;
use covers::Covers;
use record::Record;
use survey::Survey;
use watch::Watch;

/// What the sandbox has of the user's files. No path leads through a link.
#[derive(Serialize, Deserialize)]
pub struct Scope {
    pub folder: Option<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// The system and the tools, which are too large to search.
    pub unsearched: Vec<PathBuf>,
    /// Those of them that hold the user's own programs. Their top is searched.
    pub program_folders: Vec<PathBuf>,
    /// Hidden, wherever they are.
    pub private: Vec<PathBuf>,
    /// What the user gave by name is not hidden.
    pub named_readable: Vec<PathBuf>,
    /// Nor is it protected.
    pub named_writable: Vec<PathBuf>,
    pub git: Option<Git>,
    /// The folder for each run's [`Record`].
    pub records: PathBuf,
}

/// For the init, once the covers are in place.
#[derive(Serialize, Deserialize)]
pub struct Covered {
    /// Each hidden file of the project's, and the one inside that stands in for it.
    pub hidden: Vec<(OsString, PathBuf)>,
    /// The names of those at the top of a writable folder.
    pub placeholders: Vec<String>,
}

/// To `run`.
#[derive(Serialize, Deserialize)]
enum Report {
    /// With what earlier runs could not say.
    Ready(Vec<String>),
    /// The init never came.
    NoSandbox,
    Refused(String),
    /// What the user should know.
    Finished(Vec<String>),
}

/// `run`'s handle. To drop it waits until the sandbox has ended and the folder is clean.
pub struct Watchdog(Channel);

impl Watchdog {
    pub fn spawn(scope: &Scope, to_init: Channel) -> anyhow::Result<Self> {
        let (channel, to_run) = Channel::pair()?;
        let numbers = [to_run.number(), to_init.number()];
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("enigmagent")
            .args(["sandbox", "watchdog"])
            .args(numbers.map(|number| number.to_string()));
        command.env_clear().envs(git::variables()).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        pass_only(&mut command, numbers.into());
        start_session(&mut command);
        command.spawn().context(
            "cannot make the sandbox, which needs Linux 5.12; give --no-sandbox to run without one",
        )?;
        channel.send(scope)?;
        Ok(Self(channel))
    }

    /// Returns `false` if bubblewrap has failed.
    pub fn wait_until_ready(&self) -> anyhow::Result<bool> {
        match self.0.receive().context("the sandbox's watchdog has failed")? {
            Report::Ready(notes) => {
                notes.iter().for_each(|note| say!("enigmagent: {note}"));
                Ok(true)
            }
            Report::Refused(why) => Err(anyhow!("cannot make the sandbox: {why}")),
            Report::NoSandbox | Report::Finished(_) => Ok(false),
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.finish();
        if let Ok(Report::Finished(notes)) = self.0.receive() {
            notes.iter().for_each(|note| say!("enigmagent: {note}"));
        }
    }
}

impl Scope {
    fn is_writable(&self, path: &Path) -> bool {
        is_within(path, &self.writable)
    }

    fn is_searched(&self, path: &Path) -> bool {
        self.is_writable(path) || is_within(path, &self.read_only)
    }

    fn is_visible(&self, path: &Path) -> bool {
        self.is_searched(path) || is_within(path, &self.unsearched)
    }

    fn is_named(&self, path: &Path) -> bool {
        self.named_readable.iter().chain(&self.named_writable).any(|named| named == path)
    }
}

/// What the init hands over.
struct Inside {
    /// A pidfd, which is readable once every process in the sandbox has ended.
    init: OwnedFd,
    mounts: MountNamespace,
    /// The sandbox's folder for our own files.
    ours: File,
    requests: Option<NamespaceRequests>,
}

impl Inside {
    fn receive(init: &Channel) -> Option<Self> {
        let mut handles = init.receive_with::<()>().ok()?.1.into_iter();
        Some(Self {
            init: handles.next()?,
            mounts: MountNamespace(handles.next()?),
            ours: handles.next()?.into(),
            requests: handles.next().map(NamespaceRequests),
        })
    }

    fn end(&self) -> io::Result<()> {
        let _ = pidfd_send_signal(&self.init, Signal::KILL);
        let mut ended = [PollFd::new(&self.init, PollFlags::IN)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut ended, None)).map(drop)?)
    }
}

pub fn main(run: Channel, init: Channel) -> anyhow::Result<()> {
    // A logout or a service manager ends `run` too, and then there is still the cleaning to do.
    nix::sys::signal::SigSet::all().thread_block()?;
    process::raise_descriptor_limit()?;
    let scope: Scope = run.receive()?;
    // It is slow to close, so it outlasts the last report.
    let mut watch = Watch::new();
    let mut covers = Covers::new(&scope);
    let mut record = None;
    let report = guard(&scope, &mut covers, &mut watch, &mut record, &run, &init);
    let report = report.unwrap_or_else(|error| Report::Refused(format!("{error:#}")));
    covers.release();
    let sent = run.send(&report);
    if let (Some(record), Report::Finished(notes)) = (record, report) {
        record.close(&scope, if sent.is_ok() { Vec::new() } else { notes })?;
    }
    Ok(sent?)
}

fn guard(
    scope: &Scope,
    covers: &mut Covers,
    watch: &mut Watch,
    record: &mut Option<Record>,
    run: &Channel,
    init: &Channel,
) -> anyhow::Result<Report> {
    let turn = record::take_turn(scope)?;
    let earlier = record::take_earlier(scope)?;
    let hidden = neighbours::ask(&record::sockets_of_neighbours(scope), scope)?;
    let mut survey = Survey::before(scope)?;
    neighbours::adopt(&hidden, &mut survey, covers);
    let rules = rules::all(scope, &survey)?;
    let baseline = Baseline::new(scope, &survey, &rules);
    covers.add(rules)?;
    if !scope.writable.is_empty() {
        *record = Some(Record::create(scope, covers.paths().chain(baseline.paths()))?);
    }
    drop(turn);
    let Some(inside) = Inside::receive(init) else { return Ok(Report::NoSandbox) };
    covers.mount(&inside).or_else(|_| watch.repair(covers, &inside))?;
    if let Err(why) = neighbours::check_covered(&hidden, scope, covers) {
        // The program never starts, so it leaves nothing to search for.
        record.take().map(|record| record.close(scope, Vec::new())).transpose()?;
        return Err(why);
    }
    init.send(&covers.summary())?;

    let watched = run
        .send(&Report::Ready(earlier))
        .and_then(|()| watch.run(scope, covers, &inside, run, record.as_ref()));
    inside.end()?;
    let mut notes =
        Vec::from_iter(watched.err().map(|why| format!("the sandbox was ended: {why}")));
    // The program may have taken away its user's access to a folder. Root has that anyway.
    if process::uid() != 0 {
        let _ = inside.mounts.enter_owner();
    }
    notes.extend(covers.settle(&inside, watch.has_inner_sandbox));
    drop(inside);
    notes.extend(audit::run(scope, &baseline, covers, watch.has_inner_sandbox));
    Ok(Report::Finished(notes))
}
