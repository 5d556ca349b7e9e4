//! What `run` and its sandbox give each other, on every system.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crate::cli::context::Context;
use crate::cli::link::Link;

/// The folder inside that holds all that `run` puts there.
pub const OURS: &str = "/run/sandbox";
/// Where the program finds [`Listeners::unix`].
pub const SOCKET: &str = "/run/sandbox/agent.sock";

/// Whoever starts the program, and what must be kept from it.
pub struct Launcher<'a> {
    pub context: &'a Context,
    /// `None` if there is only a token for raw values.
    pub agent: Option<&'a Link>,
    pub token_file: Option<&'a Path>,
}

/// They listen in the sandbox, and are served from outside it.
pub struct Listeners {
    /// In the order asked for, without those that could not be bound. The first always is.
    pub tcp: Vec<TcpListener>,
    pub unix: UnixListener,
}

/// Where the program finds a file that was given to `Sandbox::run`.
pub fn file_path(name: &str) -> PathBuf {
    Path::new(OURS).join(name)
}
