//! The log's files. Each is named after the number of its first record.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::sys::{Dir, FileError};

pub fn name(first_seq: u64) -> String {
    format!("{first_seq:015}.jsonl")
}

/// The names of the log's files, oldest first.
pub fn list(dir: &Dir) -> Result<Vec<String>, FileError> {
    let is_ours = |name: &String| {
        name.strip_suffix(".jsonl")
            .is_some_and(|stem| stem.len() == 15 && stem.parse::<u64>().is_ok())
    };
    Ok(dir.list()?.into_iter().filter(is_ours).collect())
}

/// Looks back from `end` for `count` line ends. Returns the offset just past the last one found
/// and how many there were; with fewer than `count`, the offset is 0.
pub fn lines_back(file: &File, mut end: u64, count: usize) -> io::Result<(u64, usize)> {
    let mut block = vec![0; 64 << 10];
    let mut found = 0;
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        for at in memchr::memrchr_iter(b'\n', block) {
            found += 1;
            if found == count {
                return Ok((start + at as u64 + 1, found));
            }
        }
        end = start;
    }
    Ok((0, found))
}
