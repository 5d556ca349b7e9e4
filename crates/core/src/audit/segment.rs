//! The file that the log is being written to.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use super::chain::RecordLine;
use super::{Head, files};
use crate::sys::{Dir, FileError};

pub struct Segment {
    pub name: String,
    pub file: Arc<File>,
    inode: u64,
    /// The length of its whole records.
    pub length: u64,
    /// The day of its records, in UTC.
    day: i64,
}

impl Segment {
    /// Opens or creates the file, and makes it end in a line end. Returns how much that cut off.
    pub fn open(dir: &Dir, name: String) -> Result<(Self, u64), FileError> {
        let file = dir.appender(&name)?;
        let (dropped, found) = (end_in_a_whole_line(&file)
            .and_then(|dropped| Ok((dropped, file.metadata()?))))
        .map_err(|cause| FileError::new("repair", &dir.path(&name), cause))?;
        Ok((
            Self {
                name,
                file: Arc::new(file),
                inode: found.ino(),
                length: found.len(),
                day: if found.len() == 0 { today() } else { found.mtime() / 86_400 },
            },
            dropped,
        ))
    }

    /// Whether the folder still has this very file, as we left it. Writes to one that was removed
    /// or replaced would succeed, and be lost.
    pub fn is_in_place(&self, dir: &Dir) -> bool {
        dir.inode_and_length(&self.name) == Some((self.inode, self.length))
    }

    pub fn is_finished(&self, file_size: usize) -> bool {
        self.length > 0 && (self.length >= file_size as u64 || self.day != today())
    }

    /// Writes all of the records, or none.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        (&*self.file).write_all(records).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += records.len() as u64;
        Ok(())
    }
}

pub fn last_head(dir: &Dir) -> Result<Head, FileError> {
    let newest = files::list(dir)?.iter().rev().find_map(|name| last_in(dir, name).transpose());
    newest.unwrap_or(Ok(Head::default()))
}

/// The last record of a file. Lines that are no records are for `verify` to report.
pub fn last_in(dir: &Dir, name: &str) -> Result<Option<Head>, FileError> {
    let search = |file: File| -> io::Result<Option<Head>> {
        let mut end = file.metadata()?.len();
        for _ in 0..1000 {
            let Some(line_end) = end.checked_sub(1) else { break };
            let (start, line) = line_before(&file, line_end)?;
            if let Some(line) = RecordLine::parse(&line) {
                return Ok(Some(line.head));
            }
            end = start;
        }
        Ok(None)
    };
    search(dir.reader(name)?).map_err(|cause| FileError::new("read", &dir.path(name), cause))
}

fn today() -> i64 {
    jiff::Timestamp::now().as_second() / 86_400
}

fn end_in_a_whole_line(mut file: &File) -> io::Result<u64> {
    let (start, rest) = line_before(file, file.metadata()?.len())?;
    if RecordLine::parse(&rest).is_some() {
        return file.write_all(b"\n").map(|()| 0);
    }
    if !rest.is_empty() {
        file.set_len(start)?;
    }
    Ok(rest.len() as u64)
}

/// The bytes from the last line end before `end` up to `end`, and where they start.
fn line_before(file: &File, end: u64) -> io::Result<(u64, Vec<u8>)> {
    let (start, _) = files::lines_back(file, end, 1)?;
    let mut line = vec![0; (end - start) as usize];
    file.read_exact_at(&mut line, start)?;
    Ok((start, line))
}
