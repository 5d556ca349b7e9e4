//! What one sandbox is made of. It is all decided here, before any process starts.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::account::{Account, PROGRAM};
use super::bubblewrap::{self, Mount};
use super::git::Git;
use super::host::Host;
use super::profile::Profile;
use super::shared::Shared;
use super::tools::{Tools, find_trusted};
use super::watchdog::Scope;
use super::{Launcher, Options, file_path};

pub struct Plan {
    pub bubblewrap: PathBuf,
    pub system: Vec<PathBuf>,
    /// By the path inside.
    pub mounts: BTreeMap<PathBuf, Mount>,
    pub account: Account,
    pub scope: Scope,
    /// For each `--read` or `--write` in the user's home: its place in there, and its whole path.
    pub home_links: Vec<(PathBuf, PathBuf)>,
}

impl Plan {
    pub fn new(options: &Options, launcher: &Launcher, program: &Path) -> anyhow::Result<Self> {
        let host = Host::find(launcher)?;
        let profile = profile(launcher, &host)?;
        let saved = profile.as_ref().map(Profile::saved).transpose()?.unwrap_or_default();
        let shared = Shared::new(options, saved, &host)?;
        let (writable, read_only) = (shared.writable(), shared.read_only());
        let untrusted = [&writable[..], std::slice::from_ref(&host.profiles)].concat();
        let bubblewrap = find_trusted("bwrap", &host, &untrusted).context(bubblewrap::MISSING)?;
        if options.save {
            profile.as_ref().context("--save needs an agent's token")?.save(&shared.access)?;
        }

        // Settings for an MCP client name this program by its whole path.
        let ourselves = env::current_exe().context("cannot find this program's own file")?;
        let mut programs = vec![&*ourselves];
        programs.extend(program.is_absolute().then_some(program));
        let tools = Tools::find(&host, &untrusted, &programs);
        let mut readable = tools.readable;
        let unsearched = host.system.iter().chain(readable.values()).cloned().collect();
        readable.extend(read_only.iter().map(|path| (path.clone(), path.clone())));
        let mut mounts = BTreeMap::new();
        for (inside, real) in readable {
            if !inside.ancestors().any(|outer| mounts.contains_key(outer)) {
                let mount = if inside == real { Mount::ReadOnly(real) } else { Mount::Link(real) };
                mounts.insert(inside, mount);
            }
        }
        mounts.extend(writable.iter().map(|path| (path.clone(), Mount::Writable(path.clone()))));

        let kept = shared.access.keep_env.clone();
        let account = Account::new(&host, mounts.keys(), kept, tools.variables);
        let lasting = profile.filter(|_| options.has_lasting_home());
        let home = lasting.map(|profile| profile.make_home()).transpose()?;
        mounts.insert(account.home.clone(), home.map_or(Mount::Empty, Mount::Writable));
        mounts.insert(file_path(PROGRAM), Mount::ReadOnly(ourselves));

        let in_home =
            |path: &PathBuf| Some((path.strip_prefix(&host.home).ok()?.into(), path.clone()));
        let home_links = shared.named().filter_map(in_home).collect();
        let git = find_trusted("git", &host, &untrusted).map(Git);
        let scope = Scope {
            private: host.private().cloned().collect(),
            records: host.profiles.join("runs"),
            unsearched,
            git,
            program_folders: tools.program_folders.into_iter().collect(),
            named_readable: shared.access.read,
            named_writable: shared.access.write,
            folder: shared.folder,
            writable,
            read_only,
        };
        Ok(Self { bubblewrap, system: host.system, mounts, account, scope, home_links })
    }
}

pub fn profile(launcher: &Launcher, host: &Host) -> anyhow::Result<Option<Profile>> {
    let known = launcher.agent.zip(host.socket.as_deref());
    known.map(|(agent, socket)| Profile::of(agent, socket, &host.profiles)).transpose()
}
