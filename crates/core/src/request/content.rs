//! Multipart and raw bodies, which can hold files.

use std::borrow::Cow;

use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::arguments::{Arguments, scalar_text};
use super::{Wire, body};
use crate::manifest::{Style, Template};
use crate::model::Refusal;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
const ENDS_NAME: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');
const JSON: &str = "\r\nContent-Type: application/json";

/// The argument is a string or a file.
pub fn write_raw(index: usize, arguments: &Arguments, out: &mut Wire) -> Result<(), Refusal> {
    match arguments.get(index) {
        Some(Value::String(text)) => out.raw(text),
        Some(file) => out.raw(content(file, index, arguments)?),
        None => {}
    }
    Ok(())
}

/// Returns its Content-Type. The boundary is a digest of the parts, so that none can hold it, and so
/// that an approved call is the very one that was shown.
pub fn write_multipart(
    fields: &[(String, Template)],
    arguments: &Arguments,
    out: &mut Wire,
) -> Result<HeaderValue, Refusal> {
    let mut parts = Vec::new();
    for (key, template) in fields {
        let name = utf8_percent_encode(key, ENDS_NAME);
        let mut add = |more: &str, content: &[u8]| {
            let head = format!("Content-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n");
            parts.push([head.as_bytes(), content].concat());
        };
        match (template, template.constant().as_ref().and_then(scalar_text)) {
            (Template::Argument(index), _) => add_argument(*index, arguments, add)?,
            (_, Some(text)) => add("", text.as_bytes()),
            (_, None) => {
                let mut json = Wire::with_limit(usize::MAX);
                body::write_json(template, arguments, &mut json);
                add(JSON, json.without_secrets());
            }
        }
    }
    let digest = parts.iter().fold(Sha256::new(), Digest::chain_update).finalize();
    let boundary = const_hex::encode(&digest[..20]);
    for part in &parts {
        [b"--", boundary.as_bytes(), b"\r\n", part, b"\r\n"].iter().for_each(|it| out.raw(it));
    }
    out.raw(format!("--{boundary}--\r\n"));
    out.check_size()?;
    let label = format!("multipart/form-data; boundary={boundary}");
    Ok(label.try_into().expect("hex digits fit a header"))
}

/// A list is a part for each item, unless its style makes one text of it.
fn add_argument(
    index: usize,
    arguments: &Arguments,
    mut add: impl FnMut(&str, &[u8]),
) -> Result<(), Refusal> {
    let (param, Some(value)) = (arguments.param(index), arguments.get(index)) else {
        return Ok(());
    };
    if let Some(text) = arguments.styled(index)? {
        add(if param.style == Some(Style::Json) { JSON } else { "" }, text.as_bytes());
        return Ok(());
    }
    let takes_files = param.schema.takes_files();
    for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        match scalar_text(item) {
            Some(text) => add("", text.as_bytes()),
            None if item.is_null() => {}
            None if takes_files => {
                let name = item["name"].as_str().unwrap_or(&param.name);
                let label = item["type"].as_str().unwrap_or("application/octet-stream");
                let more = format!("; filename=\"{name}\"\r\nContent-Type: {label}");
                add(&more, &content(item, index, arguments)?);
            }
            None => add(JSON, item.to_string().as_bytes()),
        }
    }
    Ok(())
}

fn content<'v>(
    file: &'v Value,
    index: usize,
    arguments: &Arguments,
) -> Result<Cow<'v, [u8]>, Refusal> {
    let refuse = |why| arguments.refuse(index, why);
    match (file["text"].as_str(), file["base64"].as_str()) {
        (Some(text), None) => Ok(text.as_bytes().into()),
        (None, Some(encoded)) => BASE64
            .decode(encoded)
            .map(Cow::from)
            .map_err(|_| refuse("has a `base64` that is not standard base64 on one line")),
        _ => Err(refuse("is a file, so it must have either `text` or `base64`")),
    }
}
