//! Requests for a range of bytes. A secret could lie across either end of one, so more is asked
//! for, and cut off again once it has been scrubbed.

use std::ops::Range;

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::response::Parts;
use http::{HeaderName, Method, StatusCode};

use super::egress::Outgoing;
use super::filter::BodyError;
use crate::model::{Code, Compression, Refusal};
use crate::request::Draft;

/// Azure's SDKs send this in place of `Range`.
const AZURE_RANGE: HeaderName = HeaderName::from_static("x-ms-range");
/// They would describe the wider range.
const DIGESTS: [&str; 3] = ["content-md5", "content-digest", "x-ms-content-crc64"];

/// What a request says about ranges, which is mostly nothing.
pub struct RangeRequest {
    asked: Option<(HeaderName, Asked)>,
    /// How many more bytes are needed on each side.
    margin: u64,
    has_answer_body: bool,
}

#[derive(Clone, Copy)]
enum Asked {
    /// The first byte and perhaps the last.
    From(u64, Option<u64>),
    /// So many bytes at the end.
    Last(u64),
}

/// Which bytes of an answer's body are the agent's.
pub struct Slice {
    pub shown: Range<u64>,
    /// How many the API says that it sends.
    length: u64,
}

impl RangeRequest {
    /// `reach` gives the most bytes that one secret can take.
    pub fn of(draft: &Draft, reach: impl FnOnce() -> usize) -> Result<Self, Refusal> {
        let method = &draft.operation().method;
        // On a write, it can say where the body goes.
        let is_download = method == Method::POST || method.is_safe() && method != Method::HEAD;
        let is_range = |name: &HeaderName| {
            name == RANGE && is_download || name == AZURE_RANGE && method == Method::GET
        };
        let mut given = (draft.plain_headers().filter(|(name, _)| is_range(name)))
            // Some APIs page through lists with other units.
            .filter_map(|(name, value)| Some((name, after_unit(value.to_str().ok()?)?)));
        let asked = match (given.next(), given.next()) {
            (None, _) => None,
            (Some((name, text)), None) => {
                Some((name.clone(), Asked::parse(text).ok_or_else(not_one_range)?))
            }
            _ => return Err(not_one_range()),
        };
        let margin = if asked.is_some() { reach() as u64 } else { 0 };
        Ok(Self { asked, margin, has_answer_body: method != Method::HEAD })
    }

    pub fn extra_bytes(&self) -> usize {
        2 * self.margin as usize
    }

    pub fn widen(&self, mut outgoing: Outgoing) -> Outgoing {
        let Some((name, asked)) = &self.asked else { return outgoing };
        let more = |bytes: u64| bytes.saturating_add(self.margin).min(i64::MAX as u64);
        let wider = match *asked {
            Asked::Last(count) => format!("bytes=-{}", more(count)),
            Asked::From(first, last) => {
                let last = last.map(|last| more(last).to_string()).unwrap_or_default();
                format!("bytes={}-{last}", first.saturating_sub(self.margin))
            }
        };
        outgoing.headers.insert(name, wider.parse().expect("digits fit a header"));
        outgoing
    }

    /// Makes the head describe what the agent asked for. `None` if it gets the whole body.
    pub fn narrow(&self, head: &mut Parts) -> Result<Option<Slice>, Refusal> {
        let stated = head.headers.get(CONTENT_RANGE).map(|value| value.to_str().unwrap_or("bytes"));
        let is_partial = head.status == StatusCode::PARTIAL_CONTENT;
        let (got, total) = match stated.map(after_unit) {
            _ if !self.has_answer_body || !is_partial && head.status != StatusCode::OK => {
                return Ok(None);
            }
            None if is_partial => return Err(unchecked_part()),
            None | Some(None) => return Ok(None),
            Some(Some(text)) => content_range(text).ok_or_else(unchecked_part)?,
        };
        // A slice of compressed bytes cannot be read, and so cannot be scrubbed.
        if Compression::of_answer(&head.headers)?.is_some() {
            return Err(BodyError::UnknownEncoding.into());
        }
        let is_whole = got.start == 0 && total == Some(got.end);
        let Some((_, asked)) = self.asked.as_ref().filter(|_| is_partial || !is_whole) else {
            return if is_whole { Ok(None) } else { Err(unchecked_part()) };
        };

        let wanted = asked.within(total).ok_or_else(unchecked_part)?;
        let start = if got.start == 0 { 0 } else { got.start.saturating_add(self.margin) };
        let end =
            if total == Some(got.end) { got.end } else { got.end.saturating_sub(self.margin) };
        let (shown, stated) = match total {
            Some(total) if wanted.start >= total => {
                head.status = StatusCode::RANGE_NOT_SATISFIABLE;
                (0..0, format!("bytes */{total}"))
            }
            _ if (start..end).contains(&wanted.start) => {
                let end = end.min(wanted.end);
                let total = total.map_or("*".into(), |total| total.to_string());
                let stated = format!("bytes {}-{}/{total}", wanted.start, end - 1);
                (wanted.start - got.start..end - got.start, stated)
            }
            _ => return Err(unchecked_part()),
        };
        head.headers.insert(CONTENT_RANGE, stated.parse().expect("digits fit a header"));
        head.headers.insert(CONTENT_LENGTH, (shown.end - shown.start).into());
        DIGESTS.iter().for_each(|name| drop(head.headers.remove(*name)));
        Ok(Some(Slice { shown, length: got.end - got.start }))
    }
}

impl Slice {
    /// With less, the margin would be missing.
    pub fn check_length(&self, received: u64) -> Result<(), BodyError> {
        (received == self.length).then_some(()).ok_or(BodyError::Cut)
    }
}

impl Asked {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix('=')?.trim().split_once('-')? {
            ("", count) => Some(Self::Last(number(count)?)),
            (first, "") => Some(Self::From(number(first)?, None)),
            (first, last) => {
                let (first, last) = (number(first)?, number(last)?);
                (first <= last).then_some(Self::From(first, Some(last)))
            }
        }
    }

    fn within(self, total: Option<u64>) -> Option<Range<u64>> {
        match self {
            Self::From(first, last) => {
                Some(first..last.map_or(u64::MAX, |last| last.saturating_add(1)))
            }
            Self::Last(count) => total.map(|total| total.saturating_sub(count)..total),
        }
    }
}

/// `None` unless the unit is bytes.
fn after_unit(text: &str) -> Option<&str> {
    let (unit, rest) = text.trim_start().split_at_checked(5)?;
    unit.eq_ignore_ascii_case("bytes").then(|| rest.trim())
}

/// `FIRST-LAST/TOTAL`, in which the total may be `*`.
fn content_range(text: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (span, total) = text.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    let (span, total) = (
        number(first)?..number(last)?.checked_add(1)?,
        if total == "*" { None } else { Some(number(total)?) },
    );
    (!span.is_empty() && total.is_none_or(|total| span.end <= total)).then_some((span, total))
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn not_one_range() -> Refusal {
    Code::InvalidArguments
        .because("ask for one range of bytes at a time, as in `Range: bytes=0-1023`")
}

fn unchecked_part() -> Refusal {
    Code::OperationFailed.because(
        "the API answered with a part whose ends cannot be checked for secrets; ask for the whole, \
         or for one `Range` of bytes",
    )
}
