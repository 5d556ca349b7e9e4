//! What holds the place of an absent setting while a sandbox runs, since only a name that exists
//! can be mounted over. The sticky bit marks it as ours, also after a crash.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::folder::rename_without_replacing;

const MARK: u32 = 0o1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Placeholder {
    /// Git passes over an empty one.
    Folder,
    /// For a file, which the sandbox shows with this text. Git passes over sockets too, so nobody
    /// commits it.
    Socket(&'static str),
    /// For a file that git itself reads.
    File(&'static str),
}

impl Placeholder {
    pub fn create(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Folder => fs::DirBuilder::new().mode(MARK | 0o755).create(path),
            Self::Socket(_) => {
                Ok(mknodat(CWD, path, FileType::Socket, Mode::from_raw_mode(MARK | 0o600), 0)?)
            }
            Self::File(text) => {
                // Git fails if it finds this half written.
                let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
                let mut file = File::create_new(&draft)?;
                file.write_all(text.as_bytes())
                    .and_then(|()| file.set_permissions(Permissions::from_mode(MARK | 0o644)))
                    .and_then(|()| rename_without_replacing(&draft, path))
                    .inspect_err(|_| drop(fs::remove_file(&draft)))
            }
        }
    }

    /// Whether this is what is there, with nothing of the user's in it.
    pub fn is_at(self, path: &Path) -> bool {
        let is_unused = |found: Metadata| match self {
            Self::Folder => {
                found.is_dir() && path.read_dir().is_ok_and(|mut it| it.next().is_none())
            }
            Self::Socket(_) => found.file_type().is_socket(),
            Self::File(text) => found.is_file() && found.len() == text.len() as u64,
        };
        path.symlink_metadata().is_ok_and(|found| found.mode() & MARK != 0 && is_unused(found))
    }

    pub fn remove(self, path: &Path) {
        if self.is_at(path) {
            let _ = if self == Self::Folder { fs::remove_dir(path) } else { fs::remove_file(path) };
        }
    }
}
