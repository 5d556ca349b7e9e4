//! The one way in which a raw value leaves custody: after its audit record.

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::vault::{Entry, Version};
use crate::audit::{AuditError, Digests, Event, Log};
use crate::custody::Custody;
use crate::identity::Caller;
use crate::model::{AgentName, Code, Host, Refusal, RequestContext, SecretName};

/// A value that the log knows to have been given out. It has no `Debug` or `Display`.
#[derive(Serialize, Deserialize)]
pub struct Disclosed(Zeroizing<String>);

/// Who gets a value. With no agent, it is the operator.
pub struct Recipient<'a> {
    pub context: &'a RequestContext,
    pub agent: Option<&'a AgentName>,
    pub origin: Option<&'a Host>,
}

impl Disclosed {
    pub fn new(
        secret: &SecretName,
        version: &Version,
        to: Recipient,
        digests: &Digests,
        log: &Log,
    ) -> Result<Self, AuditError> {
        let Recipient { context, agent, origin } = to;
        log.write(&Event::Disclose {
            context,
            agent,
            secret,
            origin,
            fingerprint: version.value.fingerprint(digests),
        })?;
        Ok(Self(Zeroizing::new(version.value.expose().to_owned())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Custody {
    /// The value for `placeholder`, if the caller was granted it and it is bound to `origin`. There
    /// is none for a value that goes into a program's environment.
    ///
    /// No refusal names a domain, or a caller would simply ask again with that one.
    pub fn resolve(
        &self,
        caller: &Caller,
        placeholder: &str,
        origin: Option<&Host>,
        log: &Log,
    ) -> Result<Disclosed, Refusal> {
        let agent = caller.agent();
        if agent.resolve.is_empty() {
            return Err(Code::RawResolveDisabled
                .because("this takes a token from `enigmagent agent add NAME --resolve SECRET`"));
        }
        let granted =
            agent.resolve.iter().filter_map(|name| self.content.secrets.get_key_value(name));
        let (name, entry) = find(
            placeholder,
            granted.filter(|(_, entry)| !entry.current.has_expired(&self.content.clock)),
        )?;
        if entry.current.binding.domains.is_empty() {
            return Err(Code::NoDomainBinding
                .because("this secret is bound to no domain, so it goes nowhere"));
        }
        if origin.is_some_and(|origin| !entry.current.binding.covers(origin)) {
            return Err(Code::DomainMismatch.because("this secret is not bound to that origin"));
        }
        if entry.current.binding.reference.is_some() {
            return Err(Code::SecretUnavailable
                .because("this secret is in an outside store, whose values are never given out"));
        }
        let to = Recipient { context: caller.context(), agent: Some(&agent.name), origin };
        Ok(Disclosed::new(name, &entry.current, to, self.digests(), log)?)
    }
}

/// `NAME`, `DOC:x` or `LOGIN:host`, with or without its braces.
fn find<'a>(
    placeholder: &str,
    granted: impl Iterator<Item = (&'a SecretName, &'a Entry)>,
) -> Result<(&'a SecretName, &'a Entry), Refusal> {
    let written = placeholder.trim();
    let written = written
        .strip_prefix("{{")
        .and_then(|rest| rest.strip_suffix("}}"))
        .unwrap_or(written)
        .trim();
    let login = written.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("LOGIN"));
    let (host, named) = (
        login.and_then(|(_, host)| host.parse::<Host>().ok()),
        SecretName::from_reference(written),
    );
    let mut matches = granted.filter(|(name, entry)| match &host {
        Some(host) => entry.current.binding.domains.contains(host),
        None => named.as_ref() == Some(name),
    });
    match (matches.next(), matches.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => {
            Err(Code::InvalidArguments
                .because("several of your secrets fit; ask for one by its name"))
        }
        (None, _) => Err(Code::NotFound.because("you were granted no such secret")),
    }
}
