//! The sandbox of `enigmagent run`. It takes three processes besides `run` and the program.
//!
//! Bubblewrap makes the namespaces. Our [`init`] is the first process in them: it binds the
//! listeners that `run` serves, and starts the program. The [`watchdog`] stays outside, where it
//! hides and protects files in the working folder, and cleans up even if `run` is killed.

mod account;
mod bubblewrap;
mod channel;
mod git;
mod home;
mod host;
mod init;
mod interface;
mod options;
mod plan;
mod profile;
mod shared;
mod terminal;
mod tools;
mod watchdog;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context as _, anyhow};
use nix::sys::signal::Signal;
use signal_hook::iterator::Signals;

pub use interface::{Launcher, Listeners, SOCKET, file_path};
pub use options::Options;

use super::supervise;
use account::Account;
use bubblewrap::Bubblewrap;
use channel::Channel;
use init::{Event, Program, Request};
use interface::OURS;
use plan::Plan;
use terminal::Terminal;
use watchdog::Watchdog;

/// A sandbox in which nothing runs yet. To drop it ends it.
pub struct Sandbox {
    // Before `watchdog`, whose drop waits for the end that closing this brings.
    init: Channel,
    watchdog: Watchdog,
    bubblewrap: Child,
    terminal: Option<Terminal>,
    account: Account,
    folder: PathBuf,
    git: git::Preferences,
    home_links: Vec<(PathBuf, PathBuf)>,
}

/// The numbers are those of inherited channels.
#[derive(clap::Subcommand)]
pub enum Process {
    Init { run: RawFd, watchdog: RawFd },
    Watchdog { run: RawFd, init: RawFd },
}

impl Process {
    pub fn run(self) -> anyhow::Result<()> {
        let channel = Channel::inherited;
        match self {
            Self::Init { run, watchdog } => init::main(channel(run)?, channel(watchdog)?),
            Self::Watchdog { run, init } => watchdog::main(channel(run)?, channel(init)?),
        }
    }
}

impl Options {
    /// Carries out `--show-saved` and `--forget-saved`, which take no command.
    pub fn manage_saved(&self, launcher: &Launcher) -> anyhow::Result<()> {
        let profile = plan::profile(launcher, &host::Host::find(launcher)?)?;
        let profile = profile.context("nothing is saved for a token for raw values")?;
        if self.forget_saved {
            profile.save(&Default::default())?;
        }
        if self.show_saved { profile.show() } else { Ok(()) }
    }
}

impl Sandbox {
    /// Makes the sandbox, or says why it cannot. With `--no-sandbox` there is none.
    ///
    /// The kernel kills it when the calling thread ends.
    pub fn prepare(
        options: &Options,
        launcher: &Launcher,
        command: &Command,
    ) -> anyhow::Result<Option<Self>> {
        if options.no_sandbox {
            return Ok(None);
        }
        let plan = Plan::new(options, launcher, Path::new(command.get_program()))?;
        let Plan { account, scope, home_links, .. } = plan;
        let terminal = Terminal::open();
        let mut bubblewrap =
            Bubblewrap::new(&plan.bubblewrap, &plan.system, &account, terminal.is_some())?;
        bubblewrap.mount(&plan.mounts)?;

        let (to_init, to_watchdog) = Channel::pair()?;
        let watchdog = Watchdog::spawn(&scope, to_init)?;
        let (init, to_run) = Channel::pair()?;
        let bubblewrap =
            bubblewrap.spawn([to_run, to_watchdog]).context("cannot start bubblewrap")?;
        let _ = init.send(&terminal.is_some());
        let outside = scope.folder.as_deref().unwrap_or(Path::new("/"));
        let git =
            scope.git.map(|git| git.preferences(outside, &scope.writable)).unwrap_or_default();
        let folder = scope.folder.unwrap_or_else(|| account.home.clone());
        let mut sandbox =
            Self { init, watchdog, bubblewrap, terminal, account, folder, git, home_links };
        match sandbox.watchdog.wait_until_ready()? {
            true => Ok(Some(sandbox)),
            false => Err(bubblewrap::explain(&mut sandbox.bubblewrap)),
        }
    }

