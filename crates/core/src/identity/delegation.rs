//! Making a child token that is never wider or longer-lived than its parent.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::children::Terms;
use super::{Caller, Child, Grant, Token};
use crate::manifest::Manifest;
use crate::model::{BuiltIn, Code, Refusal, json_object};

const DEEPEST: usize = 3;
const MOST_PATTERNS: usize = 128;
const USUAL_TTL: u32 = 3600;

/// The body of `POST /tokens`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChildTokenRequest {
    pub allow: Grant,
    ttl: Option<std::num::NonZeroU32>,
    #[serde(default)]
    pub tethered: bool,
    /// What the token is for. The values in it become known.
    pub task: Option<String>,
    /// For the log, such as the name of the program that gets the token.
    pub name: Option<String>,
    /// The token shares files, and so its taint, with all others that say so.
    #[serde(default)]
    home: bool,
}

impl ChildTokenRequest {
    pub const LARGEST: usize = 128 << 10;
    pub const LONGEST_NAME: usize = 64;

    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let shape = "send {\"allow\":[\"read_*\"],\"ttl\":3600}, with 1 to 128 names of operations, \
                     which may have * and ?, a whole number of seconds, and perhaps the \"task\" as text \
                     and a \"name\" of up to 64 bytes";
        let wanted: Self = json_object(body, shape)?;
        let fits = (1..=MOST_PATTERNS).contains(&wanted.allow.patterns().len())
            && wanted.name.as_ref().is_none_or(|name| name.len() <= Self::LONGEST_NAME);
        fits.then_some(wanted).ok_or_else(|| Code::InvalidArguments.because(shape))
    }

    /// The new token, and the child that it stands for once that is stored.
    pub fn fulfil(&self, parent: &Caller, manifest: &Manifest) -> Result<(Token, Child), Refusal> {
        if parent.depth() >= DEEPEST {
            return Err(Code::OperationNotAllowed
                .because("child tokens go three deep at most, and this one is the third"));
        }
        let names = manifest
            .operations
            .keys()
            .map(|name| name.as_str())
            .chain(BuiltIn::ALL.map(BuiltIn::name));
        let held: BTreeSet<&str> = names.filter(|name| parent.holds(name)).collect();
        if let Some(pattern) = self.allow.unused(&held).first() {
            return Err(Code::OperationNotAllowed
                .because(format!("`{pattern}` matches none of your operations")));
        }
        let pass = &parent.agent().pass;

        let (token, above) = (Token::for_agent(), parent.child());
        let ttl = SignedDuration::from_secs(self.ttl.map_or(USUAL_TTL, Into::into).into());
        let bounds = pass.expires.into_iter().chain(above.map(Child::expires));
        let now = parent.clock.now();
        let expires = bounds.fold(now + ttl, Timestamp::min);
        let mut lineage = above.map_or(vec![pass.digest], |above| above.lineage().to_vec());
        lineage.push(token.digest());
        let mut grants = above.map(|above| above.terms.grants.clone()).unwrap_or_default();
        grants.push(Arc::new(self.allow.clone()));
        let home = above.map_or(self.home, |above| above.terms.home);
        let terms =
            Terms { grants, expires, tethered: self.tethered, issued: Some(now), home, host: None };
        Ok((token, Child::new(lineage, terms)))
    }
}
