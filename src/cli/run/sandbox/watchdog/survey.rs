//! The search of the shared folders. It leaves none out, since an agent can rename folders.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File, FileType};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::ensure;
use memchr::memmem;
use nix::unistd::{AccessFlags, access};
use rustix::fs::OFlags;

use super::folder::through;
use super::{Scope, config, git, names};
use crate::identity::Token;
use crate::sys::sandbox::open_without_links;

const LONGEST: Duration = Duration::from_secs(10);
/// How much of a file is searched for a token.
const SEARCHED: u64 = 16 << 10;

#[derive(Default)]
pub struct Survey {
    /// `.env` files, token files, sockets, pipes, and the folders of other daemons.
    pub secrets: BTreeSet<PathBuf>,
    pub unlisted: Vec<PathBuf>,
    pub settings: Vec<PathBuf>,
    /// Each folder that git takes for a repository, or that `git init` would complete.
    pub repositories: BTreeSet<PathBuf>,
    /// Each `.git` that is a file or a link.
    pub pointers: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
    /// Each file called `config` below a `.git`.
    configs: Vec<PathBuf>,
    /// Each folder that has something in it.
    pub folders: Vec<PathBuf>,
}

struct Place {
    path: PathBuf,
    is_top: bool,
    is_dependency: bool,
}

impl Survey {
    pub fn before(scope: &Scope) -> anyhow::Result<Self> {
        let (mut survey, started) = (Self::default(), Instant::now());
        for root in scope.writable.iter().chain(&scope.read_only) {
            survey.search(root, |_| started.elapsed() < LONGEST);
            ensure!(
                started.elapsed() < LONGEST,
                "{} could not be searched for secrets in {} seconds; give a smaller folder",
                root.display(),
                LONGEST.as_secs()
            );
            ensure!(!survey.secrets.contains(root), "{} is a daemon's folder", root.display());
        }
        for path in scope.program_folders.iter().cloned() {
            let place = Place { path, is_top: false, is_dependency: false };
            let _ = survey.list(&place, &mut Vec::new());
        }
        survey.search_system(Path::new("/etc"));
        survey.secrets.extend(bound_sockets(scope));
        Ok(survey)
    }

    pub fn search(&mut self, root: &Path, mut should_enter: impl FnMut(&Path) -> bool) {
        let mut pending = vec![Place { path: root.into(), is_top: true, is_dependency: false }];
        while let Some(place) = pending.pop() {
            if should_enter(&place.path)
                && let Err(error) = self.list(&place, &mut pending)
                && !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
            {
                self.unlisted.push(place.path);
            }
        }
    }

    /// With each `commondir`.
    pub fn all_pointers(&self) -> impl Iterator<Item = PathBuf> {
        let commondirs = self.repositories.iter().map(|repository| repository.join("commondir"));
        let commondirs = commondirs.filter(|path| path.symlink_metadata().is_ok());
        self.pointers.iter().cloned().chain(commondirs)
    }

    /// The links among git's own files.
    pub fn links_in_repositories(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().filter(|link| link.ancestors().any(|it| self.repositories.contains(it)))
    }

    /// Those of folders that no longer look like a repository, as after the program has renamed `HEAD`.
    pub fn stray_configs(&self) -> impl Iterator<Item = &PathBuf> {
        let is_stray = |file: &&PathBuf| {
            let folder = file.parent().unwrap_or(file);
            let owner = folder.parent().filter(|_| folder.ends_with(config::FOLDER));
            !self.repositories.contains(owner.unwrap_or(folder))
        };
        self.configs.iter().filter(is_stray)
    }

