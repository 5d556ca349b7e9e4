//! Looking for the vault's own values in what agents send.

use foldhash::HashMap;

use super::filter::scrub::{Recognised, Recogniser};
use super::vault::{Content, Decoy, Entry};
use crate::identity::Agent;
use crate::manifest::{Manifest, Operation};
use crate::model::{AgentName, SecretName};

pub struct Lookout {
    /// The operator's own.
    secrets: Recogniser<SecretName>,
    /// For each agent, the deposits that it made or that its operations use. If one counted against
    /// all, an agent could stop the others' calls by depositing `application/json`.
    deposits: HashMap<AgentName, Recogniser<SecretName>>,
    decoys: Recogniser<(SecretName, Decoy)>,
}

pub enum Sighting {
    /// With no name, the text was too much like some secret to tell.
    Secret(Option<SecretName>),
    Decoy(SecretName),
}

impl Lookout {
    pub(super) fn new(content: &Content, manifest: &Manifest) -> Self {
        let real = content.secrets.iter().filter(|(_, entry)| entry.decoy.is_none());
        let (deposited, own): (HashMap<_, _>, _) =
            real.partition(|(_, entry)| entry.depositor.is_some());
        let uses: Vec<(&Operation, _)> = (manifest.operations.values())
            .flat_map(|operation| operation.secrets.iter().map(|used| (&**operation, &used.name)))
            .filter(|(_, name)| deposited.contains_key(name))
            .collect();
        let deposits_of = |agent: &Agent| {
            let mut all = deposited.clone();
            all.retain(|_, entry| entry.depositor.as_ref() == Some(&agent.name));
            let held = uses.iter().filter(|(operation, _)| agent.holds(operation.name.as_str()));
            all.extend(held.map(|(_, name)| (*name, deposited[name])));
            (!all.is_empty()).then(|| (agent.name.clone(), recogniser(all)))
        };
        let decoys = content.secrets.iter().filter_map(|(name, entry)| {
            Some(((name.clone(), entry.decoy.clone()?), entry.current.value.expose()))
        });
        Self {
            secrets: recogniser(own),
            deposits: content.agents.values().filter_map(|agent| deposits_of(agent)).collect(),
            decoys: Recogniser::new(decoys),
        }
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

    pub fn sight(&self, text: &[u8], sender: &AgentName, minds_decoys: bool) -> Option<Sighting> {
        if minds_decoys && let Some((name, _)) = self.decoy_in(text) {
            return Some(Sighting::Decoy(name.clone()));
        }
        let search = |among: &Recogniser<SecretName>| match among.search(text) {
            Recognised::Nothing => None,
            Recognised::Value(name) => Some(Sighting::Secret(Some(name.clone()))),
            Recognised::Unsure => Some(Sighting::Secret(None)),
        };
        search(&self.secrets).or_else(|| search(self.deposits.get(sender)?))
    }
}

/// A previous value counts too, since it may still work.
fn recogniser(entries: HashMap<&SecretName, &Entry>) -> Recogniser<SecretName> {
    Recogniser::new(entries.into_iter().flat_map(|(name, entry)| {
        let values = entry.versions().filter(|version| version.binding.reference.is_none());
        values.map(move |version| (name.clone(), version.value.expose()))
    }))
}
