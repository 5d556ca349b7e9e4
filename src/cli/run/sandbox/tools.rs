//! The programs on `PATH` that are not the system's, and what they need to run.
//!
//! Keys lie beside programs, as `~/.cargo/credentials.toml` does beside `~/.cargo/bin`. So an
//! installation is given folder by folder, and never whole.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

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
        let real = resolved(folder);
        let entries = folder.read_dir().into_iter().flatten().flatten();
        // An earlier run may have had this folder to write in, and have left a link to ~/.ssh.
        if real.file_name() != folder.file_name() && !self.host.is_system(&real) {
            return entries.for_each(|entry| self.add_program(&entry.path()));
        }
        if !self.add(folder)
            || self.host.is_system(&real)
            || !self.program_folders.insert(real.clone())
        {
            return;
        }
        self.add_installation(folder);
        self.add_installation(&real);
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
        if programs.ends_with("node_modules/.bin") && resolved(prefix).ends_with("node_modules") {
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
            self.add_part(prefix, "lib");
        } else {
            let languages = LANGUAGES.iter().filter(|parts| prefix.join(parts[0]).is_file());
            for part in INSTALLATION.iter().chain(languages.copied().flatten()) {
                self.add_part(prefix, part);
            }
        }
    }

    /// For the same reason, a part may be a link only to another part, or to the system.
    fn add_part(&mut self, prefix: &Path, part: &str) {
        let path = prefix.join(part);
        let is_inside = |real: PathBuf| {
            self.host.is_system(&real)
                || real.strip_prefix(resolved(prefix)).is_ok_and(|it| is_within(it, INSTALLATION))
        };
        if !path.is_symlink() || path.canonicalize().is_ok_and(is_inside) {
            self.add(&path);
        }
    }

    /// Follows its links one by one, since each must be there inside.
    fn add_program(&mut self, program: &Path) {
        let Some(folder) = program.parent().filter(|_| is_executable(program)) else { return };
        let real_folder = resolved(folder);
        if is_within(&real_folder, self.writable) {
            return;
        }
        let modules = real_folder.ancestors().filter(|it| it.ends_with("node_modules"));
        if let Some(modules) = modules.last() {
            self.add(modules);
        } else if real_folder.ends_with("bin") && !self.program_folders.contains(&real_folder) {
            self.add_programs(&real_folder);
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
        let is_plain = path.components().all(|part| part != Component::ParentDir);
        for inside in is_plain.then(|| path.to_owned()).into_iter().chain([real.clone()]) {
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
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}
