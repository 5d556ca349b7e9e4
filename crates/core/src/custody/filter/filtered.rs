//! All that a door can see of an answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gate::Reading;
use crate::model::{BuiltIn, Changes, OperationName, Refusal, SecretName};
use crate::scan::Kind;

/// A quote within a [`Summary`]'s text is escaped, and it has no header of this name. So this first
/// occurs where the data begins.
const BEFORE_DATA: &str = ",\"data\":";

/// It is stored as it stands, for a retry to get.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filtered {
    json: String,
    ok: bool,
    status: Option<u16>,
    /// Of injection. They join the JSON last, since a classifier can add one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    signs: Vec<String>,
    /// The request fell under an `untrusted` route, which need not be its operation's own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_untrusted: bool,
    /// The same for `private`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_private: bool,
    #[serde(skip)]
    is_replayed: bool,
}

/// What a result says besides its data.
#[derive(Serialize)]
pub(in crate::custody) struct Summary<'a> {
    pub operation: &'a OperationName,
    /// `None` if the operation hides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub ok: bool,
    /// Why it is not `ok`, if its status does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<&'a str>,
    /// Without `redacted`, which is given by kind below.
    #[serde(flatten)]
    pub changes: Changes,
    /// The names under which fields of the answer went into the vault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captured: Vec<&'a SecretName>,
    /// How many values of each kind were replaced.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub redacted: BTreeMap<Kind, usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Box<serde_json::value::RawValue>>,
}

impl Filtered {
    /// `data` is scrubbed JSON already, so it is put in as it stands.
    pub(in crate::custody) fn new(summary: &Summary, data: Option<&[u8]>) -> Self {
        let mut json = serde_json::to_string(summary).expect("the summary is plain data");
        if let Some(data) = data {
            let data = simdutf8::basic::from_utf8(data).expect("JSON is UTF-8");
            json.pop();
            json.reserve(BEFORE_DATA.len() + data.len() + 1);
            json.extend([BEFORE_DATA, data, "}"]);
        }
        Self { json, ok: summary.ok, status: summary.status, ..Self::default() }
    }

    /// No API has had a hand in this `data`.
    pub fn of_built_in(which: BuiltIn, data: &str) -> Self {
        let json = format!(r#"{{"operation":"{}","ok":true{BEFORE_DATA}{data}}}"#, which.name());
        Self { json, ok: true, ..Self::default() }
    }

    pub fn read_as(self, Reading { is_untrusted, is_private }: Reading) -> Self {
        Self { is_untrusted, is_private, ..self }
    }

    pub fn reading(&self) -> Reading {
        Reading { is_untrusted: self.is_untrusted, is_private: self.is_private }
    }

    pub fn with_signs(mut self, signs: impl IntoIterator<Item = impl ToString>) -> Self {
        self.signs.extend(signs.into_iter().map(|sign| sign.to_string()));
        self
    }

    pub fn signs(&self) -> &[String] {
        &self.signs
    }

    /// JSON.
    pub fn data(&self) -> Option<&str> {
        self.json.split_once(BEFORE_DATA)?.1.strip_suffix('}')
    }

    /// The agent is told the name of a captured secret only if the vault has it.
    pub fn provided<T>(self, stored: Result<T, Refusal>) -> Result<Self, Refusal> {
        match stored {
            Ok(_) => Ok(self),
            Err(refusal) => Err(Refusal { sent: true, status: self.status, ..refusal }),
        }
    }

    pub fn ok(&self) -> bool {
        self.ok
    }

    pub fn status(&self) -> Option<u16> {
        self.status
    }

    pub fn replayed(self) -> Self {
        Self { is_replayed: true, ..self }
    }

    pub fn is_replayed(&self) -> bool {
        self.is_replayed
    }

    /// `{"operation","status","ok","data"}`
    pub fn into_json(mut self) -> String {
        if let Some(at) = Some(&self.json)
            .filter(|_| !self.signs.is_empty())
            .and_then(|json| json.find(BEFORE_DATA))
        {
            self.json.insert_str(at, &format!(r#","signs":{}"#, serde_json::json!(self.signs)));
        }
        self.json
    }
}
