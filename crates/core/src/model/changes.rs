//! What came from an API, and what the daemon changed in it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Reported;

/// What the log is told of an API's answer, even where the agent may not see that.
#[derive(Default)]
pub struct Report {
    pub status: Option<u16>,
    pub changes: Changes,
    /// For a failure that came with a status of success: the manifest's words, or ours for a tool.
    pub failure: Option<Arc<str>>,
    /// Of a model's answer, if that has said what it used.
    pub usage: Option<Box<Reported>>,
}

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
