//! One connection to an API, and one attempt to send a request over it.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use http::header::HOST;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use super::{Body, Outgoing, Pool};
use crate::manifest::Endpoint;

/// Shorter than the idle timeout of most servers and load balancers.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// What servers commonly allow on one HTTP/2 connection. Beyond it we open another.
pub const STREAMS_PER_CONNECTION: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;

pub enum Connection {
    /// HTTP/1.1 carries one call at a time.
    Exclusive(Exclusive),
    /// HTTP/2 carries many, and each holds a reference.
    Shared(Arc<Shared>),
}

pub struct Exclusive {
    sender: http1::SendRequest<Body>,
    pub last_used: SystemTime,
    _task: AbortOnDropHandle<()>,
}

pub struct Shared {
    sender: http2::SendRequest<Body>,
    pub last_used: Mutex<SystemTime>,
    /// A call on it got no answer, so it may be dead without our knowing.
    suspect: AtomicBool,
    _task: AbortOnDropHandle<()>,
    _socket_task: Arc<OnceLock<AbortOnDropHandle<()>>>,
}

/// Hyper's first task for an HTTP/2 connection owns the socket and its buffers. We keep a handle
/// on that one, so that it ends with the connection even if the peer has stopped reading.
#[derive(Clone)]
struct Spawner(Weak<OnceLock<AbortOnDropHandle<()>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, work: F) {
        let task = tokio::spawn(work);
        if let Some(first) = self.0.upgrade() {
            first.get_or_init(|| AbortOnDropHandle::new(task));
        }
    }
}

/// The use of a connection for one call. Dropping an HTTP/1.1 lease closes the connection.
pub struct Lease {
    pub(super) connection: Connection,
    pub(super) pool: Arc<Pool>,
    pub(super) is_reused: bool,
}

pub enum SendError {
    /// The API certainly did not act on the request.
    Unsent,
    /// It may have.
    Broken(hyper::Error),
}

impl Connection {
    pub async fn http1(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> hyper::Result<Self> {
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        let _task = drive(driver.with_upgrades());
        sender.ready().await?;
        Ok(Self::Exclusive(Exclusive { sender, last_used: SystemTime::now(), _task }))
    }

    pub async fn http2(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> hyper::Result<Self> {
        let _socket_task = Arc::default();
        let (sender, driver) = http2::Builder::new(Spawner(Arc::downgrade(&_socket_task)))
            // The server has yet to say how many it allows.
            .initial_max_send_streams(1)
            // Room for every stream at once, so that those whose agents read slowly starve no other.
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * (STREAMS_PER_CONNECTION as u32 + 1))
            .max_header_list_size(256 << 10)
            .handshake(TokioIo::new(stream))
            .await?;
        let (last_used, suspect) = (Mutex::new(SystemTime::now()), AtomicBool::new(false));
        Ok(Self::Shared(Arc::new(Shared {
            sender,
            last_used,
            suspect,
            _task: drive(driver),
            _socket_task,
        })))
    }

    pub async fn send(
        &mut self,
        outgoing: Outgoing,
        to: &Endpoint,
    ) -> Result<Response<Incoming>, SendError> {
        let mut request = Request::new(outgoing.body);
        *request.method_mut() = outgoing.method;
        *request.headers_mut() = outgoing.headers;
        match self {
            Self::Exclusive(connection) => {
                let host =
                    HeaderValue::from_str(to.authority.as_str()).expect("an authority is ASCII");
                request.headers_mut().insert(HOST, host);
                *request.uri_mut() = outgoing.target.into();
                Ok(connection.sender.try_send_request(request).await?)
            }
            Self::Shared(connection) => {
                let uri = Uri::builder().scheme(Scheme::HTTPS).authority(to.authority.clone());
                let uri = uri.path_and_query(outgoing.target).build();
                *request.uri_mut() = uri.expect("the parts are valid and complete");
                let unanswered = Unanswered(&connection.suspect);
                let result = connection.sender.clone().try_send_request(request).await;
                let is_reset = |failure: &TrySendError<_>| {
                    from_peer(failure.error()).is_some_and(h2::Error::is_reset)
                };
                if result.as_ref().err().is_none_or(is_reset) {
                    std::mem::forget(unanswered);
                }
                Ok(result?)
            }
        }
    }
}

/// Marks a connection when a call on it fails or is given up.
struct Unanswered<'a>(&'a AtomicBool);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The driver's errors reach the call that they concern by way of its response.
fn drive(
    driver: impl Future<Output = hyper::Result<()>> + Send + 'static,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move { drop(driver.await) }))
}

impl Exclusive {
    pub fn is_alive(&self, now: SystemTime) -> bool {
        !self.sender.is_closed() && is_recent(self.last_used, now)
    }

    pub fn is_ready(&self) -> bool {
        self.sender.is_ready()
    }
}

impl Shared {
    pub fn is_alive(&self, now: SystemTime) -> bool {
        !self.sender.is_closed()
            && !self.suspect.load(Ordering::Relaxed)
            && is_recent(*self.last_used.lock(), now)
    }
}

/// By the wall clock: no connection survives the machine's sleep, but a monotonic clock may stop.
fn is_recent(last_used: SystemTime, now: SystemTime) -> bool {
    now.duration_since(last_used).is_ok_and(|idle| idle < LONGEST_IDLE)
}

impl Lease {
    /// Lets other calls use the connection. The response's body must have been read.
    pub fn release(self) {
        if let Connection::Exclusive(connection) = self.connection {
            self.pool.put_back(connection);
        }
    }
}

impl<T> From<TrySendError<T>> for SendError {
    fn from(failure: TrySendError<T>) -> Self {
        // RFC 9113, section 8.7: a refused stream, or one past a GOAWAY, was not processed.
        let was_declined = from_peer(failure.error()).is_some_and(|error| match error.reason() {
            Some(h2::Reason::REFUSED_STREAM) => error.is_reset(),
            Some(h2::Reason::NO_ERROR) => error.is_go_away(),
            _ => false,
        });
        if was_declined || failure.message().is_some() {
            Self::Unsent
        } else {
            Self::Broken(failure.into_error())
        }
    }
}

fn from_peer(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref::<h2::Error>().filter(|error| error.is_remote())
}
