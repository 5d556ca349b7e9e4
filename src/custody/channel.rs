//! The way to one service: its connections out, and its scrubber for what comes back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::Session;
use super::credentials::Credentials;
use super::egress::{Dialer, Lease, Pool, Progress};
use super::filter::scrub::Scrubber;
use super::filter::{self, Body};
use super::vault::Content;
use crate::manifest::{Manifest, Returns, SecretUse, Service};
use crate::model::{Code, Refusal};
use crate::request::Draft;

/// A larger body is filtered on another thread, so that it holds up no other call.
const FILTER_INLINE: usize = 256 << 10;

pub struct Channel {
    pool: Arc<Pool>,
    scrubber: Scrubber,
    /// Dropped last. Work that outlives its call holds the channel, and so `lock` waits for it.
    _session: Arc<Session>,
}

impl Channel {
    pub fn new(
        service: &Arc<Service>,
        manifest: &Manifest,
        content: &Content,
        session: &Arc<Session>,
    ) -> Self {
        // What one operation sends, another may read back, so all of the service's secrets count.
        let uses: &[SecretUse] = &manifest.secrets_by_service[service.index];
        let values: BTreeSet<&str> = uses
            .iter()
            .filter_map(|wanted| Some(content.secret_for(wanted).ok()?.expose()))
            .collect();
        let to = |host| Credentials { content, uses, host };
        let login = (service.login.iter())
            .filter(|login| login.0.secrets().next().is_some())
            .find_map(|login| to(&service.endpoint.host).render(&login.0).ok());
        let as_sent = login.as_ref().map(|login| BASE64_STANDARD.encode(login));
        // If this fails, so does every call of the service, before it gets here.
        let proxy_authorization = (service.proxy.as_ref())
            .and_then(|proxy| to(&proxy.endpoint.host).basic(proxy.login.as_ref()?).ok());
        Self {
            pool: Pool::new(Dialer::new(service.clone(), proxy_authorization)),
            scrubber: Scrubber::new(
                values.into_iter().chain(login.as_deref()).chain(as_sent.as_deref()),
            ),
            _session: session.clone(),
        }
    }

    /// Sends the request, and returns the data that the operation allows, if any.
    pub async fn exchange(
        self: &Arc<Self>,
        draft: &Draft<'_>,
        content: &Content,
        progress: &mut Progress,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        let operation = draft.operation();
        let host = &operation.service.endpoint.host;
        let credentials = Credentials { content, uses: &operation.secrets, host };
        let (response, lease) = self.pool.send(|| credentials.attach(draft), progress).await?;
        let (head, body) = response.into_parts();
        progress.status = Some(head.status.as_u16());

        if head.status.is_redirection() && head.status != StatusCode::NOT_MODIFIED {
            discard(body, lease, self);
            return Err(Code::RedirectNotAllowed.because(
                "the API answered with a redirect, and none is ever followed; the operator may \
                 need to correct the operation's URL",
            ));
        }
        if matches!(operation.returns, Returns::Ok | Returns::Status) {
            discard(body, lease, self);
            return Ok(None);
        }
        let is_framed =
            [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|h| head.headers.contains_key(h));
        let body = Body {
            bytes: filter::read_body(&head.headers, body, operation.max_response).await?,
            is_success: head.status.is_success(),
            is_labelled_json: filter::is_labelled_json(&head.headers),
            is_unframed: !is_framed && head.version < Version::HTTP_2,
        };
        lease.release();
        self.filter(body, &operation.returns).await.map(Some)
    }

    async fn filter(self: &Arc<Self>, body: Body, returns: &Returns) -> Result<Vec<u8>, Refusal> {
        if body.bytes.len() <= FILTER_INLINE {
            return filter::data(&body, returns, &self.scrubber);
        }
        let (channel, returns) = (self.clone(), returns.clone());
        let filtering = tokio::task::spawn_blocking(move || {
            let data = filter::data(&body, &returns, &channel.scrubber);
            crate::sys::wipe_stack();
            data
        });
        filtering
            .await
            .map_err(|_| Code::OperationFailed.because("the answer could not be filtered"))?
    }

    pub fn sweep(&self) {
        self.pool.sweep();
    }
}

/// Gets rid of a body that nobody may see, without making the agent wait for it. A short one is
/// read to its end, which saves the connection; a long or slow one costs the connection instead.
fn discard(mut body: Incoming, lease: Lease, channel: &Arc<Channel>) {
    let mut room: usize = 256 << 10;
    while !body.is_end_stream() {
        match body.frame().now_or_never() {
            None => {
                let channel = channel.clone();
                return drop(tokio::spawn(
                    discard_later(body, lease, room).map(move |_| drop(channel)),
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

async fn discard_later(mut body: Incoming, lease: Lease, mut room: usize) -> Option<()> {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(1);
    while let Some(frame) = tokio::time::timeout_at(deadline, body.frame()).await.ok()? {
        room = room_after(frame, room)?;
    }
    lease.release();
    Some(())
}

fn room_after(
    frame: hyper::Result<hyper::body::Frame<bytes::Bytes>>,
    room: usize,
) -> Option<usize> {
    room.checked_sub(frame.ok()?.data_ref().map_or(0, bytes::Bytes::len))
}
