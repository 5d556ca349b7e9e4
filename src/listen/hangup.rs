//! Noticing that a client has left while it waits for us.
//!
//! The server lets a client close its sending half and still get its answer, so hyper does not
//! read while one is due. It does flush at every turn, and that is when this looks.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::clients::Client;

pub struct Watched<'a, S> {
    stream: S,
    client: &'a Client,
    /// What the look found in place of the end, for the next read.
    early: Option<u8>,
}

impl<'a, S> Watched<'a, S> {
    pub fn new(stream: S, client: &'a Client) -> Self {
        Self { stream, client, early: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Some(byte) = self.early.take_if(|_| into.remaining() > 0) else {
            return Pin::new(&mut self.stream).poll_read(context, into);
        };
        into.put_slice(&[byte]);
        // Alone, it would become a chunk, the next look would take another, and so on. If this read
        // fails, so will the next.
        let _ = Pin::new(&mut self.stream).poll_read(context, into);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Watched<'_, S> {
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        if self.early.is_none() && self.client.is_watched() {
            let mut byte = [0];
            let mut found = ReadBuf::new(&mut byte);
            if Pin::new(&mut self.stream).poll_read(context, &mut found)?.is_ready() {
                self.early = Some(*found.filled().first().ok_or(io::ErrorKind::ConnectionAborted)?);
                context.waker().wake_by_ref();
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
