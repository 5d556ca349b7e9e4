//! What is done with any response that the agent will not get.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::egress::{Download, Lease};
use crate::model::{Code, Refusal};

pub fn check_redirect(status: StatusCode) -> Result<(), Refusal> {
    if status.is_redirection() && status != StatusCode::NOT_MODIFIED {
        return Err(Code::RedirectNotAllowed.because(
            "the API answered with a redirect that is not followed; the operator may need to \
             correct the operation's URL",
        ));
    }
    Ok(())
}

/// Gets rid of a body that nobody may see, without making the agent wait for it. A short one is
/// read to its end, which saves the connection; a long or slow one costs the connection instead.
/// `upstream` is held until then, so that `lock` waits.
pub fn discard(mut body: Download, lease: Lease, upstream: &Arc<impl Send + Sync + 'static>) {
    let mut room: usize = 256 << 10;
    while !body.is_end_stream() {
        match body.frame().now_or_never() {
            None => {
                let upstream = upstream.clone();
                return drop(tokio::spawn(
                    discard_later(body, lease, room).map(move |_| drop(upstream)),
                ));
            }
            Some(None) => break,
            Some(Some(frame)) => match room_after(frame, room) {
                Some(left) => room = left,
                None => return,
            },
        }
    }
    lease.release();
}

async fn discard_later(mut body: Download, lease: Lease, mut room: usize) -> Option<()> {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(1);
    while let Some(frame) = tokio::time::timeout_at(deadline, body.frame()).await.ok()? {
        room = room_after(frame, room)?;
    }
    lease.release();
    Some(())
}

fn room_after<E>(frame: Result<hyper::body::Frame<Bytes>, E>, room: usize) -> Option<usize> {
    room.checked_sub(frame.ok()?.data_ref().map_or(0, Bytes::len))
}
