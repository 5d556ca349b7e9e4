//! From the API's answer to the part of it that the agent may see.

mod decompress;
pub(super) mod failure;
mod filtered;
mod screen;
pub mod scrub;
mod select;

use std::collections::BTreeMap;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};
use serde::de::IgnoredAny;

pub use decompress::{BodyError, inflated, plain_chunks, read_body};
pub use filtered::Filtered;
pub(super) use filtered::Summary;
pub(super) use screen::{Screened, screen};
pub(super) use select::select;

use crate::manifest::Returns;
use crate::model::{Code, Refusal, without_bom};
use crate::scan::is_json;
use scrub::Scrubber;

/// A whole body, decompressed.
pub struct Body {
    pub bytes: Vec<u8>,
    pub is_success: bool,
    pub is_labelled_json: bool,
    /// Only the closing of the connection marked its end, so it may have been cut.
    pub is_unframed: bool,
}

pub fn is_labelled_json(headers: &HeaderMap) -> bool {
    let label = headers.get(CONTENT_TYPE).map_or(&[][..], |label| label.as_bytes());
    label.windows(4).any(|word| word.eq_ignore_ascii_case(b"json"))
}

/// `None` for UTF-8, and for a label that names no other charset.
///
/// An agent can often choose the label. Under a false one, an archive or a text would become other
/// characters that no check knows, and that the agent could turn back. So a body that the charset
/// cannot have written has none either.
pub fn charset(headers: &HeaderMap, body: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    let label = headers.get(CONTENT_TYPE)?.to_str().ok()?;
    let mut parameters = label.split(';').filter_map(|it| it.split_once('='));
    let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
    let charset = encoding_rs::Encoding::for_label(name.trim().trim_matches('"').as_bytes())
        .filter(|it| {
            *it != encoding_rs::UTF_8 && (it.is_ascii_compatible() || body.contains(&0))
        })?;
    let (text, is_malformed) = charset.decode_with_bom_removal(body);
    let is_binary = |byte: u8| byte < b' ' && !b"\t\n\x0c\r\x1b".contains(&byte);
    (!is_malformed && !text.bytes().any(is_binary)).then_some(charset)
}

pub fn decoded(bytes: &[u8], charset: &'static encoding_rs::Encoding) -> Vec<u8> {
    charset.decode_with_bom_removal(bytes).0.into_owned().into()
}

/// The ASCII values of these headers, joined as HTTP allows.
pub fn chosen<'n>(headers: &HeaderMap, names: &'n [HeaderName]) -> BTreeMap<&'n str, String> {
    let values =
        |name| Vec::from_iter(headers.get_all(name).iter().filter_map(|it| it.to_str().ok()));
    let all = names.iter().map(|name| (name.as_str(), values(name).join(", ")));
    all.filter(|(_, value)| !value.is_empty()).collect()
}

/// The JSON value to return as `data`. Scrubbing comes last, after every other transform.
pub fn data(mut body: Body, returns: &Returns, scrubber: &Scrubber) -> Result<Vec<u8>, Refusal> {
    if matches!(returns, Returns::Text) && body.is_success {
        return text(&body.bytes, scrubber).map(|text| scrubber.scrub_json(text));
    }
    let json = without_bom(&body.bytes).trim_ascii();
    if json.is_empty() {
        return Ok(b"null".to_vec());
    }
    let may_be_json = body.is_labelled_json || matches!(json[0], b'{' | b'[');
    let parsed = match (simdutf8::basic::from_utf8(json), returns) {
        (Ok(json), Returns::Fields(fields)) => select(json, fields).map(Some),
        (Ok(json), _) if may_be_json && is_json(json) => {
            let end = body.bytes.trim_ascii_end().len();
            let start = end - json.len();
            body.bytes.truncate(end);
            body.bytes.drain(..start);
            return Ok(scrubber.scrub_json(body.bytes));
        }
        // Only to learn whether it was cut.
        (Ok(json), _) if may_be_json => serde_json::from_str(json).map(|IgnoredAny| None),
        _ => Ok(None),
    };
    let promised_json = body.is_success && body.is_labelled_json;
    let value = match (parsed, returns) {
        (Ok(Some(value)), _) => value,
        (Err(error), _) if error.is_eof() && (promised_json || may_be_json && body.is_unframed) => {
            return Err(BodyError::Cut.into());
        }
        (_, Returns::Fields(_)) if promised_json => {
            return Err(Code::OperationFailed
                .because("the API's answer is not the valid JSON that it claims to be"));
        }
        // No field can be picked from text, and the text as a whole was not granted.
        (_, Returns::Fields(_)) => b"null".to_vec(),
        _ => text(&body.bytes, scrubber)?,
    };
    Ok(scrubber.scrub_json(value))
}

/// Binary data could be an archive with a key inside, where no scrubber would find it.
fn text(bytes: &[u8], scrubber: &Scrubber) -> Result<Vec<u8>, Refusal> {
    let text = String::from_utf8(scrubber.scrub(bytes)).map_err(|_| {
        Code::OperationFailed
            .because("the API's answer is not UTF-8 text, so it cannot be returned")
    })?;
    Ok(serde_json::Value::String(text).to_string().into_bytes())
}
