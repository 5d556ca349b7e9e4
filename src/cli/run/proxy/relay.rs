//! Joining a client's connection to one of the daemon's.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;

use crate::cli::client::Request;
use crate::cli::link::Link;
use crate::listen::ConfineRequest;
use crate::model::Code;

pub const BUFFER: usize = 64 << 10;
/// How long a client may take to say where it wants to go, to shake hands, and to leave.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Relay {
    child: Link,
    /// The body of `POST /confine`.
    terms: Vec<u8>,
}

/// What a client gets, whatever it asks, if the daemon does not take its connection.
pub struct Failure {
    status: StatusCode,
    body: Bytes,
}

impl Relay {
    pub fn new(child: &Link, terms: &ConfineRequest) -> Self {
        Self { child: child.clone(), terms: serde_json::to_vec(terms).expect("it is plain data") }
    }

    pub async fn carry(
        self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let socket = match self.open().await {
            Ok(socket) => socket,
            Err(failure) => return timeout(PATIENCE, failure.serve(stream)).await?,
        };
        let has_closed = Notify::new();
        let on_read = |bytes: &[u8]| _ = bytes.is_empty().then(|| has_closed.notify_one());
        let mut socket = InspectReader::new(socket, on_read);
        tokio::select! {
            biased;
            copied = copy_bidirectional_with_sizes(&mut stream, &mut socket, BUFFER, BUFFER) => Ok(copied.map(drop)?),
            // A client that never closes its end must not keep ours.
            () = async { has_closed.notified().await; sleep(PATIENCE).await } => Ok(()),
        }
    }

    /// Without a sandbox, anyone on this machine can reach the port, and to the daemon they would be
    /// our user. So each connection is first confined to the child's token.
    pub async fn open(&self) -> Result<UnixStream, Failure> {
        let exchange = async {
            let confine =
                Request::new(Method::POST, "/confine", &self.child.token, self.terms.clone())?;
            self.child.connect_patiently().await?.exchange_and_keep(confine).await
        };
        match exchange.await {
            Ok((answer, socket)) if answer.status.is_success() => Ok(socket),
            Ok((answer, _)) => Err(Failure { status: answer.status, body: answer.body }),
            Err(_) => Err(Failure::because("the daemon does not answer, so nothing was sent")),
        }
    }
}

impl Failure {
    pub fn because(message: &'static str) -> Self {
        let body = serde_json::json!(Code::OperationFailed.because(message)).to_string().into();
        Self { status: StatusCode::BAD_GATEWAY, body }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) -> anyhow::Result<()> {
        let service = service_fn(|_| std::future::ready(Ok::<_, Infallible>(self.answer())));
        let mut server = http1::Builder::new();
        Ok(server.keep_alive(false).serve_connection(TokioIo::new(stream), service).await?)
    }

    pub fn answer(&self) -> Response<Full<Bytes>> {
        let mut answer = Response::new(self.body.clone().into());
        *answer.status_mut() = self.status;
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        answer
    }
}
