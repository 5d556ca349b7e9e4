//! The content encodings that the daemon can undo, in a request or in an answer.

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
}

/// Another encoding, or several.
pub struct UnknownCompression;

impl Compression {
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, UnknownCompression> {
        let names = |header| {
            (headers.get_all(header).into_iter())
                .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
                .map(|name| name.trim_ascii().to_ascii_lowercase())
        };
        let mut all = (names(CONTENT_ENCODING).chain(names(TRANSFER_ENCODING)))
            .filter(|name| !matches!(&name[..], b"" | b"identity" | b"chunked"));
        match (all.next().as_deref(), all.next()) {
            (None, _) => Ok(None),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Some(Self::Gzip)),
            (Some(b"deflate"), None) => Ok(Some(Self::Deflate)),
            _ => Err(UnknownCompression),
        }
    }

    /// RFC 9110 means zlib's format by "deflate", and notes that some senders omit the wrapper.
    pub fn has_zlib_wrapper(first_byte: u8) -> bool {
        first_byte & 0x0f == 8
    }
}
