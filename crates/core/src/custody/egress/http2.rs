//! An HTTP/2 connection to an API. It carries many calls at once.
//!
//! Calls use `h2` themselves. Hyper's client would pass each through two more tasks.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::SystemTime;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use http::header::CONTENT_LENGTH;
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use super::link::{SendError, drive, is_recent};
use super::{Outgoing, Upload};
use crate::manifest::Endpoint;

/// What servers commonly allow on one connection. Beyond it we open another.
pub const STREAMS_PER_CONNECTION: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;

pub struct Shared {
    sender: SendRequest<Bytes>,
    /// When the server allows no more streams, calls wait here, where they are certainly unsent.
    turn: tokio::sync::Mutex<()>,
    authority: Authority,
    pub last_used: Mutex<SystemTime>,
    /// A call on it got no answer, so it may be dead without our knowing.
    suspect: AtomicBool,
    task: AbortOnDropHandle<()>,
}

/// A response's body. Dropping it ends the stream in both directions.
pub struct Received {
    stream: RecvStream,
    /// How many bytes are to come, if the API said. `h2` holds it to that.
    left: Option<u64>,
    _request: Option<RequestBody>,
}

/// Whole and queued, or with the task that passes it on.
type RequestBody = Either<Sending, AbortOnDropHandle<()>>;

/// An API may answer without reading the request's body. What is left of that would then keep its
/// memory and its stream, so it is cancelled on drop. If nothing is left, nothing is sent.
struct Sending(SendStream<Bytes>);

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.send_reset(Reason::CANCEL);
    }
}

impl Shared {
    pub async fn new(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        to: &Endpoint,
    ) -> Result<Self, h2::Error> {
        let (sender, driver) = h2::client::Builder::new()
            .enable_push(false)
            // The server has yet to say how many it allows.
            .initial_max_send_streams(1)
            // Room for every stream at once, so that those whose agents read slowly starve no other.
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * (STREAMS_PER_CONNECTION as u32 + 1))
            .max_header_list_size(256 << 10)
            .handshake(stream)
            .await?;
        Ok(Self {
            sender,
            turn: Default::default(),
            authority: to.authority.clone(),
            last_used: SystemTime::now().into(),
            suspect: false.into(),
            task: drive(driver),
        })
    }

    pub async fn send(&self, outgoing: Outgoing) -> Result<Response<Received>, SendError> {
        let unanswered = Unanswered(&self.suspect);
        let (response, _request) = self.open(outgoing).await.ok_or(SendError::Unsent)?;
        let response = response.await;
        let was_heard =
            response.as_ref().err().is_none_or(|error| error.is_remote() && error.is_reset());
        if was_heard {
            std::mem::forget(unanswered);
        }
        let (head, stream) = response.map_err(verdict)?.into_parts();
        let stated = || head.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let left = if stream.is_end_stream() { Some(0) } else { stated() };
        Ok(Response::from_parts(head, Received { stream, left, _request }))
    }

    /// `None` if the request did not leave.
    async fn open(&self, outgoing: Outgoing) -> Option<(ResponseFuture, Option<RequestBody>)> {
        let (mut head, body) = (outgoing.into_request(|target| {
            let uri = Uri::builder().scheme(Scheme::HTTPS).authority(self.authority.clone());
            uri.path_and_query(target).build().expect("the parts are valid and complete")
        }))
        .into_parts();
        if let Some(length @ 1..) = body.size_hint().exact() {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }

        let _turn = self.turn.lock().await;
        // Once `h2` has a request, it sends the head even if the call has been given up. So when
        // the call before was, those behind it go to another connection.
        if self.suspect.load(Ordering::Relaxed) {
            return None;
        }
        let (mut sender, request) = (self.sender.clone(), Request::from_parts(head, ()));
        let (response, stream) = sender.send_request(request, body.is_end_stream()).ok()?;
        // This keeps the turn until the server has room. If it or the body fails, the response says
        // why, or has come all the same.
        let _ = sender.ready().await;
        let body = match body {
            Either::Left(whole) => whole.into_inner().map(|bytes| {
                let mut sending = Sending(stream);
                let _ = sending.0.send_data(bytes, true);
                Either::Left(sending)
            }),
            Either::Right(upload) => Some(Either::Right(drive(pass_on(upload, Sending(stream))))),
        };
        Some((response, body))
    }

    pub fn is_alive(&self, now: SystemTime) -> bool {
        // A new handle has no stream to wait for, so this asks only whether the server has said goodbye.
        let state = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(state, Poll::Ready(Ok(())))
            && !self.task.is_finished()
            && !self.suspect.load(Ordering::Relaxed)
            && is_recent(*self.last_used.lock(), now)
    }
}

/// Marks a connection when a call on it fails or is given up.
struct Unanswered<'a>(&'a AtomicBool);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// RFC 9113, section 8.7: a refused stream, or one past a GOAWAY, was not processed.
fn verdict(error: h2::Error) -> SendError {
    match error.reason().filter(|_| error.is_remote()) {
        Some(Reason::REFUSED_STREAM) if error.is_reset() => SendError::Unsent,
        Some(Reason::NO_ERROR) if error.is_go_away() => SendError::Unsent,
        _ => SendError::Broken { is_garbled: false },
    }
}

/// Reads from the agent no faster than the API takes. A body that is cut never gets its end mark.
async fn pass_on(mut upload: Upload, mut sending: Sending) -> Option<()> {
    let stream = &mut sending.0;
    while let Some(frame) = upload.frame().await {
        let chunk = frame.ok()?.into_data().ok()?;
        // Only with a chunk in hand, or a silent agent would hold on to the connection's window.
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
        }
        stream.send_data(chunk, false).ok()?;
    }
    stream.send_data(Bytes::new(), true).ok()?;
    // The last chunks may still be queued.
    pending().await
}

impl Body for Received {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let chunk = ready!(self.stream.poll_data(context)?);
        if let Some(length) = chunk.as_ref().map(Bytes::len) {
            let _ = self.stream.flow_control().release_capacity(length);
            self.left = self.left.map(|left| left.saturating_sub(length as u64));
        }
        Poll::Ready(chunk.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}