    /// Removes from the command each inherited variable that the program will not get.
    pub fn strip(&self, command: &mut Command) {
        for (name, _) in std::env::vars_os().filter(|(name, _)| !self.account.inherits(name)) {
            command.env_remove(name);
        }
    }

    /// Listens inside, at [`SOCKET`] and at these loopback addresses. Call it at most once.
    pub fn listen(&self, addresses: &[SocketAddr]) -> anyhow::Result<Listeners> {
        self.init.send(&Request::Listen(addresses.to_vec()))?;
        let (bound, listeners) = self.init.receive_with::<Result<(), String>>()?;
        bound.map_err(|why| anyhow!("cannot listen in the sandbox: {why}"))?;
        let mut listeners = listeners.into_iter();
        let unix = listeners.next().context("the sandbox gave no listener")?.into();
        Ok(Listeners { unix, tcp: listeners.map(Into::into).collect() })
    }

    /// Runs the command to its end, with our standard streams and our signals. Each of `files` is
    /// a name for [`file_path`] or a path that begins with `~/`, and the content.
    pub fn run(self, command: Command, files: &[(&str, &[u8])]) -> io::Result<ExitStatus> {
        let job_control = [Signal::SIGTSTP as i32, Signal::SIGCONT as i32];
        let signals = Signals::new(supervise::passed_on(&job_control))?;
        let in_home =
            |(name, text): &(&str, &[u8])| Some((name.strip_prefix("~/")?.into(), text.to_vec()));
        let own = files.iter().filter(|file| in_home(file).is_none());
        let program = Program {
            name: command.get_program().into(),
            arguments: command.get_args().map(Into::into).collect(),
            variables: self.account.variables(&command),
            folder: self.folder.clone(),
            files: own.map(|(name, text)| (file_path(name), text.to_vec())).collect(),
            home: self.account.home.clone(),
            home_files: files.iter().filter_map(in_home).collect(),
            home_links: self.home_links.clone(),
            git: self.git.clone(),
        };
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let streams = [input.as_fd(), output.as_fd(), errors.as_fd()];
        self.init.send_with(&Request::Run(program.into()), &streams)?;
        drop(command);

        let (handle, init) = (signals.handle(), &self.init);
        let ended = std::thread::scope(|threads| {
            threads.spawn(move || pass_on(signals, init));
            let ended = self.wait();
            handle.close();
            ended
        });
        let Self { init, watchdog, terminal, .. } = self;
        drop((init, watchdog));
        terminal.inspect(Terminal::take_back);
        ended
    }

    fn wait(&self) -> io::Result<ExitStatus> {
        loop {
            match self.init.receive() {
                Ok(Event::Stopped) => self.terminal.iter().for_each(Terminal::suspend),
                Ok(Event::Ended(status)) => return Ok(ExitStatus::from_raw(status)),
                Ok(Event::NotFound(why)) => {
                    return Err(io::Error::new(io::ErrorKind::NotFound, why));
                }
                Ok(Event::Failed(why)) => return Err(io::Error::other(why)),
                Err(_) => return Err(io::Error::other("the sandbox was ended before the program")),
            }
        }
    }
}

fn pass_on(mut signals: Signals, init: &Channel) -> io::Result<()> {
    while !signals.is_closed() {
        // They come by number, which would put a stop after the SIGCONT that has ended it.
        let mut caught = Vec::from_iter(signals.wait());
        caught.sort_by_key(|signal| *signal == Signal::SIGCONT as i32);
        caught.into_iter().try_for_each(|signal| init.send(&Request::Signal(signal)))?;
    }
    Ok(())
}
