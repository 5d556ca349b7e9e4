//! Connections to APIs: made only to vetted addresses, kept alive, and reused.

mod connection;
mod dial;
mod handshake;
mod http1;
mod http2;
mod link;
mod lookup;
mod pool;
mod tls;
mod upload;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, Method, Request, Uri};
use http_body_util::{Either, Full};
use hyper::body::Incoming;

pub use dial::Dialer;
pub use handshake::Handshake;
pub use pool::{Lease, Pool};
pub use tls::Identity;
pub use upload::{Activity, Upload, UploadSender};

use crate::model::{Code, Refusal};
use crate::request::protocol::usage::UsageReader;

type Body = Either<Full<Bytes>, Upload>;

/// The body of an API's answer.
pub type Download = Either<Incoming, http2::Received>;

/// A request with its credentials in it. It has no `Debug`.
#[derive(Clone)]
pub struct Outgoing {
    pub method: Method,
    pub target: PathAndQuery,
    pub headers: HeaderMap,
    pub body: Body,
}

impl Outgoing {
    /// `None` if it streams.
    pub fn whole_body(&self) -> Option<Bytes> {
        let Either::Left(whole) = &self.body else { return None };
        Some(whole.clone().into_inner().unwrap_or_default())
    }

    pub fn stream(&mut self, upload: &Upload) -> Result<(), Refusal> {
        let broken =
            || Code::OperationFailed.because("the API broke off the upload; send it again");
        self.body = Either::Right(upload.next_attempt().ok_or_else(broken)?);
        self.headers.remove(http::header::CONTENT_LENGTH);
        Ok(())
    }

    fn into_request(self, uri: impl FnOnce(PathAndQuery) -> Uri) -> Request<Body> {
        let mut request = Request::new(self.body);
        *request.method_mut() = self.method;
        *request.uri_mut() = uri(self.target);
        *request.headers_mut() = self.headers;
        request
    }
}

/// How far a call got. It outlives the call, so it is known after a timeout too.
#[derive(Default)]
pub struct Progress {
    /// The request may have reached the API.
    pub sent: bool,
    pub status: Option<u16>,
    /// The answer reports a failure, whatever its status.
    pub has_failed: bool,
    /// How many secrets have been masked in an answer that streams.
    pub masked: usize,
    /// For a call to a model.
    pub usage: Option<Box<UsageReader>>,
    /// What its answer has taken of the agent's memory.
    pub memory: crate::gate::MemoryPermit,
}
