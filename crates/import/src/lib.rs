//! From a stranger's OpenAPI description or MCP tool to manifest text. It opens no file, makes no
//! request and sees no secret.

use enigmagent_core::{manifest, model};
use enigmagent_scan as scan;
use enigmagent_sys as sys;

pub mod convert;
pub mod mcp;
pub mod openapi;

use serde::{Deserialize, Serialize};

/// Tells the operator of something that was skipped or assumed.
pub type Tell<'a> = &'a dyn Fn(&str);

/// A wrong command line, which ends with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);

/// A secret, and how to ask for it.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub name: model::SecretName,
    pub prompt: String,
    pub help: String,
}
