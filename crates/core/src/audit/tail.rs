//! Reading the log's lines in order, across its files, while it grows.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Head, files};
use crate::sys::{Dir, FileError};

/// Far above any record that the daemon writes with its default limits.
const LONGEST_LINE: u64 = 1 << 30;

pub struct Tail {
    dir: Dir,
    name: String,
    reader: Option<BufReader<File>>,
    line: Vec<u8>,
    line_number: u64,
    /// `line` is whole, and has yet to be handed out.
    is_unread: bool,
}

impl Tail {
    pub fn from_start(folder: &Path) -> Result<Self, FileError> {
        let dir = Dir::open(folder)?;
        Ok(Self {
            dir,
            name: String::new(),
            reader: None,
            line: Vec::new(),
            line_number: 0,
            is_unread: false,
        })
    }

    /// Starts at the first record whose number is at least `seq`.
    pub fn from_record(folder: &Path, seq: u64) -> Result<Self, FileError> {
        let mut tail = Self::from_start(folder)?;
        let earlier: Vec<String> =
            files::list(&tail.dir)?.into_iter().filter(|name| *name <= files::name(seq)).collect();
        // Reading goes on with the first file whose name comes after this one.
        tail.name = earlier.iter().nth_back(1).cloned().unwrap_or_default();
        while let Some(line) = tail.next_line()? {
            if Head::of_line(line).is_some_and(|head| head.seq >= seq) {
                tail.is_unread = true;
                break;
            }
        }
        Ok(tail)
    }

    /// Starts `count` records before the end.
    pub fn from_end(folder: &Path, count: usize) -> Result<Self, FileError> {
        let mut tail = Self::from_start(folder)?;
        let mut wanted = count;
        for name in files::list(&tail.dir)?.into_iter().rev() {
            let mut file = tail.dir.reader(&name)?;
            let mut seek = || -> io::Result<usize> {
                let length = file.metadata()?.len();
                let (offset, found) = files::lines_back(&file, length, wanted.saturating_add(1))?;
                file.seek(SeekFrom::Start(offset))?;
                Ok(found)
            };
            let found = seek().map_err(|e| FileError::new("read", &tail.dir.path(&name), e))?;
            (tail.name, tail.reader) = (name, Some(BufReader::new(file)));
            wanted = wanted.saturating_sub(found);
            if wanted == 0 {
                break;
            }
        }
        Ok(tail)
    }

    /// The next line, without its line end, or `None` if there is no whole one yet.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, FileError> {
        if std::mem::take(&mut self.is_unread) {
            return Ok(self.line.strip_suffix(b"\n"));
        }
        if self.line.ends_with(b"\n") {
            self.line.clear();
        }
        while !self.read_on()? {
            let later = files::list(&self.dir)?.into_iter().find(|name| *name > self.name);
            let Some(name) = later else { return Ok(None) };
            // The writer may have finished this file since we last looked.
            if self.read_on()? {
                break;
            }
            if !self.line.is_empty() {
                self.line.push(b'\n');
                break;
            }
            self.reader = Some(BufReader::with_capacity(256 << 10, self.dir.reader(&name)?));
            (self.name, self.line_number) = (name, 0);
        }
        self.line_number += 1;
        Ok(self.line.strip_suffix(b"\n"))
    }

    /// What follows the last line end, once [`Self::next_line`] has returned `None`.
    pub fn unfinished(&self) -> &[u8] {
        &self.line
    }

    /// The file and line of the last line read, counted from where reading began.
    pub fn position(&self) -> String {
        format!("{}:{}", self.dir.path(&self.name).display(), self.line_number)
    }

    fn read_on(&mut self) -> Result<bool, FileError> {
        Ok(self.read_more()? || self.follow_replacement()? && self.read_more()?)
    }

    /// If a copy has taken the file's name, the writer carries on in that, and so do we.
    fn follow_replacement(&mut self) -> Result<bool, FileError> {
        let (Some(reader), Some((inode, _))) =
            (&mut self.reader, self.dir.inode_and_length(&self.name))
        else {
            return Ok(false);
        };
        if reader.get_ref().metadata().is_ok_and(|open| open.ino() == inode) {
            return Ok(false);
        }
        let mut copy = self.dir.reader(&self.name)?;
        (reader.stream_position().and_then(|offset| copy.seek(SeekFrom::Start(offset))))
            .map_err(|cause| FileError::new("read", &self.dir.path(&self.name), cause))?;
        *reader = BufReader::new(copy);
        Ok(true)
    }

    fn read_more(&mut self) -> Result<bool, FileError> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        (reader.take(LONGEST_LINE).read_until(b'\n', &mut self.line))
            .map_err(|cause| FileError::new("read", &self.dir.path(&self.name), cause))?;
        if self.line.len() as u64 >= LONGEST_LINE {
            self.line.push(b'\n');
        }
        Ok(self.line.ends_with(b"\n"))
    }
}
