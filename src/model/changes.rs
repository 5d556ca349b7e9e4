//! What the daemon changed in an API's answer.

use serde::{Deserialize, Serialize};

/// The log has these counts for every answer, and a reply has them unless it is a stream.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// How many secrets were overwritten with `*`.
    #[serde(skip_serializing_if = "is_zero")]
    pub masked: usize,
    /// How many invisible characters were taken out.
    #[serde(skip_serializing_if = "is_zero")]
    pub removed: usize,
    /// How many values were replaced because of the operation's `redact`.
    #[serde(skip_serializing_if = "is_zero")]
    pub redacted: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
