//! How a passthrough request's body is to be read, if at all.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};

use crate::manifest::{Encoding, Header, Operation, Passthrough};
use crate::model::Refusal;
use crate::request::invalid;

pub enum Format {
    Json,
    /// JSON in which nothing is declared. Only `_method` is looked for.
    FreeJson,
    Form,
    /// With its boundary.
    Multipart(String),
}

impl Format {
    /// `None` if the body can pass unread.
    pub fn of(
        operation: &Operation,
        passthrough: &Passthrough,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, Refusal> {
        let is_free = passthrough.fields.is_empty() || operation.encoding == Encoding::Raw;
        if is_free && operation.method != Method::POST {
            return Ok(None);
        }
        let fixed = operation.headers.iter().find_map(|(name, header)| match header {
            Header::Fixed(label) if name == CONTENT_TYPE => Some(label),
            _ => None,
        });
        let (essence, parameter) = checked_label(fixed, headers)?;
        let encoding = exactly(&essence);
        // Some AWS services also speak a protocol in which a form's `Action` names what is done.
        if operation.headers.iter().any(|(name, _)| name == "x-amz-target")
            && !essence.starts_with("application/x-amz-")
            && encoding != Some(Encoding::Json)
        {
            return Err(invalid(
                "X-Amz-Target names this route's action, so its Content-Type must be AWS's JSON or CBOR".into(),
            ));
        }
        // Even where nothing is declared, a POST's form or JSON could have `_method`.
        let is_form = encoding == Some(Encoding::Form)
            || essence.starts_with("multipart/") && operation.encoding != Encoding::Multipart;
        if is_free && !is_form {
            let is_searched = may_be_json(&essence) && operation.encoding == Encoding::Json;
            if is_searched && !extends_ascii(parameter) {
                return Err(invalid("a JSON body's charset must be utf-8".into()));
            }
            return Ok(is_searched.then_some(Self::FreeJson));
        }
        if operation.encoding == Encoding::Raw {
            return Err(invalid(
                "this route's body is raw, so its Content-Type cannot be a form's; use application/octet-stream".into(),
            ));
        }
        refuse_other_multipart(&essence)?;

        // An API that does not know the label may ignore the body, and fall back on its defaults.
        if passthrough.governs_body()
            && (if fixed.is_some() { loosely(&essence) } else { encoding })
                != Some(operation.encoding)
        {
            return Err(invalid(format!(
                "this route's body is checked, so its Content-Type must be {}; the operator chooses that with `encoding`",
                operation.encoding.label()
            )));
        }
        Self::named(&essence, parameter, headers)
    }

    /// By the label of a finished request alone. `None` if that names no format with fields.
    pub fn of_label(headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let (essence, parameter) = checked_label(None, headers)?;
        Self::named(&essence, parameter, headers)
    }

    fn named(essence: &str, parameter: &str, headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        match loosely(essence) {
            Some(encoding) => Self::new(encoding, parameter, headers).map(Some),
            None if may_be_json(essence) => {
                Self::new(Encoding::Json, parameter, headers).map(|_| Some(Self::FreeJson))
            }
            None => Ok(None),
        }
    }

    pub fn encoding(&self) -> Encoding {
        match self {
            Self::Json | Self::FreeJson => Encoding::Json,
            Self::Form => Encoding::Form,
            Self::Multipart(_) => Encoding::Multipart,
        }
    }

    fn new(encoding: Encoding, parameter: &str, headers: &HeaderMap) -> Result<Self, Refusal> {
        if headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .any(|name| !name.as_bytes().eq_ignore_ascii_case(b"identity"))
        {
            return Err(invalid("this route's body is checked, so it cannot be compressed".into()));
        }
        match encoding {
            Encoding::Multipart => {
                boundary(parameter).map(|found| Self::Multipart(found.to_owned()))
            }
            _ if !is_utf8(parameter) => None,
            Encoding::Json => Some(Self::Json),
            Encoding::Form => Some(Self::Form),
            Encoding::Raw => None,
        }
        .ok_or_else(|| {
            invalid(
                "Content-Type may have charset=utf-8 or a plain boundary, and no other parameter"
                    .into(),
            )
        })
    }
}

/// Whether no server could take the body for anything but JSON in UTF-8.
pub fn is_plain_json(headers: &HeaderMap) -> bool {
    let (essence, parameter) = split(label_of(headers));
    exactly(&essence) == Some(Encoding::Json)
        && is_utf8(parameter)
        && !headers.contains_key(CONTENT_ENCODING)
}

/// Fails if a finished request has parts that a server could take for fields, and that we do not read.
pub fn check_multipart(headers: &HeaderMap) -> Result<(), Refusal> {
    refuse_other_multipart(&split(label_of(headers)).0)
}

/// Rack reads `multipart/mixed` and `multipart/related` as forms, with any method.
fn refuse_other_multipart(essence: &str) -> Result<(), Refusal> {
    if essence.starts_with("multipart/") && loosely(essence).is_none() {
        return Err(invalid("a multipart body must be multipart/form-data".into()));
    }
    Ok(())
}

/// As [`split`] gives it, unless servers would differ on what it names. `fixed` is the operator's.
fn checked_label<'h>(
    fixed: Option<&'h HeaderValue>,
    headers: &'h HeaderMap,
) -> Result<(String, &'h str), Refusal> {
    let label = match (fixed, &headers.get_all(CONTENT_TYPE).iter().collect::<Vec<_>>()[..]) {
        (Some(label), _) | (None, &[label]) => label.to_str().unwrap_or("?"),
        (None, []) => "",
        (None, _) => return Err(invalid("the request has Content-Type twice".into())),
    };
    let (essence, parameter) = split(label);
    // Some servers cut a label at a comma or a space, and take an empty one for a form's.
    if !essence.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/+-._".contains(&byte))
        || essence.is_empty() && headers.contains_key(CONTENT_TYPE)
        || names_json(parameter) && !(may_be_json(&essence) || essence.starts_with("multipart/"))
    {
        return Err(invalid("Content-Type must be one media type".into()));
    }
    Ok((essence, parameter))
}

