//! What an object store needs beyond other APIs.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::IF_NONE_MATCH;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use parking_lot::Mutex;

use super::{Monitor, SCRUBBING_SPEED};
use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::egress::{Download, Outgoing, Progress};
use crate::custody::filter::{self, BodyError, scrub};
use crate::model::{Code, Compression, Refusal};
use crate::request::Draft;
use crate::schedule::offload;

/// A decoder keeps less than this of its output to itself.
const DECODER_LAG: u64 = 64 << 10;
/// So much of a compressed object may wait for its text to be checked.
const MOST_HELD: usize = 16 << 20;

/// S3 refuses a copy onto an object that exists, if the request says `If-None-Match: *`. MinIO and
/// others copy all the same, so the daemon looks first.
pub async fn check_copy(client: &AuthenticatedClient, copy: &Outgoing) -> Result<(), Refusal> {
    let only_creates = copy.headers.get(IF_NONE_MATCH).is_some_and(|value| value == "*");
    if !(only_creates && copy.headers.contains_key("x-amz-copy-source")) {
        return Ok(());
    }
    let is_kept =
        |name: &str| ["host", "user-agent", "x-amz-expected-bucket-owner"].contains(&name);
    let headers = copy.headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    let head = Outgoing {
        method: Method::HEAD,
        target: copy.target.path().parse().expect("it is a part of a target"),
        headers: HeaderMap::from_iter(headers.map(|(name, value)| (name.clone(), value.clone()))),
        body: Either::Left(Full::default()),
    };
    let (answer, lease) = client.send(|| Ok(head.clone()), &mut Progress::default()).await?;
    lease.release();
    match answer.status() {
        StatusCode::NOT_FOUND => Ok(()),
        StatusCode::OK => Err(exists()),
        status => Err(Code::OperationFailed.because(format!(
            "a copy may only create an object, and the API answered {status} when asked whether this one exists"
        ))),
    }
}

/// Whether the operator has a write only create, and its client does not know. The aws CLI would
/// take S3's own refusal for a file that it was told to skip, and report success.
pub fn creates_unasked(draft: &Draft) -> bool {
    let is_set = draft.header_values(IF_NONE_MATCH).any(|value| value == "*");
    is_set && draft.headers().iter().all(|(name, _)| name != IF_NONE_MATCH)
}

pub fn exists() -> Refusal {
    Code::ObjectExists
        .because("an object with this key exists, and this route only creates; use another key")
}

/// The compressed bytes that wait, each with how much text had come out before the next was read.
#[derive(Default)]
struct Held {
    chunks: VecDeque<(Bytes, Option<u64>)>,
    size: usize,
}

/// An object that is stored compressed, byte for byte. Each part goes on once all the text that it
/// gives is known to have no secret. A mask cannot be put there, so a secret ends it in an error.
pub fn as_stored<'a>(
    encoding: Compression,
    body: Download,
    scrubbing: scrub::Stream,
    (monitor, is_text): (&'a impl Monitor, bool),
) -> impl Stream<Item = Result<Bytes, BodyError>> + 'a {
    let held = Arc::new(Mutex::new(Held::default()));
    let noting = held.clone();
    let raw = body.into_data_stream().map_err(std::io::Error::other).map(move |chunk| {
        let (chunk, held) = (chunk?, &mut *noting.lock());
        held.size += chunk.len();
        held.chunks.push_back((chunk.clone(), None));
        (held.size <= MOST_HELD).then_some(chunk).ok_or(std::io::ErrorKind::InvalidData.into())
    });
    // `None` is the end.
    let plain = filter::inflated(encoding, raw).map_ok(Some).chain(stream::iter([Ok(None)]));
    let (mut scrubbing, mut inflated, mut checked) = (scrubbing, 0, 0);
    let checked = plain.map(move |piece| {
        let (piece, mut text): (Option<Bytes>, _) = (piece?, Vec::new());
        match &piece {
            Some(piece) => scrubbing.push(piece, &mut text),
            None => scrubbing.finish(&mut text),
        }
        if scrubbing.masked() > 0 {
            return Err(BodyError::Refused(Code::OperationFailed.because(
                "this object holds a secret, which cannot be masked since it is stored compressed",
            )));
        }
        inflated += piece.as_ref().map_or(0, Bytes::len) as u64;
        checked += text.len() as u64;
        Ok((held.lock().release(inflated, piece.map(|_| checked)), text))
    });
    checked.and_then(move |(released, text)| async move {
        offload(text.len() / SCRUBBING_SPEED).await;
        monitor.review(&text, is_text).await.map_err(BodyError::Refused)?;
        Ok(released)
    })
}

impl Held {
    /// `checked` is how much text has no secret, or `None` once that is all of it.
    fn release(&mut self, inflated: u64, checked: Option<u64>) -> Bytes {
        // The decoder is done with all but the last.
        let done = self.chunks.iter_mut().rev().skip(1).take_while(|(_, end)| end.is_none());
        done.for_each(|(_, end)| *end = Some(inflated + DECODER_LAG));
        let is_free = |(_, end): &mut (Bytes, Option<u64>)| {
            checked.is_none_or(|checked| end.is_some_and(|end| end <= checked))
        };
        let free = std::iter::from_fn(|| self.chunks.pop_front_if(is_free));
        let released = Vec::from_iter(free.map(|(chunk, _)| chunk)).concat();
        self.size -= released.len();
        released.into()
    }
}
