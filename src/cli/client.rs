//! One HTTP request to the daemon.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde::Deserialize;

use crate::daemon;

/// Above the largest vault.
const LARGEST_ANSWER: usize = 512 << 20;

/// A connection to one of the daemon's sockets.
pub struct Client(UnixStream);

pub struct Response {
    pub status: StatusCode,
    pub body: Bytes,
}

impl Client {
    /// `None` if no daemon listens there.
    pub fn connect(socket: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{ConnectionRefused, InvalidInput, NotFound};
        match UnixStream::connect(socket) {
            Ok(stream) => Ok(Some(Self(stream))),
            // `InvalidInput` is a path too long for any socket.
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | InvalidInput) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn server_uid(&self) -> io::Result<u32> {
        let stream = self.0.try_clone()?;
        stream.set_nonblocking(true)?;
        daemon::runtime()?
            .block_on(async { Ok(tokio::net::UnixStream::from_std(stream)?.peer_cred()?.uid()) })
    }

    pub fn request(
        self,
        method: Method,
        path: &str,
        token: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Response> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, "localhost")
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .body(Full::new(Bytes::from(body)))
            .context("the token has characters that no token has")?;
        self.0.set_nonblocking(true)?;
        let exchange = async {
            let stream = TokioIo::new(tokio::net::UnixStream::from_std(self.0)?);
            let (mut sender, driver) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(driver);
            let (head, body) = sender.send_request(request).await?.into_parts();
            anyhow::Ok(Response {
                status: head.status,
                body: Limited::new(body, LARGEST_ANSWER)
                    .collect()
                    .await
                    .map_err(anyhow::Error::from_boxed)?
                    .to_bytes(),
            })
        };
        let response = daemon::runtime()?.block_on(exchange);
        response.context("the daemon did not answer, and may or may not have acted; see its log")
    }
}

impl Response {
    /// The body of a success, or else the daemon's message as an error.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> anyhow::Result<T> {
        #[derive(Deserialize)]
        struct Failure {
            error: String,
            message: String,
        }

        let unknown = |_| unexpected();
        if self.status.is_success() {
            return serde_json::from_slice(&self.body).map_err(unknown);
        }
        let Failure { error, message } = serde_json::from_slice(&self.body).map_err(unknown)?;
        let text = if error == "command_failed" { message } else { format!("{error}: {message}") };
        Err(anyhow::Error::msg(text))
    }
}

/// An answer that does not parse, or does not belong to the command.
pub fn unexpected() -> anyhow::Error {
    anyhow::anyhow!("the daemon's answer is unknown to this version; restart it")
}
