//! The way from a passthrough call to its door. All that goes in has been scrubbed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use hyper::body::{Body, Frame};
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The head is kept back until there is reason to wait, so a short answer goes out in one piece,
/// and a failure until then can still be an ordinary refusal.
pub struct ResponseSender {
    reply: Option<oneshot::Sender<Response<Relayed>>>,
    head: Option<Response<()>>,
    stream: Option<(mpsc::Sender<Bytes>, oneshot::Sender<Bytes>)>,
    /// Held back until the call's outcome is on the record.
    tail: Bytes,
    unwanted: CancellationToken,
}

/// The door's end. To drop it, or the body that it yields, cancels the call.
pub struct ResponseReceiver {
    reply: oneshot::Receiver<Response<Relayed>>,
    wanted: DropGuard,
}

pub enum Relayed {
    Whole(Bytes),
    Stream(Flow),
    /// The client's end of a WebSocket.
    Socket(DuplexStream),
}

/// A body that fails unless the API's came whole.
pub struct Flow {
    chunks: mpsc::Receiver<Bytes>,
    tail: Option<oneshot::Receiver<Bytes>>,
    _wanted: DropGuard,
}

impl ResponseSender {
    pub fn new() -> (Self, ResponseReceiver) {
        let ((sender, reply), unwanted) = (oneshot::channel(), CancellationToken::new());
        let receiver = ResponseReceiver { reply, wanted: unwanted.clone().drop_guard() };
        (
            Self { reply: Some(sender), head: None, stream: None, tail: Bytes::new(), unwanted },
            receiver,
        )
    }

    /// Marks the answer as whole.
    pub fn finish(mut self) {
        let tail = std::mem::take(&mut self.tail);
        match self.stream.take() {
            Some((_, end)) => drop(end.send(tail)),
            None => self.begin(Relayed::Whole(tail)),
        }
    }

    /// Cancelled once the client has left.
    pub fn unwanted(&self) -> CancellationToken {
        self.unwanted.clone()
    }

    pub(super) fn set_head(&mut self, head: Response<()>) {
        self.head = Some(head);
    }

    /// If the head has yet to leave, it says how many secrets were `masked` in the whole answer.
    pub(super) fn set_tail(&mut self, tail: Vec<u8>, masked: usize) {
        if let Some(head) = self.head.as_mut().filter(|_| masked > 0) {
            head.headers_mut().insert("enigmagent-masked", masked.into());
        }
        self.tail = tail.into();
    }

    /// Returns once the client has room for it, which is what holds the API back.
    pub(super) async fn send(&mut self, chunk: Vec<u8>) {
        if self.stream.is_none() {
            let ((sender, chunks), (end, tail)) = (mpsc::channel(1), oneshot::channel());
            let _wanted = self.unwanted.clone().drop_guard();
            self.begin(Relayed::Stream(Flow { chunks, tail: Some(tail), _wanted }));
            self.stream = Some((sender, end));
        }
        if let Some((sender, _)) = self.stream.as_ref().filter(|_| !chunk.is_empty()) {
            let _ = sender.send(chunk.into()).await;
        }
    }

    pub(super) fn begin(&mut self, body: Relayed) {
        if let Some((reply, head)) = self.reply.take().zip(self.head.take()) {
            let _ = reply.send(head.map(|()| body));
        }
    }
}

impl ResponseReceiver {
    /// `None` if the call ended before it had an answer to begin.
    pub async fn answer(self) -> Option<Response<Relayed>> {
        let answer = self.reply.await.ok();
        self.wanted.disarm();
        answer
    }
}

impl Body for Flow {
    type Data = Bytes;
    type Error = oneshot::error::RecvError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Some(chunk) = ready!(self.chunks.poll_recv(context)) {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        let Some(tail) = &mut self.tail else { return Poll::Ready(None) };
        let last = ready!(Pin::new(tail).poll(context));
        self.tail = None;
        Poll::Ready(Some(last.map(Frame::data)))
    }
}
