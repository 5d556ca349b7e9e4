//! What the runs that share a folder tell each other.
//!
//! One run's program can move a hidden file to where a search does not find it, even during the
//! search. So a new run asks the others where their hidden files are, and starts only once it has
//! each of those under a cover of its own.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};
use serde::{Deserialize, Serialize};

use super::covers::Covers;
use super::folder::{Folder, Identity, identity, through};
use super::{Channel, Scope};

/// A run that is ending does not answer, and is gone once it has searched its folder again.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Meanwhile, no cover is repaired.
const LONGEST_ANSWER: Duration = Duration::from_millis(200);

/// A file that another run hides.
#[derive(Serialize, Deserialize)]
pub struct Hidden {
    identity: Identity,
    /// Where it was a moment ago. `None` if that path is too long to tell.
    path: Option<OsString>,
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
            let movable = covers.secrets().filter(|(place, _)| scope.is_writable(place));
            let hidden = Vec::from_iter(movable.filter_map(|(_, held)| Hidden::of(held)));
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
    fn of(held: &File) -> Option<Self> {
        let found = held.metadata().ok().filter(|it| it.is_file() && it.nlink() > 0)?;
        let path = through(held).read_link().ok().map(Into::into);
        Some(Self { identity: identity(Ok(found))?, path })
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.path.clone().map(Into::into)
    }
}

/// What the runs at these sockets hide within our shared folders.
pub fn ask(sockets: Vec<PathBuf>, scope: &Scope) -> anyhow::Result<Vec<Hidden>> {
    let ask_one = |socket: &Path| {
        let (folder, name) = Folder::of(socket)?;
        let stream = UnixStream::connect(folder.entry(name))?;
        stream.set_read_timeout(Some(LONGEST_WAIT))?;
        Channel::from(stream).receive::<Vec<Hidden>>()
    };
    let mut all = Vec::new();
    for socket in sockets {
        use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
        match ask_one(&socket) {
            // Its program has yet to start, or has ended.
            Err(it) if matches!(it.kind(), NotFound | ConnectionRefused | ConnectionReset) => {}
            answer => all.extend(answer.context("another run in this folder does not answer")?),
        }
    }
    all.retain(|hidden| hidden.path().is_none_or(|path| scope.is_searched(&path)));
    Ok(all)
}

/// Fails if one of them is under no mount of ours, unless the user has shared it by name.
pub fn check_covered(hidden: &[Hidden], scope: &Scope, covers: &Covers) -> anyhow::Result<()> {
    let named = scope.named_readable.iter().chain(&scope.named_writable).map(|it| it.metadata());
    let covered = covers.places(|cover| cover.rule.is_secret() && cover.is_mounted);
    let mut known = BTreeSet::from_iter(covered.into_iter().map(|(_, _, file)| file));
    known.extend(named.filter_map(identity));
    let Some(missed) = hidden.iter().find(|it| !known.contains(&it.identity)) else {
        return Ok(());
    };
    let path = missed.path().map(|path| format!(" ({})", path.display())).unwrap_or_default();
    bail!(
        "a file that another run hides is being moved or cannot be reached{path}; try again, or \
         end that run first"
    )
}
