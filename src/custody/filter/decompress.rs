//! Reading a body as plain bytes, whatever the API compressed it with, up to a limit.

use std::io;
use std::pin::Pin;

use async_compression::tokio::bufread::{DeflateDecoder, GzipDecoder, ZlibDecoder};
use futures_util::TryStreamExt;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use crate::model::{Code, Refusal};

pub enum BodyError {
    UnknownEncoding,
    TooLarge(usize),
    /// It ended early, or its compression is damaged.
    Cut,
}

/// Returns the whole body or an error, and never a part that could pass for the whole.
pub async fn read_body(
    headers: &HeaderMap,
    body: Incoming,
    limit: usize,
) -> Result<Vec<u8>, BodyError> {
    let announced = hyper::body::Body::size_hint(&body).lower();
    let mut raw = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut plain = Vec::with_capacity(announced.min(1 << 20) as usize + 32);
    let reader = decoded(headers, &mut raw).await?;
    reader.take(limit as u64 + 1).read_to_end(&mut plain).await.map_err(|_| BodyError::Cut)?;
    if plain.len() > limit {
        return Err(BodyError::TooLarge(limit));
    }
    // A decoder stops at its own end mark, which need not be the end of the body.
    match raw.fill_buf().await {
        Ok([]) => Ok(plain),
        _ => Err(BodyError::Cut),
    }
}

/// A stream of the body's plain bytes. The API's choice counts, whatever we asked for.
async fn decoded<'a>(
    headers: &HeaderMap,
    mut raw: impl AsyncBufRead + Unpin + Send + 'a,
) -> Result<Pin<Box<dyn AsyncRead + Send + 'a>>, BodyError> {
    let first = raw.fill_buf().await.map_err(|_| BodyError::Cut)?.first().copied();
    let mut encodings = (headers.get_all(CONTENT_ENCODING).into_iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|name| name.trim_ascii().to_ascii_lowercase())
        .filter(|name| !name.is_empty() && name != b"identity");
    Ok(match (first, encodings.next().as_deref(), encodings.next()) {
        // The answer to a HEAD names an encoding and has no body.
        (None, _, _) | (_, None, _) => Box::pin(raw),
        (_, Some(b"gzip" | b"x-gzip"), None) => {
            let mut decoder = GzipDecoder::new(raw);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        // RFC 9110 means zlib's format by "deflate", and notes that some servers omit the wrapper.
        (Some(first), Some(b"deflate"), None) if first & 0x0f == 8 => {
            Box::pin(ZlibDecoder::new(raw))
        }
        (_, Some(b"deflate"), None) => Box::pin(DeflateDecoder::new(raw)),
        _ => return Err(BodyError::UnknownEncoding),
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
            BodyError::Cut => Code::OperationFailed.because("the API's answer was cut short or damaged"),
        }
    }
}
