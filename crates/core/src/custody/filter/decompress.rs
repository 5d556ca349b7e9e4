//! Reading a body as plain bytes, whatever the API compressed it with, up to a limit.

use std::io;
use std::pin::{Pin, pin};

use async_compression::tokio::bufread::{DeflateDecoder, GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::custody::egress::Download;
use crate::gate::MemoryPermit;
use crate::model::{Code, Compression, Refusal, UnknownCompression};
use crate::schedule::{COPYING_SPEED, offload};

/// What has just been read is in the cache, so copying it costs less than a hand-off to a worker.
const ONE_READ: usize = 64 << 10;

pub enum BodyError {
    UnknownEncoding,
    TooLarge(usize),
    /// It ended early, or its compression is damaged.
    Cut,
    Refused(Refusal),
}

/// Returns the whole body or an error, and never a part that could pass for the whole.
pub async fn read_body(
    headers: &HeaderMap,
    body: Download,
    limit: usize,
    memory: &mut MemoryPermit,
) -> Result<Vec<u8>, BodyError> {
    let encoding = match Compression::of_answer(headers) {
        // The answer to a HEAD names an encoding and has no body.
        Err(unknown) => {
            let is_empty = reader(body).fill_buf().await.map_err(|_| BodyError::Cut)?.is_empty();
            return if is_empty { Ok(Vec::new()) } else { Err(unknown.into()) };
        }
        Ok(encoding) => encoding,
    };
    let mut plain = Vec::with_capacity(body.size_hint().lower().min(1 << 20) as usize);
    let is_compressed = encoding.is_some();
    let mut chunks = pin!(plain_chunks(encoding, body));
    while let Some(chunk) = chunks.try_next().await? {
        let length = plain.len() + chunk.len();
        if length > limit {
            return Err(BodyError::TooLarge(limit));
        }
        memory.receive(length).map_err(BodyError::Refused)?;
        // Little on the wire can inflate to much, with no wait in between. A buffer that grows is
        // copied whole.
        let copied = if length > plain.capacity() { length } else { chunk.len().min(ONE_READ) };
        offload(if is_compressed { length } else { copied / COPYING_SPEED }).await;
        plain.extend_from_slice(&chunk);
    }
    Ok(plain)
}

/// The body's plain bytes as they arrive. It ends in an error if the body was cut.
pub fn plain_chunks(
    encoding: Option<Compression>,
    body: Download,
) -> impl Stream<Item = Result<Bytes, BodyError>> {
    let Some(encoding) = encoding else {
        return body.into_data_stream().map_err(|_| BodyError::Cut).left_stream();
    };
    inflated(encoding, body.into_data_stream().map_err(io::Error::other)).right_stream()
}

pub fn inflated(
    encoding: Compression,
    raw: impl Stream<Item = io::Result<Bytes>> + Unpin + Send + 'static,
) -> BoxStream<'static, Result<Bytes, BodyError>> {
    let chunks = |plain| ReaderStream::with_capacity(plain, 32 << 10).map_err(|_| BodyError::Cut);
    decoded(encoding, StreamReader::new(raw)).map_ok(chunks).try_flatten_stream().boxed()
}

fn reader(body: Download) -> impl AsyncBufRead + Unpin + Send {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}

async fn decoded<'a>(
    encoding: Compression,
    mut raw: impl AsyncBufRead + Unpin + Send + 'a,
) -> Result<Pin<Box<dyn AsyncRead + Send + 'a>>, BodyError> {
    /// A decoder would stop at its first end mark, which need not be the end of the body.
    macro_rules! to_the_end {
        ($decoder:expr) => {{
            let mut decoder = $decoder;
            decoder.multiple_members(true);
            Box::pin(decoder)
        }};
    }

    let Some(first) = raw.fill_buf().await.map_err(|_| BodyError::Cut)?.first().copied() else {
        return Ok(Box::pin(raw));
    };
    Ok(match encoding {
        Compression::Gzip => to_the_end!(GzipDecoder::new(raw)),
        Compression::Deflate if Compression::has_zlib_wrapper(first) => {
            to_the_end!(ZlibDecoder::new(raw))
        }
        Compression::Deflate => to_the_end!(DeflateDecoder::new(raw)),
    })
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::UnknownEncoding => Code::OperationFailed
                .because("the API's answer has a content encoding that cannot be checked for secrets"),
            BodyError::TooLarge(limit) => Code::OperationResponseTooLarge.because(format!(
                "the API's answer is over the limit of {limit} bytes; ask for less, such as a smaller page"
            )),
            BodyError::Refused(refusal) => refusal,
            BodyError::Cut => Code::OperationFailed.because("the API's answer was cut short or damaged"),
        }
    }
}

impl From<UnknownCompression> for BodyError {
    fn from(_: UnknownCompression) -> Self {
        Self::UnknownEncoding
    }
}

impl From<UnknownCompression> for Refusal {
    fn from(unknown: UnknownCompression) -> Self {
        BodyError::from(unknown).into()
    }
}
