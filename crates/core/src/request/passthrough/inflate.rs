//! A compressed body as the API will read it, in pieces, to be searched for secrets.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;

use super::findings::Findings;
use super::{Content, PassthroughRequest, object};
use crate::manifest::Listen;
use crate::model::{Code, Compression, Refusal, aws_chunked};

const PIECE: usize = 2 << 20;
/// Each piece repeats so much of the last, which is twice the largest secret in hex.
const OVERLAP: usize = 256 << 10;
/// A body may inflate to this many times `max_checked_body`.
const GROWTH: usize = 8;
/// For a JSON object that inflates. One name in it can be as long, and is then in memory.
const LONGEST_JSON: u64 = 64 << 20;

fn reader(compression: Compression, body: &[u8]) -> Box<dyn Read + '_> {
    match (compression, body.first()) {
        (Compression::Gzip, _) => Box::new(MultiGzDecoder::new(body)),
        (Compression::Deflate, Some(first)) if Compression::has_zlib_wrapper(*first) => {
            Box::new(ZlibDecoder::new(body))
        }
        (Compression::Deflate, _) => Box::new(DeflateDecoder::new(body)),
    }
}

impl PassthroughRequest<'_> {
    pub fn can_be_inflated(&self) -> bool {
        Compression::is_in_request(self.headers)
    }

    /// Of a damaged body, `search` gets as much as can be read.
    pub fn search_inflated(
        &self,
        limits: &Listen,
        mut search: impl FnMut(&[u8]) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (Content::Whole(body), true) = (self.content, self.can_be_inflated()) else {
            return Ok(());
        };
        let compression = (aws_chunked::compression(self.headers).ok().flatten())
            .ok_or_else(|| Code::InvalidArguments.because("a body may be compressed only once"))?;
        let body = match aws_chunked::is_named(self.headers) {
            true => Cow::Owned(aws_chunked::content(body).ok_or_else(|| {
                Code::InvalidArguments.because("the body is labelled aws-chunked, and is not")
            })?),
            false => Cow::Borrowed(&body[..]),
        };
        let mut reader = reader(compression, &body);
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

    /// Checks the names at the top of a JSON object, which some servers take for the query's.
    pub(super) fn search_inflated_keys(&self, findings: &mut Findings) -> Result<(), Refusal> {
        match Compression::of_request(self.headers) {
            Ok(None) => Ok(()),
            Ok(Some(compression)) => {
                let mut plain = reader(compression, self.body_so_far()).take(LONGEST_JSON);
                let searched = object::search_keys_in(&mut plain, findings);
                let why = "a JSON object may inflate to at most 64 MiB";
                if plain.limit() == 0 { Err(Code::RequestTooLarge.because(why)) } else { searched }
            }
            Err(_) => Err(Code::InvalidArguments.because(
                "a JSON body may be compressed only once, with gzip or deflate; the operator can set encoding = \"raw\"",
            )),
        }
    }
}