/// Whether what follows the `;` of a Content-Type leaves ASCII as it is.
fn extends_ascii(parameters: &str) -> bool {
    let parameters = parameters.to_ascii_lowercase();
    parameters.split("charset").skip(1).all(|rest| {
        let name = rest.split(';').next().unwrap_or_default().trim_matches([' ', '=', '"']);
        ["utf-8", "utf8", "us-ascii", "iso-8859-1"].contains(&name)
    })
}

fn label_of(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|label| label.to_str().ok()).unwrap_or_default()
}

/// The media type in lower case, and what follows it.
fn split(label: &str) -> (String, &str) {
    let (essence, parameter) = label.split_once(';').unwrap_or((label, ""));
    (essence.trim().to_ascii_lowercase(), parameter)
}

fn exactly(essence: &str) -> Option<Encoding> {
    [Encoding::Json, Encoding::Form, Encoding::Multipart]
        .into_iter()
        .find(|known| known.label() == essence)
}

fn loosely(essence: &str) -> Option<Encoding> {
    let is_sequence = ["ndjson", "jsonl", "json-seq"].iter().any(|end| essence.ends_with(end));
    exactly(essence).or((essence.contains("json") && !is_sequence).then_some(Encoding::Json))
}

/// Laravel takes any label with `/json` in it for JSON, also that of a sequence.
fn may_be_json(essence: &str) -> bool {
    loosely(essence) == Some(Encoding::Json) || essence.contains("/json")
}

/// Laravel also looks for that in what follows the `;`.
fn names_json(parameter: &str) -> bool {
    ["/json", "+json"].iter().any(|it| parameter.to_ascii_lowercase().contains(it))
}

/// Whether what follows the `;` of a Content-Type leaves the text UTF-8.
pub fn is_utf8(parameter: &str) -> bool {
    ["", "charset=utf-8", "charset=\"utf-8\""]
        .iter()
        .any(|known| parameter.trim().eq_ignore_ascii_case(known))
}

fn boundary(parameter: &str) -> Option<&str> {
    let written = parameter.trim().strip_prefix("boundary=")?;
    let bare = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(written);
    let is_plain =
        bare.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+'".contains(&byte));
    (is_plain && (1..=70).contains(&bare.len())).then_some(bare)
}
