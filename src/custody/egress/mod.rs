//! Connections to APIs: made only to vetted addresses, kept alive, and reused.

mod connection;
mod dial;
mod pool;
mod tls;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method};

pub use connection::Lease;
pub use dial::Dialer;
pub use pool::Pool;
pub use tls::load_roots;

/// A request with its credentials in it. It has no `Debug`.
pub struct Outgoing {
    pub method: Method,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// How far a call got. It outlives the call, so it is known after a timeout too.
#[derive(Default)]
pub struct Progress {
    /// The request may have reached the API.
    pub sent: bool,
    pub status: Option<u16>,
}
