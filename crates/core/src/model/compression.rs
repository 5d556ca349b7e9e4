//! The content encodings that the daemon can undo, in a request or in an answer.

use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName};

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
}

/// Another encoding, or several.
pub struct UnknownCompression;

impl Compression {
    pub fn of_answer(headers: &HeaderMap) -> Result<Option<Self>, UnknownCompression> {
        Self::only(names(headers, CONTENT_ENCODING).chain(names(headers, TRANSFER_ENCODING)))
    }

    /// A request's transfer encoding does not go on to the API.
    pub fn of_request(headers: &HeaderMap) -> Result<Option<Self>, UnknownCompression> {
        Self::only(names(headers, CONTENT_ENCODING))
    }

    /// Whether a request names one, if only among other encodings.
    pub fn is_in_request(headers: &HeaderMap) -> bool {
        names(headers, CONTENT_ENCODING).any(|name| Self::named(&name).is_some())
    }

    pub(super) fn only(
        mut names: impl Iterator<Item = Vec<u8>>,
    ) -> Result<Option<Self>, UnknownCompression> {
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            (Some(name), None) => Self::named(&name).map(Some).ok_or(UnknownCompression),
            _ => Err(UnknownCompression),
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    /// RFC 9110 means zlib's format by "deflate", and notes that some senders omit the wrapper.
    pub fn has_zlib_wrapper(first_byte: u8) -> bool {
        first_byte & 0x0f == 8
    }
}

/// In lower case, and without those that compress nothing.
pub(super) fn names(headers: &HeaderMap, header: HeaderName) -> impl Iterator<Item = Vec<u8>> {
    (headers.get_all(header).into_iter())
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|name| name.trim_ascii().to_ascii_lowercase())
        .filter(|name| !matches!(&name[..], b"" | b"identity" | b"chunked"))
}
