//! systemd's protocols. Under any other supervisor, or none, each of these does nothing.
#![allow(unsafe_code)]

use std::io;
use std::net::TcpListener;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};

use sd_notify::NotifyState;

/// The sockets that the supervisor listens on for us.
#[derive(Default)]
pub struct Inherited {
    pub unix: Vec<UnixListener>,
    pub tcp: Vec<TcpListener>,
}

impl Inherited {
    pub fn take() -> io::Result<Self> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        let mut inherited = Self::default();
        for descriptor in sd_notify::listen_fds()?.filter(|_| !TAKEN.load(Ordering::Relaxed)) {
            // SAFETY: the supervisor passed this open descriptor to this very process, and `TAKEN`
            // sees to it that it gets one owner.
            let listener = TcpListener::from(unsafe { OwnedFd::from_raw_fd(descriptor) });
            match listener.local_addr() {
                Ok(_) => inherited.tcp.push(listener),
                Err(_) => inherited.unix.push(OwnedFd::from(listener).into()),
            }
        }
        TAKEN.store(true, Ordering::Relaxed);
        Ok(inherited)
    }
}

pub fn is_systemd_running() -> bool {
    sd_notify::booted().unwrap_or(false)
}

pub fn report_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

pub fn report_stopping() {
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
}

/// A line for `systemctl status`.
pub fn report_status(status: &str) {
    let _ = sd_notify::notify(&[NotifyState::Status(status)]);
}

/// How often the supervisor wants to hear that we are alive, if it does.
pub fn watchdog_interval() -> Option<std::time::Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / 3)
}

pub fn report_alive() {
    let _ = sd_notify::notify(&[NotifyState::Watchdog]);
}
