//! What an operation does to the things behind its API.

use http::Method;
use serde::{Deserialize, Serialize};

use super::node::Node;

/// MCP clients use it to decide what to ask their user about.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    /// It only adds.
    Write,
    /// It may overwrite or remove.
    Destroy,
}

impl Effect {
    pub(super) fn read(node: &Node) -> Option<Self> {
        node.choice(&[("read", Self::Read), ("write", Self::Write), ("destroy", Self::Destroy)])
    }

    pub(super) fn of(method: &Method) -> Self {
        match method.as_str() {
            "GET" | "HEAD" | "OPTIONS" | "QUERY" | "PROPFIND" | "REPORT" | "SEARCH" => Self::Read,
            "POST" | "MKCOL" => Self::Write,
            _ => Self::Destroy,
        }
    }
}
