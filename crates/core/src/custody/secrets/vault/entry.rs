//! One secret in the vault, and the rule for where it may go.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Lineage;
use crate::clock::Clock;
use crate::custody::Secret;
use crate::manifest::{Problem, Role, SecretUse, Severity};
use crate::model::{AgentName, Code, Host, Reference, Refusal, SecretName};

#[derive(Clone)]
pub struct Entry {
    pub current: Version,
    /// What `secret rollback` brings back.
    pub previous: Option<Version>,
    pub created: Timestamp,
    /// The agent that deposited it.
    pub depositor: Option<AgentName>,
    pub metadata: Metadata,
    /// It is a fake, which no honest request holds.
    pub decoy: Option<Decoy>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decoy {
    /// The agent that it was planted on.
    pub agent: Option<AgentName>,
}

pub type Metadata = BTreeMap<String, String>;

/// One value, and the terms on which it was stored.
#[derive(Clone)]
pub struct Version {
    /// For a reference, only its text, which is never sent.
    pub value: Arc<Secret>,
    pub lineage: Arc<Lineage>,
    pub binding: Binding,
    pub updated: Timestamp,
    /// It is never written to disk.
    pub in_memory: bool,
}

/// All that decides where a value may go. It says nothing of the value itself.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub domains: Vec<Host>,
    pub expires: Option<Timestamp>,
    pub has_control_character: bool,
    /// Where the value is, if in an outside store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
}

/// Why a secret cannot be sent where the manifest wants it.
#[derive(Clone, Copy)]
pub enum Unusable {
    Missing,
    Expired,
    Misbound,
    /// The host is under one of its domains, but across a public suffix.
    AcrossSuffix,
    ControlCharacter,
    /// It is a reference, where only a value will do.
    Elsewhere,
}

impl Version {
    pub fn new(
        value: Arc<Secret>,
        mut domains: Vec<Host>,
        expires: Option<Timestamp>,
        updated: Timestamp,
    ) -> Self {
        domains.sort();
        domains.dedup();
        let has_control_character = value.expose().contains(char::is_control);
        Self {
            value,
            lineage: Lineage::new(),
            binding: Binding { domains, expires, has_control_character, reference: None },
            updated,
            in_memory: false,
        }
    }

    pub fn referring(mut self, reference: Option<Reference>) -> Self {
        self.binding.reference = reference;
        self
    }

    /// What its issuer has sent in its place, if this revision does not have that yet.
    pub fn successor(&self) -> Option<Arc<Secret>> {
        self.lineage.newest().filter(|newest| !Arc::ptr_eq(newest, &self.value))
    }

    /// `own` is the same version as this host has had it. Another host may have renewed or bound it since.
    fn continue_from(&mut self, own: &Self) {
        if own.in_memory {
            let binding = Binding { domains: self.binding.domains.clone(), ..own.binding.clone() };
            *self = Self { binding, ..own.clone() };
            return;
        }
        let mut known = own.successor().into_iter().chain([own.value.clone()]);
        match known.find(|value| value.expose() == self.value.expose()) {
            Some(same) => self.value = same,
            None => own.lineage.advance(self.value.clone()),
        }
        self.lineage = own.lineage.clone();
    }

    /// What stands in for a value that is gone, while the one before it can still be brought back.
    pub fn lapsed(&self, clock: &Clock) -> Self {
        let expires =
            self.binding.expires.filter(|_| self.has_expired(clock)).unwrap_or(self.updated);
        Self::new(
            Arc::new(Secret::empty()),
            self.binding.domains.clone(),
            Some(expires),
            self.updated,
        )
    }

    pub fn has_lapsed(&self) -> bool {
        self.value.is_empty() && self.binding.expires.is_some()
    }

    /// It is refused.
    pub fn has_expired(&self, clock: &Clock) -> bool {
        self.has_lapsed()
            || self.binding.expires.is_some_and(|end| clock.has_passed(end, Some(self.updated)))
    }

    /// A clock that is wrong cannot bring this about.
    pub fn is_due_for_wiping(&self, clock: &Clock) -> bool {
        let has_passed = |end| clock.has_surely_passed(end, Some(self.updated));
        !self.has_lapsed() && self.binding.expires.is_some_and(has_passed)
    }

    /// Every call asks this.
    pub fn admits(&self, wanted: &SecretUse, clock: &Clock) -> Result<(), Unusable> {
        if self.has_expired(clock) { Err(Unusable::Expired) } else { self.binding.fits(wanted) }
    }
}

impl Entry {
    /// Whether it has the very values of `other`, on the same terms.
    pub fn is_sent_as(&self, other: &Self) -> bool {
        fn terms(version: &Version) -> impl PartialEq {
            (Arc::as_ptr(&version.value), Arc::as_ptr(&version.lineage), &version.binding)
        }
        self.decoy.is_some() == other.decoy.is_some()
            && self.versions().map(terms).eq(other.versions().map(terms))
    }

