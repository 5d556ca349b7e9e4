//! Bytes ready to be sent, with gaps where secrets go.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::manifest::{Piece, Text};
use crate::model::{Code, Refusal, SecretName};

/// The gaps are kept beside the bytes and not marked in them, so no argument can forge one.
pub struct Wire<'a> {
    bytes: Vec<u8>,
    gaps: Vec<(usize, &'a SecretName, Escape)>,
    limit: usize,
}

/// How text is written so that it stays text.
#[derive(Clone, Copy)]
pub enum Escape {
    /// Everything but letters, digits and `-._~` is percent-encoded.
    Percent,
    /// The same, except for `/`, `:` and `@`, which webhooks' keys and SDKs' paths have.
    Path,
    /// The inside of a JSON string.
    Json,
}

pub const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATHS: &AsciiSet = &RESERVED.remove(b'/').remove(b':').remove(b'@');

impl Escape {
    pub const ALL: [Self; 3] = [Self::Percent, Self::Path, Self::Json];

    pub fn apply(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Percent => utf8_percent_encode(text, RESERVED).into(),
            Self::Path => utf8_percent_encode(text, RESERVED_IN_PATHS).into(),
            Self::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned().into()
            }
        }
    }
}

impl<'a> Wire<'a> {
    pub(super) fn with_limit(limit: usize) -> Self {
        Self { bytes: Vec::new(), gaps: Vec::new(), limit }
    }

    /// Adds the operator's text, our own punctuation or an SDK's checked bytes, as they are.
    pub(super) fn raw(&mut self, text: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(text.as_ref());
    }

    pub(super) fn escaped(&mut self, text: &str, escape: Escape) {
        self.raw(&*escape.apply(text));
    }

    pub(super) fn json(&mut self, value: &impl serde::Serialize) {
        serde_json::to_writer(&mut self.bytes, value).expect("JSON values can be written");
    }

    pub(super) fn secret(&mut self, name: &'a SecretName, escape: Escape) {
        self.gaps.push((self.bytes.len(), name, escape));
    }

    pub(super) fn text(&mut self, text: &'a Text, escape: Escape) {
        for piece in &text.0 {
            match piece {
                Piece::Literal(text) => self.escaped(text, escape),
                Piece::Secret(name) => self.secret(name, escape),
            }
        }
    }

    /// A secret within the range goes too.
    pub(super) fn splice(&mut self, range: Range<usize>, text: &str) {
        self.gaps.retain(|(at, ..)| *at <= range.start || *at >= range.end);
        let later = self.gaps.iter_mut().filter(|(at, ..)| *at > range.start);
        later.for_each(|(at, ..)| *at = *at - range.len() + text.len());
        self.bytes.splice(range, text.bytes());
    }

    pub(super) fn without_secrets(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn check_size(&self) -> Result<(), Refusal> {
        if self.bytes.len() <= self.limit {
            return Ok(());
        }
        Err(Code::RequestTooLarge.because(format!(
            "once encoded, the arguments exceed the {} bytes that their part of the request may have",
            self.limit
        )))
    }

    /// The bytes, with `{{NAME}}` in each gap.
    pub(super) fn with_names(&self) -> Cow<'_, [u8]> {
        let mut whole = Cow::from(&self.bytes);
        for (at, name, _) in self.gaps.iter().rev() {
            whole.to_mut().splice(at..at, format!("{{{{{name}}}}}").bytes());
        }
        whole
    }

    /// The bytes, with each gap filled by what `value_of` gives for its secret.
    pub fn filled<'v>(
        &self,
        value_of: impl Fn(&SecretName) -> Result<&'v str, Refusal>,
    ) -> Result<Vec<u8>, Refusal> {
        let mut whole = Vec::with_capacity(self.bytes.len());
        let mut done = 0;
        for (at, name, escape) in &self.gaps {
            whole.extend_from_slice(&self.bytes[done..*at]);
            let value = value_of(name)?;
            if matches!(escape, Escape::Path) && super::traversal::check(value).is_err() {
                return Err(Code::SecretUnavailable
                    .because(format!("the secret {name} cannot be part of a path")));
            }
            whole.extend_from_slice(escape.apply(value).as_bytes());
            done = *at;
        }
        whole.extend_from_slice(&self.bytes[done..]);
        Ok(whole)
    }
}
