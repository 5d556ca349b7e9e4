//! Who the program is inside: its user, its home and its variables.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{getegid, geteuid};

use super::file_path;
use super::host::Host;

/// Root's number inside. The kernel lets user 0 make no inner sandbox without a capability.
const ROOT_INSIDE: u32 = 1000;
pub const GIT_CONFIG: &str = "gitconfig";
pub const PROGRAM: &str = "bin/enigmagent";

/// They describe the terminal and the language, or choose among the installed tools.
const ALLOWED: &[&str] = &[
    "CI",
    "COLORTERM",
    "COLUMNS",
    "CONDA_PREFIX",
    "EDITOR",
    "FORCE_COLOR",
    "GOROOT",
    "JAVA_HOME",
    "LANG",
    "LANGUAGE",
    "LINES",
    "NO_COLOR",
    "PAGER",
    "PYENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "SHELL",
    "TERM",
    "TERM_PROGRAM",
    "TZ",
    "VIRTUAL_ENV",
    "VISUAL",
];

pub struct Account {
    pub uid: u32,
    pub home: PathBuf,
    name: String,
    kept: Vec<String>,
    tools: Vec<(&'static str, PathBuf)>,
}

impl Account {
    /// The home has a path of its own. So nothing is mounted in it, where the agent makes links.
    pub fn new<'a>(
        host: &Host,
        mounted: impl Iterator<Item = &'a PathBuf> + Clone,
        kept: Vec<String>,
        tools: Vec<(&'static str, PathBuf)>,
    ) -> Self {
        let mut home = PathBuf::from("/home/sandbox");
        while mounted.clone().any(|path| path.starts_with(&home)) {
            home.as_mut_os_string().push("_");
        }
        let uid = if geteuid().is_root() { ROOT_INSIDE } else { geteuid().as_raw() };
        let user = host.user.as_ref().filter(|user| !user.uid.is_root());
        let name = user.map_or("sandbox", |user| &user.name).to_owned();
        Self { uid, home, name, kept, tools }
    }

    /// Some programs ask this file for the home, and no directory service is in reach.
    pub fn passwd(&self) -> String {
        let Self { uid, home, name, .. } = self;
        format!(
            "root:x:0:0::/root:/bin/sh\n{name}:x:{uid}:{}::{}:/bin/sh\n\
             nobody:x:65534:65534::/nonexistent:/bin/false\n",
            getegid(),
            home.display()
        )
    }

    pub fn inherits(&self, name: &OsStr) -> bool {
        let name = name.to_str().unwrap_or_default();
        ALLOWED.contains(&name) || name.starts_with("LC_") || self.kept.iter().any(|it| it == name)
    }

    /// The inherited variables that are allowed, then ours, and then the command's changes.
    pub fn variables(&self, command: &Command) -> Vec<(OsString, OsString)> {
        let mut all: BTreeMap<_, _> = env::vars_os().filter(|it| self.inherits(&it.0)).collect();
        for (name, _) in command.get_envs() {
            all.remove(name);
        }
        let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        path.push(":");
        path.push(file_path(PROGRAM).parent().unwrap_or(Path::new("/")));
        let ours = [
            ("PATH", path),
            ("HOME", self.home.clone().into()),
            ("USER", self.name.clone().into()),
            ("LOGNAME", self.name.clone().into()),
            ("GIT_CONFIG_SYSTEM", file_path(GIT_CONFIG).into()),
        ];
        let tools = self.tools.iter().map(|(name, folder)| (*name, folder.into()));
        all.extend(ours.into_iter().chain(tools).map(|(name, value)| (name.into(), value)));
        all.extend(command.get_envs().filter_map(|(name, it)| Some((name.into(), it?.into()))));
        all.into_iter().collect()
    }
}
