//! The framing in which AWS's SDKs upload a body that is followed by its checksum.

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use httparse::Status;

use super::compression::{Compression, UnknownCompression, names};

const NAME: &[u8] = b"aws-chunked";

pub fn is_named(headers: &HeaderMap) -> bool {
    names(headers, CONTENT_ENCODING).any(|name| name == NAME)
}

/// That of what the chunks hold.
pub fn compression(headers: &HeaderMap) -> Result<Option<Compression>, UnknownCompression> {
    Compression::only(names(headers, CONTENT_ENCODING).filter(|name| name != NAME))
}

/// What the chunks hold, or `None` if the framing is broken.
pub fn content(mut framed: &[u8]) -> Option<Vec<u8>> {
    let mut content = Vec::with_capacity(framed.len());
    loop {
        let Ok(Status::Complete((head, size))) = httparse::parse_chunk_size(framed) else {
            return None;
        };
        if size == 0 {
            return Some(content);
        }
        let (chunk, rest) = framed[head..].split_at_checked(size.try_into().ok()?)?;
        content.extend_from_slice(chunk);
        framed = rest.strip_prefix(b"\r\n")?;
    }
}
