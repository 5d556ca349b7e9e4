//! What connections of both HTTP versions have in common.

use std::time::{Duration, SystemTime};

use tokio_util::task::AbortOnDropHandle;

/// Shorter than the idle timeout of most servers and load balancers.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

pub enum SendError {
    /// The API certainly did not act on the request.
    Unsent,
    /// It may have. A garbled answer is one that is not HTTP.
    Broken { is_garbled: bool },
}

/// The task owns the socket and its buffers, and ends with the handle even if the peer has stopped
/// reading. Its errors reach the call that they concern by way of its response.
pub fn drive(work: impl Future + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move { drop(work.await) }))
}

/// By the wall clock: no connection survives the machine's sleep, but a monotonic clock may stop.
pub fn is_recent(last_used: SystemTime, now: SystemTime) -> bool {
    now.duration_since(last_used).is_ok_and(|idle| idle < LONGEST_IDLE)
}
