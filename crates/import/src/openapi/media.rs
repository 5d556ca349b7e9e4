//! The media types that a body can be sent in.

use crate::convert::{Converted, brief, cannot};

/// The best comes first. A label has no brace, and so can be a header's value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Media {
    Json,
    /// Such as `application/merge-patch+json`.
    LabelledJson(String),
    Form,
    Multipart,
    /// It is a list of changes, though many descriptions give it the schema of what is changed.
    JsonPatch,
    /// Such as XML, which the agent writes itself.
    Text(String),
    File(String),
}

const JSON_PATCH: &str = "application/json-patch+json";
pub const BYTES: &str = "application/octet-stream";

impl Media {
    /// The best of those that the API takes, and how the description spells it.
    pub fn choose<'a>(labels: impl Iterator<Item = &'a str>) -> Converted<(Self, &'a str)> {
        let labels: Vec<&str> = labels.take(64).collect();
        match labels.iter().filter_map(|label| Some((Self::read(label)?, *label))).min() {
            Some(best) => Ok(best),
            None if labels.is_empty() => Ok((Self::Json, "")),
            None => cannot(format!("its media type, {}, is not supported", brief(labels[0]))),
        }
    }

    /// The manifest's `encoding`, and the Content-Type if that does not imply it.
    pub fn settings(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Self::Json => (None, None),
            Self::LabelledJson(label) => (None, Some(label)),
            Self::JsonPatch => (None, Some(JSON_PATCH)),
            Self::Form => (Some("form"), None),
            Self::Multipart => (Some("multipart"), None),
            Self::Text(label) | Self::File(label) => (Some("raw"), Some(label)),
        }
    }

    fn read(label: &str) -> Option<Self> {
        let label = brief(label);
        let mut parts = label.split(',').next()?.split(';').map(str::trim);
        let kind = parts.next()?.to_lowercase();
        let rest = parts.filter(|it| !it.is_empty() && !it.to_lowercase().starts_with("charset"));
        let whole = Vec::from_iter(std::iter::once(&*kind).chain(rest)).join("; ");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/+.-_*;= ".contains(c);
        let has = |words: &[&str]| words.iter().any(|word| kind.contains(word));
        Some(match kind.as_str() {
            _ if !kind.contains('/') || !whole.chars().all(is_plain) => return None,
            "application/json" if whole == kind => Self::Json,
            "application/*+json" | "application/*" | "*/*" => Self::Json,
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            JSON_PATCH => Self::JsonPatch,
            _ if kind.starts_with("multipart/") => return None,
            _ if kind.contains('*') => Self::File(BYTES.into()),
            _ if has(&["ndjson", "jsonl", "json-seq"]) => Self::Text(whole),
            _ if has(&["json"]) => Self::LabelledJson(whole),
            _ if has(&["text/", "/xml", "+xml", "yaml"]) => Self::Text(whole),
            _ => Self::File(whole),
        })
    }
}
