//! Keeping the covers in place while the program runs.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::covers::Covers;
use super::neighbours::Socket;
use super::record::Record;
use super::rules::Rule;
use super::{Channel, Inside, Scope, survey};

/// How often new sockets are looked for, and the covers checked if the kernel has not told us to.
const PERIOD: Duration = Duration::from_millis(500);
/// A file that is being rewritten may be replaced again before its cover is mounted.
const ATTEMPTS: usize = 10;

pub struct Watch {
    /// `None` if the user has no inotify instance left.
    changes: Option<OwnedFd>,
    /// Whether the program may have made a user namespace, and so a mount namespace without covers.
    pub has_inner_sandbox: bool,
}

impl Watch {
    pub fn new() -> Self {
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { changes, has_inner_sandbox: false }
    }

    /// Returns when the sandbox or `run` has ended, and fails if the sandbox must.
    pub fn run(
        &mut self,
        scope: &Scope,
        covers: &mut Covers,
        inside: &Inside,
        run: &Channel,
        record: Option<&Record>,
    ) -> io::Result<()> {
        self.has_inner_sandbox = inside.requests.is_none();
        if let Some(changes) = &self.changes {
            let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            covers.folders().for_each(|it| _ = inotify::add_watch(changes, it.entry("."), events));
        }
        let (mut searched, mut unsynced) = (Instant::now(), record);
        let socket = record.map(|record| &record.socket);
        loop {
            let (has_ended, has_request) = self.wait(inside, run, socket)?;
            if has_ended {
                return Ok(());
            }
            if searched.elapsed() >= PERIOD {
                unsynced.take().inspect(|record| record.sync());
                let mut sockets = survey::bound_sockets(scope);
                sockets.retain(|path| !covers.is_hidden(path) && !scope.is_named(path));
                let rule = Rule { is_hidden: true, ..Rule::default() };
                let _ = covers.add(sockets.into_iter().map(|path| (path, rule)).collect());
                searched = Instant::now();
            }
            self.repair(covers, inside)?;
            socket.inspect(|socket| socket.answer(scope, covers));
            if let Some(requests) = inside.requests.as_ref().filter(|_| has_request) {
                self.has_inner_sandbox = true;
                requests.allow_next();
            }
        }
    }

    pub fn repair(&self, covers: &mut Covers, inside: &Inside) -> io::Result<()> {
        let mut mounted = Ok(());
        for _ in 0..ATTEMPTS {
            covers.refresh(self.has_inner_sandbox)?;
            mounted = covers.mount(inside);
            if mounted.is_ok() {
                break;
            }
        }
        mounted
    }

    /// Returns whether it is all over, and whether the program waits to make a user namespace.
    fn wait(
        &self,
        inside: &Inside,
        run: &Channel,
        socket: Option<&Socket>,
    ) -> io::Result<(bool, bool)> {
        let (ended, gone) = (inside.init.as_fd(), run.as_fd());
        let requests = inside.requests.as_ref().map_or(gone, |requests| requests.0.as_fd());
        let changes = self.changes.as_ref().map_or(gone, AsFd::as_fd);
        let sources = [ended, gone, requests, changes, socket.map_or(gone, AsFd::as_fd)];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let period = Timespec::try_from(PERIOD).ok();
        rustix::io::retry_on_intr(|| poll(&mut sources, period.as_ref()))?;
        let [ended, gone, requests, changes, _] = sources.map(|source| source.revents());
        if let Some(events) = self.changes.as_ref().filter(|_| !changes.is_empty()) {
            let _ = rustix::io::read(events, &mut [0; 1 << 16]);
        }
        Ok((!(ended | gone).is_empty(), requests.contains(PollFlags::IN)))
    }
}
