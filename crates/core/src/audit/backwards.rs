//! Reading the log's lines from the newest to the oldest, across its files.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use jiff::Timestamp;

use super::files;
use crate::sys::{Dir, FileError};

const BLOCK: usize = 256 << 10;

pub struct Backwards {
    dir: Dir,
    /// The files that are still to be read, oldest first.
    names: Vec<String>,
    file: Option<(String, File)>,
    /// The file's bytes from `offset`. Those up to `unread` have yet to be handed out.
    buffer: Vec<u8>,
    offset: u64,
    unread: usize,
}

impl Backwards {
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        let dir = Dir::open(folder)?;
        let names = files::list(&dir)?;
        Ok(Self { dir, names, file: None, buffer: Vec::new(), offset: 0, unread: 0 })
    }

    /// The line before the last one, without its line end. If that lies in another file, those
    /// that were last written before `since` are passed over.
    pub fn previous(&mut self, since: Option<Timestamp>) -> Result<Option<&[u8]>, FileError> {
        loop {
            if let Some(end) = self.unread.checked_sub(1) {
                let start = memchr::memrchr(b'\n', &self.buffer[..end]).map(|at| at + 1);
                if let Some(start) = start.or((self.offset == 0).then_some(0)) {
                    self.unread = start;
                    return Ok(Some(&self.buffer[start..end]));
                }
            }
            if self.offset > 0 {
                self.read_block()?;
            } else if let Some(name) = self.names.pop() {
                self.open_file(name, since)?;
            } else {
                return Ok(None);
            }
        }
    }

    fn open_file(&mut self, name: String, since: Option<Timestamp>) -> Result<(), FileError> {
        let file = match self.dir.reader(&name) {
            // Retention has removed it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        // What follows the last line end is still being written.
        let end = || -> io::Result<u64> {
            let found = file.metadata()?;
            let is_old = since.is_some_and(|since| since.as_second() > found.mtime());
            Ok(if is_old { 0 } else { files::lines_back(&file, found.len(), 1)?.0 })
        };
        self.offset =
            end().map_err(|cause| FileError::new("read", &self.dir.path(&name), cause))?;
        self.file = Some((name, file));
        Ok(())
    }

    /// It grows with the line that it is to complete, so a long one is not copied again and again.
    fn read_block(&mut self) -> Result<(), FileError> {
        let (name, file) = self.file.as_ref().expect("an offset is into a file");
        let length = self.offset.min(BLOCK.max(self.unread) as u64) as usize;
        self.buffer.resize(self.buffer.len().max(length + self.unread), 0);
        self.buffer.copy_within(..self.unread, length);
        (self.offset, self.unread) = (self.offset - length as u64, length + self.unread);
        (file.read_exact_at(&mut self.buffer[..length], self.offset))
            .map_err(|cause| FileError::new("read", &self.dir.path(name), cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_each_whole_line_once_whatever_the_lengths() {
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..20 {
            let (folder, mut lines) = (tempfile::tempdir().unwrap(), Vec::new());
            for number in 1..4 {
                let mut text = Vec::new();
                for _ in 0..random.usize(..8) {
                    let near = [0, 300, BLOCK - 2, 3 * BLOCK][random.usize(..4)];
                    lines.push(vec![random.alphabetic() as u8; near + random.usize(..4)]);
                    text.extend([&lines[lines.len() - 1][..], b"\n"].concat());
                }
                text.extend(b"half".iter().filter(|_| number == 3));
                std::fs::write(folder.path().join(files::name(number)), text).unwrap();
            }
            let mut reader = Backwards::open(folder.path()).unwrap();
            while let Some(line) = reader.previous(None).unwrap() {
                assert!(lines.pop().as_deref() == Some(line));
            }
            assert!(lines.is_empty());
        }
    }
}
