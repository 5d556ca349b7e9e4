//! Secrets that arrive from an agent or from an API, and never pass through a model.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

use super::secret::{Entered, Secret};
use super::vault::Metadata;
use crate::custody::filter::{self, Body};
use crate::identity::Caller;
use crate::manifest::Capture;
use crate::model::{Code, Host, Refusal, SecretName, duration, json_object, without_bom};

const LARGEST_METADATA: usize = 2048;

/// A value that may be stored under this name, on these terms.
#[derive(Clone)]
pub struct Deposit {
    pub name: SecretName,
    pub value: Arc<Secret>,
    pub domains: Vec<Host>,
    pub ttl: Option<Duration>,
    pub in_memory: bool,
    pub metadata: Metadata,
    /// The operator chose the name, in the manifest, so it may replace any secret.
    pub is_capture: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Offer {
    name: String,
    value: Entered,
    scope: Option<String>,
    #[serde(default)]
    ttl: Value,
    metadata: Option<Metadata>,
}

impl Deposit {
    /// Reads the body of `POST /secrets`. The domains are the grant's: the agent has no say in them.
    pub fn offered(caller: &Caller, body: &[u8]) -> Result<Self, Refusal> {
        let grants = caller.deposit_grants();
        let not_allowed = |message| Code::OperationNotAllowed.because(message);
        if grants.is_empty() {
            return Err(not_allowed(
                "this takes a token from `enigmagent agent add NAME --deposit PREFIX=HOST`"
                    .to_owned(),
            ));
        }
        let invalid = |message: &str| Code::InvalidArguments.because(message.to_owned());
        let offer: Offer = json_object(
            body,
            "send an object with the strings `name` and `value`, and optionally `scope`, `ttl` and `metadata`",
        )?;
        let name: SecretName =
            offer.name.parse().map_err(|why: crate::model::Invalid| invalid(why.0))?;
        let domains: Vec<Host> = grants
            .iter()
            .filter(|grant| grant.covers(&name))
            .map(|grant| grant.domain.clone())
            .collect();
        if domains.is_empty() {
            let prefixes: Vec<_> = grants.iter().map(|grant| grant.prefix.as_str()).collect();
            return Err(not_allowed(format!("the name must begin with {}", prefixes.join(" or "))));
        }
        let ttl = match &offer.ttl {
            Value::Null => None,
            Value::String(text) => Some(duration(text)),
            seconds => Some(seconds.as_u64().and_then(|seconds| duration(&format!("{seconds}s")))),
        };
        let metadata = offer.metadata.unwrap_or_default();
        if metadata.iter().map(|(key, text)| key.len() + text.len() + 1).sum::<usize>()
            > LARGEST_METADATA
        {
            return Err(invalid("`metadata` may have at most 2 KiB"));
        }
        let value = Secret::try_from(&offer.value).ok().filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| invalid("`value` must have from 1 byte to 64 KiB"))?;
        // Listings show metadata.
        if metadata
            .iter()
            .any(|(key, text)| key.contains(value.expose()) || text.contains(value.expose()))
        {
            return Err(invalid("`metadata` must not hold the value"));
        }
        Ok(Self {
            name,
            value: value.into(),
            domains,
            ttl: ttl
                .map(|ttl| {
                    ttl.ok_or_else(|| {
                        invalid("`ttl` must be a number of seconds, or a time such as \"1h\"")
                    })
                })
                .transpose()?,
            in_memory: match offer.scope.as_deref() {
                Some("memory") => true,
                Some("vault") | None => false,
                Some(_) => return Err(invalid("`scope` must be \"memory\" or \"vault\"")),
            },
            metadata,
            is_capture: false,
        })
    }

    /// The capture's field, if the answer has it exactly once, as a string that can be stored.
    pub(in crate::custody) fn captured(
        capture: &Capture,
        found: &[Zeroizing<String>],
    ) -> Option<Self> {
        let [only] = found else { return None };
        Some(Self {
            name: capture.secret.clone(),
            value: Secret::try_from(&Entered::from(only.clone()))
                .ok()
                .filter(|value| !value.is_empty())?
                .into(),
            domains: capture.domains.clone(),
            ttl: capture.ttl,
            in_memory: capture.in_memory,
            metadata: Metadata::new(),
            is_capture: true,
        })
    }
}

/// Every string that stands at the capture's field, or inside it.
pub(in crate::custody) fn values_at(capture: &Capture, body: &Body) -> Vec<Zeroizing<String>> {
    let selected = str::from_utf8(without_bom(&body.bytes))
        .ok()
        .and_then(|json| filter::select(json, &capture.field).ok());
    // In what was selected, a string is a key if a colon follows it.
    let mut rest = selected.as_deref().unwrap_or_default();
    let mut values = Vec::new();
    while let Some(start) = memchr::memchr(b'"', rest) {
        let mut strings =
            serde_json::Deserializer::from_slice(&rest[start..]).into_iter::<Zeroizing<String>>();
        let Some(Ok(text)) = strings.next() else { return Vec::new() };
        rest = &rest[start + strings.byte_offset()..];
        values.extend(Some(text).filter(|_| !rest.trim_ascii_start().starts_with(b":")));
    }
    values
}
