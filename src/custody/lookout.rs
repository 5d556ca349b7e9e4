//! Looking for the vault's own values in what agents send.

use super::filter::scrub::{Recognised, Recogniser};
use super::vault::{Content, Decoy};
use crate::model::SecretName;

pub struct Lookout {
    secrets: Recogniser<SecretName>,
    decoys: Recogniser<(SecretName, Decoy)>,
}

pub enum Sighting<'a> {
    /// With no name, the text was too much like some secret to tell.
    Secret(Option<&'a SecretName>),
    Decoy(&'a SecretName),
}

impl Lookout {
    /// A previous value counts too, since it may still work.
    pub(super) fn new(content: &Content) -> Self {
        let real = content.secrets.iter().filter(|(_, entry)| entry.decoy.is_none());
        let secrets = real.flat_map(|(name, entry)| {
            let values = entry.versions().filter(|version| version.binding.reference.is_none());
            values.map(|version| (name.clone(), version.value.expose()))
        });
        let decoys = content.secrets.iter().filter_map(|(name, entry)| {
            Some(((name.clone(), entry.decoy.clone()?), entry.current.value.expose()))
        });
        Self { secrets: Recogniser::new(secrets), decoys: Recogniser::new(decoys) }
    }

    pub fn has_decoys(&self) -> bool {
        !self.decoys.is_empty()
    }

    pub fn decoy_in(&self, text: &[u8]) -> Option<(&SecretName, &Decoy)> {
        match self.decoys.search(text) {
            Recognised::Value((name, decoy)) => Some((name, decoy)),
            Recognised::Nothing | Recognised::Unsure => None,
        }
    }

    pub fn sight(&self, text: &[u8], minds_decoys: bool) -> Option<Sighting<'_>> {
        if minds_decoys && let Some((name, _)) = self.decoy_in(text) {
            return Some(Sighting::Decoy(name));
        }
        match self.secrets.search(text) {
            Recognised::Nothing => None,
            Recognised::Value(name) => Some(Sighting::Secret(Some(name))),
            Recognised::Unsure => Some(Sighting::Secret(None)),
        }
    }
}