    /// Whether `own` is this secret under another name.
    pub(super) fn was(&self, own: &Self) -> bool {
        let is_shared = |new: &Version| {
            own.versions()
                .any(|it| it.updated == new.updated && it.value.expose() == new.value.expose())
        };
        self.created == own.created && self.versions().any(is_shared)
    }

    /// As [`Version::continue_from`].
    pub(super) fn continue_from(&mut self, own: &Self) {
        let is_same = (self.current.updated, &self.current.binding)
            == (own.current.updated, &own.current.binding);
        for version in std::iter::once(&mut self.current).chain(&mut self.previous) {
            if let Some(same) = own.versions().find(|it| it.updated == version.updated) {
                version.continue_from(same);
            }
        }
        if is_same && self.previous.is_none() {
            self.previous = own.previous.clone().filter(|it| it.in_memory);
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        std::iter::once(&self.current).chain(&self.previous)
    }
}

impl Binding {
    /// For commands such as `check`, which have only a listing.
    pub fn admits(&self, wanted: &SecretUse) -> Result<(), Unusable> {
        if self.has_expired() { Err(Unusable::Expired) } else { self.fits(wanted) }
    }

    fn fits(&self, wanted: &SecretUse) -> Result<(), Unusable> {
        if !self.covers(&wanted.host) {
            let is_near = self.domains.iter().any(|domain| domain.stops_short_of(&wanted.host));
            Err(if is_near { Unusable::AcrossSuffix } else { Unusable::Misbound })
        } else if wanted.in_header_or_url && self.has_control_character {
            Err(Unusable::ControlCharacter)
        } else if self.reference.is_some()
            && matches!(wanted.role, Role::Renewed | Role::OpensStore)
        {
            Err(Unusable::Elsewhere)
        } else {
            Ok(())
        }
    }

    pub fn covers(&self, host: &Host) -> bool {
        self.domains.iter().any(|domain| domain.covers(host))
    }

    /// For a listing. A call asks [`Version::has_expired`].
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| Clock::unsaved().has_passed(expires, None))
    }
}

impl Unusable {
    /// For the agent, who is not told of any host.
    pub fn refusal(self, name: &SecretName) -> Refusal {
        let (code, what) = match self {
            Self::Missing => (Code::SecretUnavailable, "is not in the vault"),
            Self::Expired => (Code::SecretUnavailable, "has expired"),
            Self::Elsewhere => (Code::SecretUnavailable, "must be in the vault itself"),
            Self::Misbound => (Code::DomainMismatch, "is not bound to this operation's host"),
            Self::AcrossSuffix => (
                Code::DomainMismatch,
                "is not bound to this operation's host, since no domain reaches across a public suffix",
            ),
            Self::ControlCharacter => {
                (Code::SecretUnavailable, "cannot be sent in a header or URL")
            }
        };
        code.because(format!("the secret {name} {what}; the operator can run `enigmagent check`"))
    }

    /// For the operator. It is no problem that a secret is absent if an operation will capture it.
    pub fn problem(
        self,
        SecretUse { name, host, at, is_captured, role, partner, .. }: &SecretUse,
    ) -> Option<Problem> {
        let mut hosts: Vec<_> = partner.iter().chain([host]).map(Host::as_str).collect();
        hosts.sort_unstable();
        let hosts = hosts.join(",");
        let login = if *role == Role::Renewed { "`enigmagent login SERVICE`, or " } else { "" };
        let (what, hint) = match self {
            Self::Missing | Self::Expired if *is_captured => return None,
            Self::Missing | Self::Expired => (
                if matches!(self, Self::Missing) { "is not in the vault" } else { "has expired" }
                    .to_owned(),
                format!("run: {login}enigmagent secret set {name} --domain {hosts}"),
            ),
            Self::Misbound => (
                format!("is not bound to {host}"),
                format!("if it belongs there, run: enigmagent secret bind {name} --domain {hosts}"), ),
            Self::AcrossSuffix => (
                format!(
                    "is not bound to {host}: its domain stops at the public suffix {}, under which strangers can have names",
                    host.public_suffix()
                ),
                format!("if that host is yours, name it in full: enigmagent secret bind {name} --domain {hosts}"),
            ),
            Self::Elsewhere => (
                "is in an outside store, where neither a refresh token nor a store's own credential can be".to_owned(),
                format!("run: enigmagent secret set {name}"),
            ),
            Self::ControlCharacter => (
                "has a control character, so it cannot go into a header or URL".to_owned(),
                format!("store it again as one line: enigmagent secret set {name}"),
            ),
        };
        Some(at.problem(Severity::Unusable, format!("the secret {name} {what}"), hint))
    }
}
