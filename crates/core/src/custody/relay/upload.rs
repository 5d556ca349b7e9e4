//! A client's body on its way to the API. No byte leaves before all that could make it part of a
//! secret has been searched.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::Monitor;
use crate::custody::egress::{Activity, Upload, UploadSender};
use crate::model::{Code, Refusal};
use crate::schedule::offload;

/// How long a request's head waits for the first piece of its body.
const FIRST_PIECE: Duration = Duration::from_millis(250);

/// A client's body, whose start a door may have read already.
pub struct RequestBody {
    pub start: Bytes,
    pub rest: Incoming,
}

pub struct Searched<'a, M> {
    body: RequestBody,
    held: BytesMut,
    sender: UploadSender,
    has_ended: bool,
    /// Its last piece has been passed on.
    is_sent: bool,
    monitor: &'a M,
    activity: &'a Activity,
}

impl<'a, M: Monitor> Searched<'a, M> {
    /// Searches the first piece if that comes soon, so a short body is refused with nothing sent.
    pub async fn begin(
        body: RequestBody,
        monitor: &'a M,
        activity: &'a Activity,
    ) -> Result<(Self, Upload), Refusal> {
        let ((sender, upload), held) = (Upload::new(body.size_hint()), BytesMut::new());
        let mut searched =
            Self { body, held, sender, has_ended: false, is_sent: false, monitor, activity };
        tokio::time::timeout(FIRST_PIECE, searched.pass_piece()).await.unwrap_or(Ok(()))?;
        Ok((searched, upload))
    }

    /// Passes on the rest. It returns only to refuse it.
    pub async fn refusal(&mut self) -> Refusal {
        while !self.is_sent {
            if let Err(refusal) = self.pass_piece().await {
                return refusal;
            }
        }
        std::future::pending().await
    }

    async fn pass_piece(&mut self) -> Result<(), Refusal> {
        // What stays behind is searched again, so a piece is at least as long as that.
        let count = loop {
            let length = self.held.len();
            match if self.has_ended { length } else { self.monitor.settled(&self.held) } {
                count if self.has_ended || count > length / 2 => break count,
                _ => {
                    let chunk = self.receive().await?;
                    self.held.extend_from_slice(&chunk);
                }
            }
        };
        self.monitor.catch_up().await?;
        offload(self.held.len()).await;
        self.monitor.check_upload(&self.held)?;
        self.is_sent = self.has_ended;
        let rest = BytesMut::from(&self.held[count..]);
        let piece = std::mem::replace(&mut self.held, rest).freeze().slice(..count);
        self.sender.send(piece, self.has_ended).await;
        self.activity.note();
        Ok(())
    }

    async fn receive(&mut self) -> Result<Bytes, Refusal> {
        let frame = self.body.frame().await.transpose();
        let frame = frame.map_err(|_| Code::OperationFailed.because("your upload broke off"))?;
        self.activity.note();
        // Trailers are headers that nobody has checked.
        let chunk = frame.and_then(|frame| frame.into_data().ok());
        self.has_ended = chunk.is_none() || self.body.is_end_stream();
        Ok(chunk.unwrap_or_default())
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match std::mem::take(&mut self.start) {
            start if start.is_empty() => Pin::new(&mut self.rest).poll_frame(context),
            start => Poll::Ready(Some(Ok(Frame::data(start)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.rest.size_hint().exact().map(|rest| rest + self.start.len() as u64);
        length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
