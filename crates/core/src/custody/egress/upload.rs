//! A request's body that is passed on as it arrives.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// One attempt's handle on the body. Only the latest attempt can read it.
#[derive(Clone)]
pub struct Upload(Arc<Mutex<Source>>, u32);

/// To drop it before the end breaks the upload off, so that the API takes no part for the whole.
pub struct UploadSender(mpsc::Sender<Piece>);

struct Source {
    pieces: mpsc::Receiver<Piece>,
    length: SizeHint,
    attempt: u32,
    has_begun: bool,
    has_ended: bool,
}

/// Some bytes, and whether they are the last.
type Piece = (Bytes, bool);

/// When something last moved, in either direction.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Instant>>);

impl Upload {
    pub fn new(length: SizeHint) -> (UploadSender, Self) {
        let (sender, pieces) = mpsc::channel(1);
        let source = Source { pieces, length, attempt: 0, has_begun: false, has_ended: false };
        (UploadSender(sender), Self(Arc::new(source.into()), 0))
    }

    /// `None` once an earlier attempt has begun to read.
    pub fn next_attempt(&self) -> Option<Self> {
        let mut source = self.0.lock();
        source.attempt += u32::from(!source.has_begun);
        (!source.has_begun).then(|| Self(self.0.clone(), source.attempt))
    }

    pub fn is_complete(&self) -> bool {
        self.0.lock().has_ended
    }
}

impl UploadSender {
    /// Returns once there is room for it, which is what holds the client back. With room it does not
    /// yield, so a timeout around the first piece cannot lose that.
    pub async fn send(&self, bytes: Bytes, is_last: bool) {
        let _ = tokio::task::coop::unconstrained(self.0.send((bytes, is_last))).await;
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = std::io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut source = self.0.lock();
        if source.attempt != self.1 {
            return Poll::Ready(Some(Err(std::io::ErrorKind::Interrupted.into())));
        }
        source.has_begun = true;
        if source.has_ended {
            return Poll::Ready(None);
        }
        let piece = ready!(source.pieces.poll_recv(context));
        let (bytes, is_last) = piece.ok_or(std::io::ErrorKind::UnexpectedEof)?;
        source.has_ended = is_last;
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().length
    }
}

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    pub fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Returns once nothing has moved for this long.
    pub async fn silence(&self, longest: Duration) {
        let deadline = || *self.0.lock() + longest;
        while deadline() > Instant::now() {
            tokio::time::sleep_until(deadline()).await;
        }
    }
}
