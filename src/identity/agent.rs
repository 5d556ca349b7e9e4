//! An agent, as the vault stores it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Grant, TokenDigest};
use crate::model::AgentName;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub name: AgentName,
    pub allow: Grant,
    pub pass: Pass,
    /// When the current token was made.
    pub issued: Timestamp,
}

/// What it takes to tell a good token from a bad one. The vault's clear header has a copy, so
/// that a locked daemon can do that too.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pass {
    pub digest: TokenDigest,
    /// By the wall clock, which goes on while the machine sleeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The token works only on the Unix socket, and only from this user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// It may read `/metrics`, locked or not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub metrics: bool,
}
