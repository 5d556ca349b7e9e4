//! Listening sockets. A Unix socket has its mode and group from its first moment.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};

use super::FileError;

/// Removes the socket's name when dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Binds a socket under a private name, sets its mode and group, and renames it into place.
///
/// This replaces any socket already there, so the caller must hold the installation's lock.
pub fn bind_unix(
    path: &Path,
    mode: u32,
    group: Option<u32>,
) -> Result<(UnixListener, SocketFile), FileError> {
    let temporary = SocketFile(path.with_extension("new"));
    let bind = || -> io::Result<UnixListener> {
        if std::os::unix::net::SocketAddr::from_pathname(path).is_err() {
            return Err(io::Error::other(
                "the path is too long for a socket; use a shorter --home",
            ));
        }
        let _ = fs::remove_file(&temporary.0);
        let before = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        let listener = UnixListener::bind(&temporary.0);
        umask(before);
        let listener = listener?;
        if group.is_some() {
            lchown(&temporary.0, None, group)?;
        }
        fs::set_permissions(&temporary.0, fs::Permissions::from_mode(mode))?;
        fs::rename(&temporary.0, path)?;
        Ok(listener)
    };
    let listener = bind().map_err(|cause| FileError::new("listen on", path, cause))?;
    Ok((listener, SocketFile(path.to_owned())))
}

/// Binds a TCP port, with room for a burst of connections: the standard library queues only 128.
pub fn bind_tcp(address: std::net::SocketAddr) -> io::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
    Ok(listener)
}
