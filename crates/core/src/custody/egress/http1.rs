//! An HTTP/1.1 connection to an API. It carries one call at a time.

use std::time::SystemTime;

use http::header::HOST;
use http::{HeaderValue, Response};
use http_body_util::Either;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use super::link::{SendError, drive, is_recent};
use super::{Body, Download, Outgoing};
use crate::manifest::Endpoint;

/// The event loop copies each piece of a download twice, and other agents' calls wait meanwhile.
const LARGEST_READ: usize = 128 << 10;

pub struct Exclusive {
    sender: SendRequest<Body>,
    host: HeaderValue,
    pub last_used: SystemTime,
    _task: AbortOnDropHandle<()>,
}

impl Exclusive {
    pub async fn new(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        to: &Endpoint,
    ) -> hyper::Result<Self> {
        let mut settings = http1::Builder::new();
        let (mut sender, driver) =
            settings.max_buf_size(LARGEST_READ).handshake(TokioIo::new(stream)).await?;
        let _task = drive(driver.with_upgrades());
        sender.ready().await?;
        let host = HeaderValue::from_str(to.authority.as_str()).expect("an authority is ASCII");
        Ok(Self { sender, host, last_used: SystemTime::now(), _task })
    }

    pub async fn send(&mut self, outgoing: Outgoing) -> Result<Response<Download>, SendError> {
        let mut request = outgoing.into_request(Into::into);
        request.headers_mut().insert(HOST, self.host.clone());
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(Either::Left)),
            Err(failure) if failure.message().is_some() => Err(SendError::Unsent),
            Err(failure) => Err(SendError::Broken { is_garbled: failure.error().is_parse() }),
        }
    }

    pub fn is_alive(&self, now: SystemTime) -> bool {
        !self.sender.is_closed() && is_recent(self.last_used, now)
    }

    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }
}
