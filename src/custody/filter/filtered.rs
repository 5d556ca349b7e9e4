//! All that a door can see of an answer.

use serde::{Deserialize, Serialize};

use crate::model::{OperationName, Refusal, SecretName};

/// It is stored as it stands, for a retry to get.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filtered {
    json: String,
    ok: bool,
    status: Option<u16>,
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
    /// The names under which fields of the answer went into the vault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captured: Vec<&'a SecretName>,
}

impl Filtered {
    /// `data` is scrubbed JSON already, so it is put in as it stands.
    pub(in crate::custody) fn new(summary: &Summary, data: Option<&[u8]>) -> Self {
        let mut json = Vec::with_capacity(128 + data.map_or(0, <[u8]>::len));
        serde_json::to_writer(&mut json, summary).expect("the summary is plain data");
        if let Some(data) = data {
            json.pop();
            [b",\"data\":", data, b"}"].iter().for_each(|part| json.extend_from_slice(part));
        }
        let json = String::from_utf8(json).expect("JSON is UTF-8");
        Self { json, ok: summary.ok, status: summary.status, is_replayed: false }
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
    pub fn into_json(self) -> String {
        self.json
    }
}
