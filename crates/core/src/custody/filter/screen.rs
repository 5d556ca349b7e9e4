//! Redaction and signs of injection, in data that has been scrubbed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::scrub::Scrubber;
use crate::scan::{Checks, Kind, Sign};

/// The data that an agent gets, and what was found and changed in it.
#[derive(Default)]
pub struct Screened {
    /// JSON.
    pub data: Option<Vec<u8>>,
    /// A JSON object.
    pub headers: Option<Box<RawValue>>,
    pub signs: Vec<Sign>,
    pub redacted: BTreeMap<Kind, usize>,
    pub masked: usize,
    /// How many invisible characters were taken out.
    pub removed: usize,
}

/// Redaction could split a secret, so the data was scrubbed before. Removing an invisible
/// character could join one, so it is scrubbed again. Data that `is_exact` keeps its invisible
/// characters, unless they hide a secret.
pub fn screen(data: Vec<u8>, checks: Checks, is_exact: bool, scrubber: &Scrubber) -> Screened {
    if checks.is_empty() {
        return Screened { data: Some(data), ..Screened::default() };
    }
    let mut scanned = checks.json(simdutf8::basic::from_utf8(&data).expect("JSON is UTF-8"));
    let (signs, redacted, masked_before) = (scanned.signs(), scanned.redacted(), scrubber.masked());
    let rewritten = |text| match text {
        Cow::Owned(changed) => Some(scrubber.scrub_json(String::into_bytes(changed))),
        Cow::Borrowed(_) => None,
    };
    let mut changed = rewritten(scanned.text());
    if is_exact && scrubber.masked() == masked_before {
        scanned.keep_invisible();
        changed = rewritten(scanned.text());
    }
    let removed = scanned.removed();
    Screened {
        data: Some(changed.unwrap_or(data)),
        signs,
        redacted,
        removed,
        ..Screened::default()
    }
}

impl Screened {
    /// They go through the same checks as the data.
    pub fn add_headers(
        &mut self,
        all: &BTreeMap<&str, String>,
        checks: Checks,
        scrubber: &Scrubber,
    ) {
        let json = scrubber.scrub_json(serde_json::json!(all).to_string().into_bytes());
        let Self { data, signs, redacted, .. } = screen(json, checks, false, scrubber);
        self.headers = data.and_then(|json| serde_json::from_slice(&json).ok());
        let new = Vec::from_iter(signs.into_iter().filter(|sign| !self.signs.contains(sign)));
        self.signs.extend(new);
        redacted
            .into_iter()
            .for_each(|(kind, count)| *self.redacted.entry(kind).or_default() += count);
    }
}
