//! What a run leaves for the next one if it does not end in order. No sandbox can reach it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};

use super::{Scope, audit};
use crate::cli::run::sandbox::host::is_within;

/// Its file is locked for as long as its watchdog lives.
pub struct Record {
    path: PathBuf,
    file: File,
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
        let path = scope.records.join(format!("{:x}", fastrand::u64(..)));
        let file = File::create_new(&path).with_context(|| unwritable(scope))?;
        file.lock()?;
        let record = Self { path, file };
        let known = known.map(|path| path.to_string_lossy().into_owned());
        record
            .write(scope, State::Unaudited(known.collect()))
            .with_context(|| unwritable(scope))?;
        Ok(record)
    }

    /// Makes it outlast a power cut. That is too slow to do before the program starts.
    pub fn sync(&self) {
        let _ = self.file.sync_all();
    }

    pub fn close(self, scope: &Scope, unread: Vec<String>) -> io::Result<()> {
        if unread.is_empty() {
            fs::remove_file(&self.path)
        } else {
            self.write(scope, State::Audited(unread))
        }
    }

    fn write(&self, scope: &Scope, state: State) -> io::Result<()> {
        let text = serde_json::to_vec(&(&scope.writable, state))?;
        self.file.write_all_at(&text, 0)?;
        self.file.set_len(text.len() as u64)
    }
}

/// Takes the records of earlier runs in these folders, and returns their notes. It fails, once, if
/// one of them was not audited and something that could run has been made since it began.
pub fn take_earlier(scope: &Scope) -> anyhow::Result<Vec<String>> {
    let (mut notes, mut is_safe) = (Vec::new(), true);
    if scope.writable.is_empty() {
        return Ok(notes);
    }
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&scope.records);
    let entries =
        made.and_then(|()| scope.records.read_dir()).with_context(|| unwritable(scope))?;
    for path in entries.flatten().map(|entry| entry.path()) {
        let Some(file) = File::open(&path).ok().filter(|it| it.try_lock().is_ok()) else {
            continue;
        };
        let read = serde_json::from_reader::<_, (Vec<PathBuf>, State)>(io::BufReader::new(&file));
        let Ok((writable, state)) = read else { continue };
        let overlaps = writable.iter().any(|top| scope.is_writable(top))
            || scope.writable.iter().any(|top| is_within(top, &writable));
        if !overlaps {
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
