//! A record as it is read back. Nothing here is verified.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

/// Any version's record, of any event.
#[derive(Default, Deserialize)]
pub struct Record {
    pub seq: u64,
    pub time: Timestamp,
    pub event: String,
    /// The request that it belongs to.
    pub id: Option<String>,
    /// What the operator did.
    pub action: Option<String>,
    pub agent: Option<String>,
    pub operation: Option<String>,
    /// The other fields, in their order.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Record {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }

    /// Null if it has no such detail.
    pub fn detail(&self, key: &str) -> &Value {
        self.details.get(key).unwrap_or(&Value::Null)
    }

    /// A detail that is a string.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.detail(key).as_str()
    }

    /// The strings in a detail that is a list.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.detail(key).as_array().into_iter().flatten().filter_map(Value::as_str)
    }
}
