//! The command line that has bubblewrap make the namespaces and the file system.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirEntry, File};
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::anyhow;
use nix::sys::signal::SigSet;
use rustix::fs::{MemfdFlags, OFlags, memfd_create};

use super::account::{Account, PROGRAM};
use super::channel::Channel;
use super::host::SCRATCH;
use super::{OURS, file_path};
use crate::sys::sandbox::{open_without_links, pass_only, set_signal_mask};
use crate::sys::{FileError, process};

pub const MISSING: &str = "the sandbox needs bubblewrap; install that package, as with `sudo apt \
                           install bubblewrap`, or give --no-sandbox to run the program without one";

/// A setting that forbids user namespaces, the value that does, and the fix.
const OBSTACLES: [(&str, &str, &str); 3] = [
    (
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces here, so give bubblewrap the profile in docs/sandbox.md",
    ),
    (
        "/proc/sys/kernel/unprivileged_userns_clone",
        "0",
        "allow user namespaces with `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "/proc/sys/user/max_user_namespaces",
        "0",
        "allow user namespaces with `sudo sysctl user.max_user_namespaces=15000`",
    ),
];

/// A real path, and how the sandbox has it.
pub enum Mount {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// A second mount of the same files would be without their covers.
    Link(PathBuf),
    Empty,
}

pub struct Bubblewrap {
    command: Command,
    passed: Vec<File>,
}

impl Bubblewrap {
    pub fn new(
        program: &Path,
        system: &[PathBuf],
        account: &Account,
        has_terminal: bool,
    ) -> anyhow::Result<Self> {
        let mut this = Self { command: Command::new(program), passed: Vec::new() };
        let command = &mut this.command;
        command.args(["--unshare-all", "--unshare-user", "--die-with-parent", "--as-pid-1"]);
        command.args(["--cap-drop", "ALL", "--uid", &account.uid.to_string()]);
        // With a terminal it stays in our session, since job control needs that.
        command.args((!has_terminal).then_some("--new-session"));
        for path in system {
            match fs::read_link(path) {
                Ok(target) => command.arg("--symlink").arg(target).arg(path),
                Err(_) => command.arg("--ro-bind-try").args([path, path]),
            };
        }
        command.args(["--proc", "/proc", "--dev", "/dev"]);
        if process::uid() == 0 {
            for path in kernel_settings()? {
                command.arg("--ro-bind").args([&path, &path]);
            }
        }
        command.args(SCRATCH.iter().chain([&OURS]).flat_map(|path| ["--tmpfs", path]));
        // An outer sandbox has put a file without a name there, which cannot be mounted over.
        if fs::metadata("/etc/passwd").is_ok_and(|found| found.nlink() > 0) {
            this.command.args(["--perms", "0644"]);
            this.pass("--ro-bind-data", memory_file(account.passwd().as_bytes())?, "/etc/passwd");
        }
        Ok(this)
    }

    /// The map's order has each folder before those within it.
    pub fn mount(&mut self, mounts: &BTreeMap<PathBuf, Mount>) -> Result<(), FileError> {
        for (inside, mount) in mounts {
            // By descriptor, so that an agent in another sandbox cannot swap in a link meanwhile.
            let open = |real: &Path| {
                open_without_links(real, OFlags::PATH)
                    .and_then(|file| match file.metadata()?.is_symlink() {
                        true => Err(io::Error::other("it has become a link")),
                        false => Ok(file),
                    })
                    .map_err(|cause| FileError::new("open", real, cause))
            };
            match mount {
                Mount::ReadOnly(real) => self.pass("--ro-bind-fd", open(real)?, inside),
                Mount::Writable(real) => self.pass("--bind-fd", open(real)?, inside),
                Mount::Link(real) => _ = self.command.arg("--symlink").arg(real).arg(inside),
                Mount::Empty => _ = self.command.arg("--tmpfs").arg(inside),
            }
        }
        Ok(())
    }

    /// Starts our init in the sandbox. The channels are its own ends, to `run` and the watchdog.
    pub fn spawn(mut self, channels: [Channel; 2]) -> io::Result<Child> {
        let (command, numbers) = (&mut self.command, channels.each_ref().map(Channel::number));
        command.args(["--remount-ro", "/", "--chdir", "/", "--"]).arg(file_path(PROGRAM));
        command.args(["sandbox", "init"]).args(numbers.map(|number| number.to_string()));
        command.env_clear().current_dir("/");
        // Bubblewrap gives the terminal on its output a name inside, which tmux and GnuPG ask for.
        let terminal = Some(io::stdin()).filter(IsTerminal::is_terminal);
        let terminal = terminal.map(|it| it.as_fd().try_clone_to_owned()).transpose()?;
        command.stdout(terminal.map_or_else(Stdio::null, Stdio::from));
        command.stdin(Stdio::null()).stderr(Stdio::piped());
        pass_only(command, self.passed.iter().map(File::as_raw_fd).chain(numbers).collect());
        // Ctrl-C would end bubblewrap, and with it a program that meant to go on.
        set_signal_mask(command, SigSet::all());
        command.spawn()
    }

    fn pass(&mut self, option: &str, file: File, inside: impl AsRef<OsStr>) {
        self.command.arg(option).arg(file.as_raw_fd().to_string()).arg(inside);
        self.passed.push(file);
    }
}

/// What is in /proc for the whole machine. Root can write there without a capability, and
/// `sys/kernel/core_pattern` names a program that the kernel runs outside any sandbox.
fn kernel_settings() -> io::Result<Vec<PathBuf>> {
    let is_shared = |entry: &DirEntry| !entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    let may_be_written = |entry: &DirEntry| {
        entry.metadata().is_ok_and(|it| it.is_dir() || it.is_file() && it.mode() & 0o200 != 0)
    };
    let entries = fs::read_dir("/proc")?.flatten().filter(is_shared).filter(may_be_written);
    Ok(entries.map(|entry| entry.path()).collect())
}

/// Why the sandbox did not start, and what to do about it.
pub fn explain(bubblewrap: &mut Child) -> anyhow::Error {
    let mut said = String::new();
    let _ = bubblewrap.stderr.take().map(|mut stderr| stderr.read_to_string(&mut said));
    let said = said.lines().next().unwrap_or("bubblewrap ended").trim_end_matches('.');
    let is_set =
        |file: &str, value: &str| fs::read_to_string(file).is_ok_and(|text| text.trim() == value);
    let fix = match OBSTACLES.into_iter().find(|(file, value, _)| is_set(file, value)) {
        _ if said.contains("Unknown option") => "update bubblewrap",
        Some((_, _, fix)) => fix,
        None => "it needs Linux 5.12 and user namespaces, which most containers forbid",
    };
    anyhow!("cannot make the sandbox ({said}); {fix}, or give --no-sandbox to run without one")
}

pub fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("enigmagent", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}
