//! What the runs that share a folder tell each other.
//!
//! One run's program can move a hidden file to where a search does not find it, even during the
//! search. So a new run asks the others where their hidden files are, and starts only once it has
//! each of those under a cover of its own. Runs start in turns, so none begins during that search.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};
use serde::{Deserialize, Serialize};

use super::cover::Cover;
use super::covers::Covers;
use super::folder::{Folder, Identity, identity, through};
use super::survey::{Survey, is_dead_socket};
use super::{Channel, Scope};

/// A run that is ending does not answer, and is gone once it has searched its folder again.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Meanwhile, no cover is repaired.
const LONGEST_ANSWER: Duration = Duration::from_millis(200);

/// A file, socket or folder that a run hides, or shows without its credentials.
#[derive(Serialize, Deserialize)]
pub struct Hidden {
    identity: Identity,
    /// Where it was a moment ago. `None` if that path is too long to tell.
    path: Option<OsString>,
    /// Where a search last found it. `None` for git's settings, which a search finds anywhere.
    home: Option<OsString>,
}

/// Where a run is asked. No sandbox can reach it.
pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
}

impl Socket {
    pub fn bind(path: PathBuf) -> io::Result<Self> {
        // A socket's path must be short.
        let (folder, name) = Folder::of(&path)?;
        let listener = UnixListener::bind(folder.entry(name))?;
        listener.set_nonblocking(true)?;
        Ok(Self { path, listener })
    }

    /// Answers each run that waits.
    pub fn answer(&self, scope: &Scope, covers: &Covers) {
        while let Ok((asker, _)) = self.listener.accept() {
            let mut hidden = Hidden::all(covers);
            hidden.retain(|it| it.path().is_none_or(|path| scope.is_writable(&path)));
            let _ = asker.set_write_timeout(Some(LONGEST_ANSWER));
            let _ = Channel::from(asker).send(&hidden);
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Hidden {
    fn all(covers: &Covers) -> Vec<Self> {
        let secrets = covers.secrets().filter_map(|(home, held)| Self::of(held, Some(home)));
        let settings =
            covers.iter().filter_map(|it| Self::of(&it.settings_with_credentials()?, None));
        secrets.chain(settings).collect()
    }

    fn of(held: &File, home: Option<&Path>) -> Option<Self> {
        let is_left = |it: &Metadata| it.nlink() > 0 && !it.is_symlink() && !is_dead_socket(held);
        let found = held.metadata().ok().filter(is_left)?;
        let path = through(held).read_link().ok().map(Into::into);
        Some(Self { identity: identity(Ok(found))?, path, home: home.map(Into::into) })
    }

    fn path(&self) -> Option<PathBuf> {
        self.path.clone().map(Into::into)
    }
}

/// Has the secrets among them hidden, as if the search had found them.
pub fn adopt(hidden: &[Hidden], survey: &mut Survey, covers: &mut Covers) {
    for it in hidden {
        if let Some(home) = &it.home {
            survey.secrets.extend(it.path());
            covers.homes.insert(it.identity, home.into());
        }
    }
}

/// What the runs at these sockets hide within our shared folders.
pub fn ask(sockets: &[PathBuf], scope: &Scope) -> anyhow::Result<Vec<Hidden>> {
    let ask_one = |socket: &Path| {
        let (folder, name) = Folder::of(socket)?;
        let stream = UnixStream::connect(folder.entry(name))?;
        stream.set_read_timeout(Some(LONGEST_WAIT))?;
        Channel::from(stream).receive::<Vec<Hidden>>()
    };
    let mut all = Vec::new();
    for socket in sockets {
        use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
        match ask_one(socket) {
            // It has ended.
            Err(it) if matches!(it.kind(), NotFound | ConnectionRefused | ConnectionReset) => {}
            answer => all.extend(answer.context("another run in this folder does not answer")?),
        }
    }
    all.retain(|hidden| hidden.path().is_none_or(|path| scope.is_searched(&path)));
    Ok(all)
}

/// Fails if one of them, or of our own finds, is under no mount of ours. The user can share one by name.
pub fn check_covered(hidden: &[Hidden], scope: &Scope, covers: &Covers) -> anyhow::Result<()> {
    let concealed = |cover: &Cover| match cover.rule.is_hidden {
        true => Some(cover.held.as_ref()?.metadata()),
        false => Some(cover.settings_with_credentials()?.metadata()),
    };
    let covered = covers.iter().filter(|cover| cover.is_mounted).filter_map(concealed);
    let named = scope.named_readable.iter().chain(&scope.named_writable).map(|it| it.metadata());
    let known = BTreeSet::from_iter(covered.chain(named).filter_map(identity));
    let own = Hidden::all(covers);
    let Some(missed) = hidden.iter().chain(&own).find(|it| !known.contains(&it.identity)) else {
        return Ok(());
    };
    let path = missed.path().map(|path| format!(" ({})", path.display())).unwrap_or_default();
    bail!(
        "a file that another run hides is being moved or cannot be reached{path}; try again, or \
         end that run first"
    )
}
