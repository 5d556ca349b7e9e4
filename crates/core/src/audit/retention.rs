//! Which of the log's files have been kept long enough.

use jiff::Timestamp;

use super::{Head, files, segment};
use crate::clock::Clock;
use crate::manifest::Retention;
use crate::sys::{Dir, FileError};

/// The oldest file and its last record, if that file is due to go. The newest file never is.
pub fn oldest_due(
    dir: &Dir,
    retention: &Retention,
    clock: &Clock,
) -> Result<Option<(String, Head)>, FileError> {
    if retention.keep.is_none() && retention.max_size.is_none() {
        return Ok(None);
    }
    let names = files::list(dir)?;
    let [oldest, _, ..] = &names[..] else { return Ok(None) };
    let written = dir.reader(oldest)?.metadata().and_then(|file| file.modified());
    let written = written.ok().and_then(|written| Timestamp::try_from(written).ok());
    let is_too_old = retention.keep.zip(written).is_some_and(|(keep, written)| {
        written.checked_add(keep).is_ok_and(|due| clock.has_surely_passed(due, Some(written)))
    });
    let total = || {
        names
            .iter()
            .filter_map(|name| dir.inode_and_length(name))
            .map(|(_, length)| length)
            .sum::<u64>()
    };
    if !is_too_old && retention.max_size.is_none_or(|most| total() <= most as u64) {
        return Ok(None);
    }
    Ok(Some((oldest.clone(), segment::last_in(dir, oldest)?.unwrap_or_default())))
}
