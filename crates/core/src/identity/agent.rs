//! An agent, as the vault stores it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Grant, Token, TokenDigest};
use crate::clock::Clock;
use crate::model::{AgentName, Host, Invalid, SecretName};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub name: AgentName,
    pub allow: Grant,
    pub pass: Pass,
    /// When the current token was made.
    pub issued: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deposit: Vec<DepositGrant>,
    /// The secrets whose raw values it may ask for. Then it has no other grant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resolve: Vec<SecretName>,
    /// A restore could not show that its token was still in force, and so ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_token: bool,
    /// Tells it from an earlier agent of its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added: Option<Timestamp>,
    /// It calls nothing itself. It makes child tokens, and the taint of each is its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub launcher: bool,
    #[serde(rename = "loans", default, skip_serializing_if = "Vec::is_empty")]
    pub temporary_grants: Vec<TemporaryGrant>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// How often the operator has ended a suspension, and cleared a taint.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub resumptions: u32,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub clearances: u32,
}

/// A grant that ends by itself.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TemporaryGrant {
    pub allow: Grant,
    pub until: Timestamp,
    /// When it was made. Vault format 3 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

impl Agent {
    /// With no right but `allow`.
    pub fn new(name: AgentName, allow: Grant, pass: Pass, now: Timestamp) -> Self {
        Self {
            name,
            allow,
            pass,
            issued: now,
            deposit: Vec::new(),
            resolve: Vec::new(),
            needs_token: false,
            added: Some(now),
            launcher: false,
            temporary_grants: Vec::new(),
            suspended: false,
            resumptions: 0,
            clearances: 0,
        }
    }

    /// Stands for the daemon in the calls that the manifest has it make. No token leads to it.
    pub fn of_daemon() -> Self {
        let pass =
            Pass { digest: Token::for_agent().digest(), expires: None, uid: None, metrics: false };
        let all = vec!["*".to_owned()].try_into().expect("this is a glob");
        Self::new("enigmagent".parse().expect("this is a name"), all, pass, Timestamp::UNIX_EPOCH)
    }

    /// For reports and set-up. A call asks its [`super::Caller`], which has the daemon's clock.
    pub fn holds(&self, operation: &str) -> bool {
        self.holds_by(operation, Clock::unsaved())
    }

    pub fn holds_by(&self, operation: &str, clock: &Clock) -> bool {
        self.allow.allows(operation)
            || self.running_grants(clock).any(|grant| grant.allow.allows(operation))
    }

    /// Those of these operations that it holds.
    pub fn held_among<'a>(&self, names: &BTreeSet<&'a str>, clock: &Clock) -> BTreeSet<&'a str> {
        let grants = self.running_grants(clock).map(|grant| &grant.allow).chain([&self.allow]);
        grants.flat_map(|grant| grant.among(names)).collect()
    }

    pub fn running_grants(&self, clock: &Clock) -> impl Iterator<Item = &TemporaryGrant> {
        self.temporary_grants.iter().filter(|grant| !clock.has_passed(grant.until, grant.since))
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// Leave to store secrets whose names begin with a prefix, bound to one domain.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DepositGrant {
    pub prefix: SecretName,
    pub domain: Host,
}

impl DepositGrant {
    pub fn covers(&self, name: &SecretName) -> bool {
        let prefix = self.prefix.as_str();
        name.as_str().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    }
}

impl std::str::FromStr for DepositGrant {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (prefix, domain) = text
            .split_once('=')
            .ok_or(Invalid("write it as PREFIX=HOST, such as CI_=api.example.com"))?;
        Ok(Self { prefix: prefix.trim().trim_end_matches('*').parse()?, domain: domain.parse()? })
    }
}

impl std::fmt::Display for DepositGrant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.prefix, self.domain)
    }
}

/// What it takes to tell a good token from a bad one. The vault's clear header has a copy, so
/// that a locked daemon can do that too.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pass {
    pub digest: TokenDigest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The token works only on the Unix socket, and only from this user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// It may read `/metrics`, locked or not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub metrics: bool,
}
