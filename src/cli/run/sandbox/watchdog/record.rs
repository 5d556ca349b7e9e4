//! What a run leaves for other runs: where to ask it, and a record in case it does not end in order.
//! No sandbox can reach it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::neighbours::Socket;
use super::{Scope, audit};
use crate::cli::run::sandbox::host::is_within;

/// Beside each record.
const SOCKET: &str = "socket";
/// The run that is starting has this file locked.
const TURN: &str = "turn";
const LONGEST_TURN: Duration = Duration::from_secs(60);

/// Its file is locked for as long as its watchdog lives.
pub struct Record {
    path: PathBuf,
    file: File,
    pub socket: Socket,
}

#[derive(Serialize, Deserialize)]
enum State {
    /// With the paths that were there at the start.
    Unaudited(BTreeSet<String>),
    /// With the notes that nobody has read.
    Audited(Vec<String>),
}

impl Record {
    pub fn create<'a>(
        scope: &Scope,
        known: impl Iterator<Item = &'a PathBuf>,
    ) -> anyhow::Result<Self> {
        let name = format!("{:x}", fastrand::u64(..));
        let path = scope.records.join(&name);
        let file = File::create_new(&path).with_context(|| unwritable(scope))?;
        file.lock()?;
        let known = known.map(|path| path.to_string_lossy().into_owned());
        write(&file, scope, State::Unaudited(known.collect()))
            .with_context(|| unwritable(scope))?;
        let socket = scope.records.canonicalize()?.join(name).with_extension(SOCKET);
        Ok(Self { path, file, socket: Socket::bind(socket).with_context(|| unwritable(scope))? })
    }

    /// Makes it outlast a power cut. That is too slow to do before the program starts.
    pub fn sync(&self) {
        let _ = self.file.sync_all();
    }

    pub fn close(self, scope: &Scope, unread: Vec<String>) -> io::Result<()> {
        if unread.is_empty() {
            fs::remove_file(&self.path)
        } else {
            write(&self.file, scope, State::Audited(unread))
        }
    }
}

fn write(file: &File, scope: &Scope, state: State) -> io::Result<()> {
    let text = serde_json::to_vec(&(&scope.writable, state))?;
    file.write_all_at(&text, 0)?;
    file.set_len(text.len() as u64)
}

/// No other run starts until this file is closed. One that shares no folder needs no turn.
pub fn take_turn(scope: &Scope) -> anyhow::Result<Option<File>> {
    if scope.writable.is_empty() && scope.read_only.is_empty() {
        return Ok(None);
    }
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&scope.records);
    let file = made.and_then(|()| File::create(scope.records.join(TURN)));
    let (file, began) = (file.with_context(|| unwritable(scope))?, Instant::now());
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            locked => return Ok(locked.map(|()| Some(file))?),
        }
        ensure!(began.elapsed() < LONGEST_TURN, "another run is slow to start; try again");
    }
}

/// Those of the runs that can write in one of our shared folders.
pub fn sockets_of_neighbours(scope: &Scope) -> Vec<PathBuf> {
    let is_neighbour = |socket: &PathBuf| {
        let text = fs::read(socket.with_extension("")).unwrap_or_default();
        serde_json::from_slice(&text).is_ok_and(|(writable, _): (Vec<PathBuf>, IgnoredAny)| {
            overlap(&writable, &scope.writable) || overlap(&writable, &scope.read_only)
        })
    };
    let entries = scope.records.canonicalize().and_then(fs::read_dir).into_iter().flatten();
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter(|it| it.extension().is_some_and(|it| it == SOCKET)).filter(is_neighbour).collect()
}

fn overlap(some: &[PathBuf], others: &[PathBuf]) -> bool {
    some.iter().any(|top| is_within(top, others)) || others.iter().any(|top| is_within(top, some))
}

/// Takes the records of earlier runs in these folders, and returns their notes. It fails, once, if
/// one of them was not audited and something that could run has been made since it began.
pub fn take_earlier(scope: &Scope) -> anyhow::Result<Vec<String>> {
    let (mut notes, mut is_safe) = (Vec::new(), true);
    if scope.writable.is_empty() {
        return Ok(notes);
    }
    let entries = scope.records.read_dir().with_context(|| unwritable(scope))?;
    for path in entries.flatten().map(|entry| entry.path()) {
        let Some(file) = File::open(&path).ok().filter(|it| it.try_lock().is_ok()) else {
            continue;
        };
        let read = serde_json::from_reader::<_, (Vec<PathBuf>, State)>(io::BufReader::new(&file));
        let Ok((writable, state)) = read else { continue };
        if !overlap(&writable, &scope.writable) {
            continue;
        }
        match state {
            State::Audited(unread) => {
                notes.extend(unread.iter().map(|it| format!("after an earlier run: {it}")))
            }
            State::Unaudited(known) => {
                let is_new = |path: &Path| !known.contains(&*path.to_string_lossy());
                let found = audit::make_up(scope, &writable, &is_new);
                is_safe &= found.is_empty();
                notes.extend(found);
            }
        }
        let _ = fs::remove_file(path.with_extension(SOCKET));
        let _ = fs::remove_file(path);
    }
    ensure!(
        is_safe,
        "an earlier run was cut off, and may have left files that run commands; before you use \
         git here or run this again, {}",
        notes.join("; ")
    );
    Ok(notes)
}

fn unwritable(scope: &Scope) -> String {
    format!("cannot write in {}; set XDG_STATE_HOME to a folder of yours", scope.records.display())
}
