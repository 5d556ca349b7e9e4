//! The places on this machine that a sandbox must not be given.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use nix::unistd::{User, geteuid};

use super::Launcher;
use crate::cli::context::own_layout;
use crate::sys::Layout;

/// Readable in every sandbox, where they exist.
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
];
/// Empty and writable in every sandbox.
pub const SCRATCH: [&str; 2] = ["/tmp", "/var/tmp"];
const KERNEL: [&str; 3] = ["/proc", "/sys", "/dev"];

pub struct Host {
    pub user: Option<User>,
    pub home: PathBuf,
    /// The home that the system has for the user, which `HOME` may not name.
    account_home: Option<PathBuf>,
    /// What every sandbox can read.
    pub system: Vec<PathBuf>,
    /// Each agent's [`Profile`](super::profile::Profile) is in here.
    pub profiles: PathBuf,
    /// The socket of the daemon that knows the agent.
    pub socket: Option<PathBuf>,
    /// The folders of every daemon that we know of, and `profiles`.
    private_folders: Vec<PathBuf>,
    /// Those that were named for a token or a key, and the daemon's sockets.
    private_files: Vec<PathBuf>,
}

impl Host {
    pub fn find(launcher: &Launcher) -> anyhow::Result<Self> {
        let user = User::from_uid(geteuid()).ok().flatten();
        let home = path_variable("HOME").or_else(|| Some(user.as_ref()?.dir.clone()));
        let home = resolved(&home.context("cannot find your home folder; set HOME")?);
        let state = path_variable("XDG_STATE_HOME").unwrap_or_else(|| home.join(".local/state"));
        let profiles = resolved(&state.join("enigmagent-sandboxes"));

        let socket = launcher.agent.map(|agent| anyhow::Ok(resolved(agent.connect()?.1)));
        let socket = socket.transpose()?;
        let beside = socket.as_deref().and_then(Path::parent).map(Layout::home);
        let beside = beside.filter(|layout| layout.vault().exists());
        let usual = Layout::home(&home.join(".local/share/enigmagent"));
        let layouts = [launcher.context.layout.clone(), Layout::system(), usual];
        let layouts = layouts.into_iter().chain(own_layout()).chain(beside);
        let folders = layouts.flat_map(|it| [it.config, it.state, it.audit, it.run]);
        let folders = folders.chain([profiles.clone(), home.join(".config/enigmagent")]);

        let files = launcher.context.keys.files().cloned().chain(socket.clone());
        let files = files.chain(launcher.token_file.map(Path::to_owned));
        let files = files.chain(env::var_os("ENIGMAGENT_API_TOKEN_FILE").map(PathBuf::from));
        Ok(Self {
            system: SYSTEM.iter().flat_map(|path| around(Path::new(path), &home)).collect(),
            private_folders: folders.map(|path| resolved(&path)).collect(),
            private_files: files.map(|path| resolved(&path)).collect(),
            account_home: user.as_ref().map(|user| resolved(&user.dir)),
            user,
            home,
            profiles,
            socket,
        })
    }

    pub fn private(&self) -> impl Iterator<Item = &PathBuf> {
        self.private_folders.iter().chain(&self.private_files)
    }

    pub fn is_system(&self, path: &Path) -> bool {
        is_within(path, &self.system)
    }

    /// Whether the folder holds the home, or a place that the sandbox has its own version of.
    pub fn is_too_wide(&self, folder: &Path) -> bool {
        self.holds_home(folder) || holds_system(folder)
    }

    pub fn check_writable(&self, path: &Path) -> anyhow::Result<()> {
        ensure!(!self.holds_home(path), "it is or holds your home");
        if let Some(held) = self.private_folders.iter().find(|it| it.starts_with(path)) {
            bail!("enigmagent keeps its own files in {}", held.display());
        }
        self.check_readable(path)
    }

    pub fn check_readable(&self, path: &Path) -> anyhow::Result<()> {
        ensure!(!holds_system(path), "the sandbox has its own version of it, or of a part of it");
        if let Some(holder) = self.private_folders.iter().find(|it| path.starts_with(it)) {
            bail!("enigmagent keeps its own files in {}", holder.display());
        }
        ensure!(!self.private_files.iter().any(|it| it == path), "it leads to a wider token");
        Ok(())
    }

    fn holds_home(&self, folder: &Path) -> bool {
        self.account_home.iter().chain([&self.home]).any(|home| home.starts_with(folder))
    }
}

/// All of `folder` but the home, which for a service's user is often in /opt.
fn around(folder: &Path, home: &Path) -> Vec<PathBuf> {
    match home.strip_prefix(folder).map(|rest| rest.iter().count()) {
        // Users that have no home get one such as /bin or /usr/sbin.
        Ok(0) if folder.ends_with("bin") || folder.ends_with("sbin") => vec![folder.to_owned()],
        Ok(0) => Vec::new(),
        Ok(_) => {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            entries.flat_map(|entry| around(&entry.path(), home)).collect()
        }
        Err(_) => vec![folder.to_owned()],
    }
}

fn holds_system(folder: &Path) -> bool {
    let own = SYSTEM.iter().chain(&SCRATCH).chain([&super::OURS]);
    own.map(Path::new).any(|place| place.starts_with(folder))
        || KERNEL.iter().chain([&super::OURS]).any(|place| folder.starts_with(place))
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The path without links, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => env::current_dir().unwrap_or_default().join(path),
    })
}

pub fn is_within(path: &Path, folders: &[impl AsRef<Path>]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// The first link on the way to `path` that is in one of `folders`, also behind other links.
pub fn link_within(path: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
    // The kernel has then found an end to the links, so this recursion has one.
    path.metadata().ok()?;
    path.ancestors().find_map(|step| {
        let (target, folder) = (step.read_link().ok()?, resolved(step.parent()?));
        if is_within(&folder, folders) {
            return Some(folder.join(step.file_name()?));
        }
        link_within(&folder.join(target), folders)
    })
}
