//! Looking for secrets and decoys in what an agent sends.

use std::sync::Arc;

use super::filter::scrub::{Recognised, Recogniser};
use super::secrets::catalog::{Catalog, Values};
use super::vault::Decoy;
use crate::model::{AgentName, SecretName};

/// It knows the values of one moment, so a long stream takes a new one for each piece.
pub struct LeakDetector {
    pub(super) catalog: Arc<Catalog>,
    /// Tokens, and values from outside stores.
    pub(super) issued: Arc<Values>,
}

/// The proof that a request has been searched, and holds no secret.
pub struct Inspected(());

pub enum Leak {
    /// With no name, it is a minted token, or the text was too much like some secret to tell.
    Secret(Option<SecretName>),
    Decoy(SecretName),
}

impl LeakDetector {
    pub fn has_decoys(&self) -> bool {
        !self.catalog.decoys.is_empty()
    }

    pub fn decoy_in(&self, text: &[u8]) -> Option<(&SecretName, &Decoy)> {
        match self.catalog.decoys.search(text) {
            Recognised::Value((name, decoy)) => Some((name, decoy)),
            Recognised::Nothing | Recognised::Unsure => None,
        }
    }

    pub fn inspect<'t>(
        &self,
        texts: impl IntoIterator<Item = &'t [u8]>,
        sender: &AgentName,
        minds_decoys: bool,
    ) -> Result<Inspected, Leak> {
        let leak = texts.into_iter().find_map(|text| self.find(text, sender, minds_decoys));
        leak.map_or(Ok(Inspected(())), Err)
    }

    fn find(&self, text: &[u8], sender: &AgentName, minds_decoys: bool) -> Option<Leak> {
        if minds_decoys && let Some((name, _)) = self.decoy_in(text) {
            return Some(Leak::Decoy(name.clone()));
        }
        self.secrets_of(sender).find_map(|among| match among.search(text) {
            Recognised::Nothing => None,
            Recognised::Value(name) => Some(Leak::Secret(name.clone())),
            Recognised::Unsure => Some(Leak::Secret(None)),
        })
    }

    /// How much of an unfinished text can leave, if nothing is found in all of it.
    pub fn settled(&self, text: &[u8], sender: &AgentName) -> usize {
        let each = self.secrets_of(sender).map(|among| among.settled(text));
        each.fold(self.catalog.decoys.settled(text), usize::min)
    }

    fn secrets_of(
        &self,
        sender: &AgentName,
    ) -> impl Iterator<Item = &Recogniser<Option<SecretName>>> {
        let shared = [&self.catalog.secrets, &self.issued].into_iter();
        shared.chain(self.catalog.deposits.get(sender)).map(|values| values.recogniser())
    }
}
