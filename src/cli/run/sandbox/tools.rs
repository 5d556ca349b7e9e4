//! The programs on `PATH` that are not the system's, and what they need to run.
//!
//! Keys lie beside programs, as `~/.cargo/credentials.toml` does beside `~/.cargo/bin`. So an
//! installation is given folder by folder, and never whole.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::host::{Host, is_within, link_within, path_variable, resolved};

/// The folders that programs use beside their `bin`.
const INSTALLATION: &[&str] = &[
    "bin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    // conda
    "conda-meta",
    "ssl",
    // Homebrew
    "Cellar",
    "opt",
];
/// For an installation that has the first of these, the others are needed too.
const LANGUAGES: &[&[&str]] =
    &[&["go.env", "VERSION", "src", "pkg"], &["release", "conf", "jmods"]];

/// Version managers: the variable that names the folder, and its usual place in the home.
const MANAGERS: &[(&str, &str)] = &[
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("NVM_DIR", ".nvm"),
    ("VOLTA_HOME", ".volta"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
];
/// A virtual environment in the working folder links to these, and no link there is followed.
const UV_PYTHONS: &str = ".local/share/uv/python";

pub struct Tools<'a> {
    host: &'a Host,
    writable: &'a [PathBuf],
    pub program_folders: BTreeSet<PathBuf>,
    /// Each path that is to be there inside, and the same without links.
    pub readable: BTreeMap<PathBuf, PathBuf>,
    /// For tools that would look for their installation in the home, which is another inside.
    pub variables: Vec<(&'static str, PathBuf)>,
}

impl<'a> Tools<'a> {
    pub fn find(host: &'a Host, writable: &'a [PathBuf], programs: &[&Path]) -> Self {
        let (program_folders, readable, variables) = Default::default();
        let mut tools = Self { host, writable, program_folders, readable, variables };
        for (variable, usual) in MANAGERS {
            let folder = path_variable(variable).unwrap_or_else(|| host.home.join(usual));
            if tools.add(&folder) {
                tools.variables.push((variable, folder));
            }
        }
        tools.add(&host.home.join(UV_PYTHONS));
        search_path().for_each(|folder| tools.add_programs(&folder));
        programs.iter().for_each(|program| tools.add_program(program));
        tools
    }

    fn add_programs(&mut self, folder: &Path) {
        if !self.add(folder)
            || self.host.is_system(&resolved(folder))
            || !self.program_folders.insert(resolved(folder))
        {
            return;
        }
        self.add_installation(folder);
        self.add_installation(&resolved(folder));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        for link in links.map(|entry| entry.path()) {
            // Most lead to a neighbour.
            if link.read_link().is_ok_and(|target| target.components().count() > 1) {
                self.add_program(&link);
            }
        }
    }

    fn add_installation(&mut self, programs: &Path) {
        let Some(prefix) = programs.parent() else { return };
        if programs.ends_with("node_modules/.bin") {
            self.add(prefix);
        }
        if !programs.ends_with("bin") || self.host.is_too_wide(prefix) {
            return;
        }
        if prefix.ends_with(".local") || self.holds_private(prefix) {
            // Its `share` is where every application keeps its data, keyrings included.
            let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
            let is_python = |name: &OsStr| name.as_encoded_bytes().starts_with(b"python");
            if entries.map(|entry| entry.file_name()).any(|name| is_python(&name)) {
                self.variables.push(("PYTHONUSERBASE", prefix.to_owned()));
            }
            self.add(&prefix.join("lib"));
        } else {
            let languages = LANGUAGES.iter().filter(|parts| prefix.join(parts[0]).is_file());
            for part in INSTALLATION.iter().chain(languages.copied().flatten()) {
                self.add(&prefix.join(part));
            }
        }
    }

    /// Follows its links one by one, since each must be there inside.
    fn add_program(&mut self, program: &Path) {
        let Some(folder) = program.parent().filter(|_| is_executable(program)) else { return };
        let real_folder = resolved(folder);
        if is_within(&real_folder, self.writable) {
            return;
        }
        if let Some(modules) = folder.ancestors().filter(|it| it.ends_with("node_modules")).last() {
            self.add(modules);
        } else if folder.ends_with("bin") && !self.program_folders.contains(&real_folder) {
            self.add_programs(folder);
        }
        if let Ok(target) = program.read_link() {
            self.add_program(&without_dots(&real_folder.join(target)));
        }
        if !folder.ancestors().any(|above| self.readable.contains_key(above)) {
            self.add(program);
        }
    }

    /// Returns whether it is readable inside.
    fn add(&mut self, path: &Path) -> bool {
        if self.readable.contains_key(path) {
            return true;
        }
        let Ok(real) = path.canonicalize() else { return false };
        if is_within(&real, self.writable)
            || link_within(path, self.writable).is_some()
            || self.host.is_too_wide(&real)
            || self.holds_private(&real)
            || self.host.check_readable(&real).is_err()
        {
            return false;
        }
        for inside in [without_dots(path), real.clone()] {
            if !self.host.is_system(&inside) && !is_within(&inside, self.writable) {
                self.readable.insert(inside, real.clone());
            }
        }
        true
    }

    fn holds_private(&self, folder: &Path) -> bool {
        self.host.private().any(|private| private.starts_with(folder))
    }
}

/// Finds a program that is to run outside the sandbox, so not one that an agent could have written.
/// The system's comes first, since an earlier run may have had another working folder.
pub fn find_trusted(name: &str, host: &Host, writable: &[PathBuf]) -> Option<PathBuf> {
    let (system, others): (Vec<_>, Vec<_>) =
        search_path().partition(|folder| host.is_system(&resolved(folder)));
    let folders = system.into_iter().chain([PathBuf::from("/usr/bin")]).chain(others);
    folders.map(|folder| folder.join(name)).find(|program| {
        is_executable(program)
            && !is_within(&resolved(program), writable)
            && link_within(program, writable).is_none()
    })
}

fn search_path() -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.into_iter().filter(|folder| folder.is_absolute())
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            std::path::Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}
