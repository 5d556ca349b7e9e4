//! A connection of either HTTP version.

use std::sync::Arc;

use http::Response;
use http_body_util::Either;

use super::http1::Exclusive;
use super::http2::Shared;
use super::link::SendError;
use super::{Download, Outgoing};

pub enum Connection {
    Exclusive(Exclusive),
    /// Each call on it holds a reference.
    Shared(Arc<Shared>),
}

impl Connection {
    /// One attempt.
    pub async fn send(&mut self, outgoing: Outgoing) -> Result<Response<Download>, SendError> {
        match self {
            Self::Exclusive(connection) => connection.send(outgoing).await,
            Self::Shared(connection) => Ok(connection.send(outgoing).await?.map(Either::Right)),
        }
    }
}
