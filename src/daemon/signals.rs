//! The signals that the daemon answers to.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::sys::Layout;

/// The signals that ask the daemon to stop.
pub struct Stop(Vec<Signal>);

impl Stop {
    /// Returns the signal that asks for a reload too, if there is one.
    ///
    /// That is SIGHUP, and only where the manifest is root's. Elsewhere an agent under the daemon's
    /// uid could edit the manifest and send the signal, so there it keeps its usual meaning.
    pub fn listen(layout: &Layout) -> io::Result<(Self, Option<Signal>)> {
        // With a handler, a limit on file size fails the write, and does not stop the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let stop = Self(vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
        Ok((stop, layout.is_system.then(|| signal(SignalKind::hangup())).transpose()?))
    }

    pub async fn wait(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
