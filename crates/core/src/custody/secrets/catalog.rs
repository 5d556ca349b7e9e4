//! The vault's values that must pass through no call, in either direction.
//!
//! A value of under [`WINDOW`] bytes is left out, since it could be an ordinary word. It is
//! scrubbed only from the answers of the service that it is sent to.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::vault::{Content, Decoy, Entry};
use crate::custody::Secret;
use crate::custody::filter::scrub::{Needles, Recogniser, WINDOW};
use crate::identity::Agent;
use crate::manifest::Manifest;
use crate::model::{AgentName, SecretName};

#[derive(Default)]
pub struct Catalog {
    /// The operator's own.
    pub secrets: Arc<Values>,
    /// Those that operations have captured.
    pub captures: Arc<Values>,
    /// For each agent, the deposits and captures that it made or that its operations use. If one
    /// counted for all, an agent could stop the others' calls by depositing `application/json`.
    pub deposits: HashMap<AgentName, Arc<Values>>,
    pub decoys: Recogniser<(SecretName, Decoy)>,
}

/// Some values, and the two ways to search for them. Each is made when it is first needed.
#[derive(Default)]
pub struct Values {
    /// In the order of their addresses.
    all: Vec<(Option<SecretName>, Arc<Secret>)>,
    recogniser: OnceLock<Recogniser<Option<SecretName>>>,
    needles: OnceLock<Arc<Needles>>,
}

type Entries<'a> = HashMap<&'a SecretName, &'a Entry>;

impl Catalog {
    /// It shares with `earlier` each set of values that is unchanged, so a deposit or a reload
    /// does not have 10,000 secrets indexed again.
    pub fn new(content: &Content, manifest: &Manifest, earlier: &Self) -> Self {
        let user_names = user_names(content, manifest);
        let is_secret =
            |(name, entry): &(_, &Entry)| entry.decoy.is_none() && !user_names.contains(name);
        let (deposited, own): (Entries, Entries) = content
            .secrets
            .iter()
            .filter(is_secret)
            .partition(|(_, entry)| entry.depositor.is_some());

        let uses: Vec<_> = (manifest.operations.values())
            .flat_map(|operation| operation.secrets.iter().map(move |used| (operation, &used.name)))
            .filter(|(_, name)| deposited.contains_key(name))
            .collect();
        let deposits_of = |agent: &Arc<Agent>| {
            let mut all = deposited.clone();
            all.retain(|_, entry| entry.depositor.as_ref() == Some(&agent.name));
            let held = uses.iter().filter(|(operation, _)| agent.holds(operation.name.as_str()));
            all.extend(held.map(|(_, name)| (*name, deposited[name])));
            let earlier = earlier.deposits.get(&agent.name);
            (!all.is_empty()).then(|| (agent.name.clone(), Values::of_entries(all, earlier)))
        };
        let captured = deposited.iter().filter(|(name, _)| manifest.is_captured(name));
        let captured = captured.map(|(name, entry)| (*name, *entry)).collect();
        let decoys = content.secrets.iter().filter_map(|(name, entry)| {
            Some(((name.clone(), entry.decoy.clone()?), entry.current.value.expose()))
        });

        let secrets = Values::of_entries(own, Some(&earlier.secrets));
        // They can be many, so no call is left to wait for this.
        secrets.needles();
        secrets.recogniser();
        Self {
            secrets,
            captures: Values::of_entries(captured, Some(&earlier.captures)),
            deposits: content.agents.values().filter_map(deposits_of).collect(),
            decoys: Recogniser::new(decoys),
        }
    }
}

impl Values {
    pub fn new(mut all: Vec<(Option<SecretName>, Arc<Secret>)>) -> Self {
        all.retain(|(_, value)| value.len() >= WINDOW);
        all.sort_by_key(|(_, value)| Arc::as_ptr(value));
        Self { all, ..Self::default() }
    }

    /// A previous value counts too, since it may still work.
    fn of_entries(entries: Entries, earlier: Option<&Arc<Self>>) -> Arc<Self> {
        let values = entries.into_iter().flat_map(|(name, entry)| {
            let stored = entry.versions().filter(|version| version.binding.reference.is_none());
            stored.map(|version| (Some(name.clone()), version.value.clone()))
        });
        let new = Self::new(values.collect());
        let is_same = |earlier: &&Arc<Self>| earlier.addresses().eq(new.addresses());
        earlier.filter(is_same).cloned().unwrap_or_else(|| new.into())
    }

    /// For what agents send.
    pub fn recogniser(&self) -> &Recogniser<Option<SecretName>> {
        let values = self.all.iter().map(|(name, value)| (name.clone(), value.expose()));
        self.recogniser.get_or_init(|| Recogniser::new(values))
    }

    /// For what APIs answer.
    pub fn needles(&self) -> Arc<Needles> {
        // A short word does not become a secret by the blank space around it.
        let values = self.all.iter().map(|(_, value)| value.expose());
        let values = values.filter(|value| value.trim().len() >= WINDOW);
        self.needles.get_or_init(|| Needles::of_stored(values).into()).clone()
    }

    fn addresses(&self) -> impl Iterator<Item = (&Option<SecretName>, *const Secret)> {
        self.all.iter().map(|(name, value)| (name, Arc::as_ptr(value)))
    }
}

/// The secrets that are only ever a user name beside a long password. Beside a short one, such as
/// `X`, the user name may be the real key.
fn user_names<'a>(content: &Content, manifest: &'a Manifest) -> HashSet<&'a SecretName> {
    let is_long = |password: &SecretName| {
        content.secrets.get(password).is_some_and(|entry| entry.current.value.len() >= WINDOW)
    };
    let (names, others): (Vec<_>, Vec<_>) = (manifest.secrets_by_service.iter().flatten())
        .partition(|used| used.password.as_ref().is_some_and(is_long));
    let mut names: HashSet<_> = names.into_iter().map(|used| &used.name).collect();
    for used in others {
        names.remove(&used.name);
    }
    names
}
