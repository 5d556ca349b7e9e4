//! The operating system: files, sockets, memory and the process. The only `unsafe` is here.

mod blocking;
mod confine;
mod dir;
mod joined;
mod keyed;
mod layout;
mod memory;
pub mod process;
#[cfg(target_os = "linux")]
pub mod sandbox;
mod socket;
pub mod supervisor;
mod terminal;
mod trusted;
mod uptime;

use std::io;
use std::path::{Path, PathBuf};

pub use blocking::{spawn_deeply_wiped, spawn_wiped};
pub use confine::confine;
pub use dir::{Dir, Fingerprint, Lock};
pub use joined::Joined;
pub use keyed::Keyed;
pub use layout::Layout;
pub use memory::{Key, Pinned, take_variable, wipe_deep_stack, wipe_stack};
pub use socket::{SocketFile, bind_tcp, bind_unix};
pub use terminal::discard_pasted_lines;
pub use trusted::{Untrusted, check_trusted, read_trusted};
pub use uptime::{boot_id, uptime};

/// A failed file operation, with what was tried and where.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    pub fn new(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self { action, path: path.to_owned(), cause: cause.into() }
    }

    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

/// Bytes from the operating system's random source.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill_random(&mut bytes);
    bytes
}

fn fill_random(bytes: &mut [u8]) {
    getrandom::fill(bytes).expect("the operating system has a random source");
}

/// Frees the pages of a flushed file that nobody is about to read. Memory that was just in use is
/// much cheaper to take again than memory that a virtual machine has yet to touch.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn uncache(file: &std::fs::File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Reads to the end, and fails rather than take in more than `limit` bytes.
pub fn read_limited(source: impl io::Read, limit: u64) -> io::Result<Vec<u8>> {
    read_into(Vec::new(), source, limit)
}

/// The same with room made beforehand, since a buffer that grows is copied and wiped each time.
pub fn read_file_limited(file: std::fs::File, limit: u64) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len().min(limit + 1);
    read_into(Vec::with_capacity(length as usize), file, limit)
}

fn read_into(mut bytes: Vec<u8>, source: impl io::Read, limit: u64) -> io::Result<Vec<u8>> {
    io::Read::read_to_end(&mut source.take(limit + 1), &mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("it is larger than the limit of {}", bytesize::ByteSize(limit));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}