    fn list(&mut self, place: &Place, pending: &mut Vec<Place>) -> io::Result<()> {
        const SIGNS: [&str; 6] =
            ["head", "objects", "refs", "commondir", "vault", "enigmagent.toml"];
        let mut signs = [false; SIGNS.len()];
        // The names in a folder that cannot be entered lead nowhere, until its mode is changed.
        place.path.join(".").metadata()?;
        let mut entries = fs::read_dir(&place.path)?.peekable();
        self.folders.extend(entries.peek().map(|_| place.path.clone()));
        for entry in entries {
            let entry = entry?;
            let (Ok(kind), mut name) = (entry.file_type(), entry.file_name()) else { continue };
            name.make_ascii_lowercase();
            let name = name.to_string_lossy();
            if let Some(at) = SIGNS.iter().position(|sign| *sign == name) {
                signs[at] = true;
            }
            self.classify(place, &entry, &name, kind);
            if kind.is_dir() {
                let is_dependency = place.is_dependency || names::DEPENDENCIES.contains(&&*name);
                pending.push(Place { path: entry.path(), is_top: false, is_dependency });
            }
        }
        let [head, objects, refs, commondir, vault, manifest] = signs;
        if head && (commondir || objects && refs) {
            self.repositories.insert(place.path.clone());
        }
        if vault && manifest && place.path.join("vault/vault.json").exists() {
            self.secrets.insert(place.path.clone());
        }
        Ok(())
    }

    fn classify(&mut self, place: &Place, entry: &DirEntry, name: &str, kind: FileType) {
        match name {
            ".git" if kind.is_dir() => _ = self.repositories.insert(entry.path()),
            ".git" => self.pointers.push(entry.path()),
            "config" if kind.is_file() && git::has_repository_name(&place.path) => {
                self.configs.push(entry.path())
            }
            _ if !place.is_dependency && names::is_setting(name) => {
                self.settings.push(entry.path())
            }
            _ => {}
        }
        if kind.is_symlink() {
            self.links.push(entry.path());
        }
        let is_secret = if kind.is_socket() || kind.is_fifo() {
            !open_without_links(&entry.path(), OFlags::PATH).is_ok_and(|it| is_dead_socket(&it))
        } else if kind.is_dir() || place.is_dependency {
            false
        } else {
            names::is_dotenv(name)
                || (place.is_top || names::may_hold_token(name)) && holds_token(&entry.path())
        };
        if is_secret {
            self.secrets.insert(entry.path());
        }
    }

    /// Finds what we can read and others cannot. For root, that is the host's keys and passwords.
    fn search_system(&mut self, folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                continue;
            }
            let (Ok(found), path) = (entry.metadata(), entry.path()) else { continue };
            let is_plain = found.is_dir() || found.is_file();
            if !is_plain || found.mode() & 0o004 == 0 && access(&path, AccessFlags::R_OK).is_ok() {
                self.secrets.insert(path);
            } else if found.is_dir() {
                self.search_system(&path);
            }
        }
    }
}

/// The sockets in view that processes outside have bound, as far as the kernel lists their paths.
pub fn bound_sockets(scope: &Scope) -> BTreeSet<PathBuf> {
    let listing = fs::read("/proc/net/unix").unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let paths = listing.lines().filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..])));
    let real = BTreeSet::from_iter(paths).into_iter().flat_map(Path::canonicalize);
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    real.filter(|path| scope.is_visible(path) && is_socket(path)).collect()
}

/// A socket whose server has ended never works again, and a new server must be able to remove it.
/// A server that lives does not notice this test, which makes no connection and sends nothing.
pub fn is_dead_socket(held: &File) -> bool {
    let test = || UnixDatagram::unbound()?.connect(through(held));
    held.metadata().is_ok_and(|found| found.file_type().is_socket())
        && test().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

fn holds_token(path: &Path) -> bool {
    let mut start = Vec::with_capacity(SEARCHED as usize);
    let file = open_without_links(path, OFlags::RDONLY | OFlags::NONBLOCK);
    let _ = file.and_then(|file| file.take(SEARCHED).read_to_end(&mut start));
    [Token::AGENT_PREFIX, Token::RESOLVER_PREFIX].iter().any(|prefix| {
        memmem::find_iter(&start, prefix).any(|at| {
            let key = start[at + prefix.len()..].get(..64);
            key.is_some_and(|key| key.iter().all(u8::is_ascii_hexdigit))
        })
    })
}
