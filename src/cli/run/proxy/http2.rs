//! HTTP/2 from a client. Each stream becomes an HTTP/1.1 request, so the daemon serves one protocol.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::{HOST, TE};
use http::{HeaderValue, Request, Response, Uri, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::relay::{Failure, Relay};

/// Each takes a connection to the daemon.
const MOST_STREAMS: u32 = 100;
const UNANSWERED: &str = "the daemon did not answer, and the request may have been sent";

/// The connections to the daemon that one of the client's has needed.
struct Pool {
    relay: Relay,
    idle: Mutex<Vec<SendRequest<Incoming>>>,
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    relay: Relay,
) -> anyhow::Result<()> {
    let pool = Arc::new(Pool { relay, idle: Mutex::default() });
    let service = service_fn(move |request| {
        let sending = pool.clone().send(as_http1(request));
        async move {
            Ok::<_, Infallible>(match sending.await {
                Ok(answer) => answer.map(Either::Left),
                Err(failure) => failure.answer().map(Either::Right),
            })
        }
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(MOST_STREAMS).max_header_list_size(64 << 10);
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}

/// If `Host` differs from the request's authority, the daemon gets both, and refuses.
fn as_http1(request: Request<Incoming>) -> Request<Incoming> {
    let (mut head, body) = request.into_parts();
    let host = head.uri.authority().and_then(|it| HeaderValue::from_str(it.as_str()).ok());
    if let Some(host) = host.filter(|host| head.headers.get(HOST) != Some(host)) {
        head.headers.append(HOST, host);
    }
    head.headers.remove(TE);
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    head.version = Version::HTTP_11;
    Request::from_parts(head, body)
}

impl Pool {
    async fn send(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Failure> {
        loop {
            let idle = self.idle.lock().pop();
            let is_reused = idle.is_some();
            let mut sender = match idle {
                Some(sender) => sender,
                None => self.connect().await?,
            };
            match sender.try_send_request(request).await {
                Ok(answer) => {
                    tokio::spawn(self.put_back(sender));
                    return Ok(answer);
                }
                // The daemon closes a connection that has been idle for long.
                Err(mut error) => {
                    let unsent = error.take_message().filter(|_| is_reused);
                    request = unsent.ok_or_else(|| Failure::because(UNANSWERED))?;
                }
            }
        }
    }

    async fn connect(&self) -> Result<SendRequest<Incoming>, Failure> {
        let handshake = http1::handshake(TokioIo::new(self.relay.open().await?)).await;
        let (sender, driver) = handshake.map_err(|_| Failure::because(UNANSWERED))?;
        tokio::spawn(driver);
        Ok(sender)
    }

    /// Once its answer has been read to the end.
    async fn put_back(self: Arc<Self>, mut sender: SendRequest<Incoming>) {
        if sender.ready().await.is_ok() {
            self.idle.lock().push(sender);
        }
    }
}
