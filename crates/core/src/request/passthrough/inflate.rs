//! A compressed body as the API will read it, in pieces, to be searched for secrets.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;

use super::{Content, PassthroughRequest};
use crate::manifest::Listen;
use crate::model::{Code, Refusal};

const PIECE: usize = 2 << 20;
/// Each piece repeats so much of the last, which is twice the largest secret in hex.
const OVERLAP: usize = 256 << 10;
/// A body may inflate to this many times `max_checked_body`.
const GROWTH: usize = 8;

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Deflate,
}

impl Compression {
    fn reader(self, body: &[u8]) -> Box<dyn Read + '_> {
        match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(body)),
            Self::Deflate => Box::new(ZlibDecoder::new(body)),
        }
    }
}

impl PassthroughRequest<'_> {
    pub fn can_be_inflated(&self) -> bool {
        self.compression().is_some()
    }

    /// Of a damaged body, `search` gets as much as can be read.
    pub fn search_inflated(
        &self,
        limits: &Listen,
        mut search: impl FnMut(&[u8]) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (Content::Whole(body), Some(compression)) = (self.content, self.compression()) else {
            return Ok(());
        };
        let mut reader = compression.reader(body);
        let (mut piece, mut total, most) =
            (Vec::new(), 0, limits.max_checked_body.saturating_mul(GROWTH));
        loop {
            piece.drain(..piece.len().saturating_sub(OVERLAP));
            let repeated = piece.len();
            let read = reader.by_ref().take(PIECE as u64).read_to_end(&mut piece);
            total += piece.len() - repeated;
            if total > most {
                return Err(Code::RequestTooLarge
                    .because(format!("a compressed body may inflate to at most {most} bytes")));
            }
            search(&piece)?;
            if read.ok() != Some(PIECE) {
                return Ok(());
            }
        }
    }

    /// So much of the body as the API will read it, or less if no more can be read.
    pub(super) fn plain_start(&self, length: usize) -> Result<Cow<'_, [u8]>, Refusal> {
        match Vec::from_iter(self.headers.get_all(CONTENT_ENCODING))[..] {
            [] => Ok(self.body_so_far().into()),
            // Some servers take any other spelling for none.
            [name] if name == "gzip" => {
                let (mut start, reader) = (Vec::new(), MultiGzDecoder::new(self.body_so_far()));
                let _ = reader.take(length as u64).read_to_end(&mut start);
                Ok(start.into())
            }
            _ => Err(Code::InvalidArguments
                .because("this route's body may be compressed only once, and with gzip")),
        }
    }

    fn compression(&self) -> Option<Compression> {
        let name = self.headers.get(CONTENT_ENCODING)?.as_bytes().to_ascii_lowercase();
        match &name[..] {
            b"gzip" | b"x-gzip" => Some(Compression::Gzip),
            b"deflate" => Some(Compression::Deflate),
            _ => None,
        }
    }
}
