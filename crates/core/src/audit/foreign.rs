//! Making room when a new or restored vault is not the one that the log was written with.

use super::chain::{ChainKey, RecordLine};
use super::checkpoint::Checkpoint;
use super::{Head, Tail, files};
use crate::sys::{Dir, FileError, Key, Layout};

/// Whether a new vault's log can begin here, which it can if no file has a record.
pub fn make_room(layout: &Layout) -> Result<bool, FileError> {
    let dir = Dir::create(&layout.audit)?;
    let is_empty = Tail::from_start(&layout.audit)?.next_line()?.is_none();
    if is_empty {
        Checkpoint::remove(&layout.state);
        files::list(&dir)?.iter().try_for_each(|name| dir.remove(name))?;
    }
    Ok(is_empty)
}

/// If another key wrote the log, gives its files `suffix` on their names, so that a new log can
/// begin. Returns whether it did.
pub fn set_aside_if_foreign(
    layout: &Layout,
    audit_key: &Key,
    suffix: &str,
) -> Result<bool, FileError> {
    let (dir, key) = (Dir::create(&layout.audit)?, ChainKey::new(audit_key));
    if Checkpoint::read(&layout.state).is_some_and(|checkpoint| checkpoint.is_authentic(&key, None))
    {
        return Ok(false);
    }
    let (mut lines, mut previous) = (Tail::from_start(&layout.audit)?, Head::default());
    while let Some(line) = lines.next_line()? {
        let Some(line) = RecordLine::parse(line) else { continue };
        if line.is_keyed && line.follows(&previous, &key) {
            return Ok(false);
        }
        previous = line.head;
    }
    Checkpoint::remove(&layout.state);
    let names = files::list(&dir)?;
    names.iter().try_for_each(|name| dir.rename(name, &format!("{name}{suffix}")))?;
    Ok(!names.is_empty())
}
