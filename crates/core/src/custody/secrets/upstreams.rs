//! Which upstream a call gets. A service has one for each set of values that its secrets have.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::upstream::{Upstream, secrets_of};
use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::{Custody, Secret};
use crate::manifest::{Operation, SecretUse, Service};
use crate::model::{Refusal, SecretName};

/// What one service has been given so far.
#[derive(Default)]
pub struct Upstreams {
    /// Those of its secrets that are in an outside store.
    references: OnceLock<Vec<SecretName>>,
    local: OnceLock<Result<Arc<Upstream>, Refusal>>,
    /// Made anew whenever a store has another value.
    filled: Mutex<(Values, Option<Arc<Upstream>>)>,
}

type Values = BTreeMap<SecretName, Arc<Secret>>;

impl Upstreams {
    /// `None` until it has been called.
    fn service(&self) -> Option<Arc<Service>> {
        let filled = self.filled.lock();
        let mut made = self.local.get().into_iter().flatten().chain(&filled.1);
        made.next().map(|upstream| upstream.service.clone())
    }

    pub fn sweep(&self) {
        let filled = self.filled.lock();
        self.local
            .get()
            .into_iter()
            .flatten()
            .chain(&filled.1)
            .for_each(|upstream| upstream.sweep());
    }
}

impl Custody {
    /// Keeps the connections of each service that a change of the vault does not concern.
    pub fn take_over_connections(&mut self, earlier: &Self) {
        if !Arc::ptr_eq(&self.manifest, &earlier.manifest)
            || !Arc::ptr_eq(&self.session, &earlier.session)
        {
            return;
        }
        let is_same = |name: &SecretName| match (
            self.content.secrets.get(name),
            earlier.content.secrets.get(name),
        ) {
            (Some(new), Some(old)) => new.is_sent_as(old),
            (new, old) => new.is_none() && old.is_none(),
        };
        for (own, theirs) in self.upstreams.iter_mut().zip(&earlier.upstreams) {
            let service = theirs.service();
            if service.is_some_and(|service| secrets_of(&service, &self.manifest).all(is_same)) {
                *own = theirs.clone();
            }
        }
    }

    /// Gets all that a request of this operation needs: values from stores, and then a token.
    pub(in crate::custody) async fn authenticated(
        &self,
        operation: &Operation,
    ) -> Result<AuthenticatedClient, Refusal> {
        let Operation { service, secrets, returns, .. } = operation;
        AuthenticatedClient::open(self.upstream(service, secrets, returns.has_data()).await?).await
    }

    /// With `will_scrub`, it also tries for the service's references that are not `needed`.
    pub(in crate::custody) async fn upstream(
        &self,
        service: &Arc<Service>,
        needed: &[SecretUse],
        will_scrub: bool,
    ) -> Result<Arc<Upstream>, Refusal> {
        let references = self.upstreams[service.index].references.get_or_init(|| {
            let uses = self.manifest.secrets_by_service[service.index].iter();
            let bound = uses.filter(|wanted| self.content.secret_for(wanted).is_ok());
            let mut names: Vec<_> = bound.map(|wanted| wanted.name.clone()).collect();
            names.retain(|name| self.content.secrets[name].current.binding.reference.is_some());
            names.sort();
            names.dedup();
            names
        });
        if references.is_empty() {
            return self.local_upstream(service);
        }
        Box::pin(self.filled_upstream(service, references, needed, will_scrub)).await
    }

    pub(in crate::custody) fn local_upstream(
        &self,
        service: &Arc<Service>,
    ) -> Result<Arc<Upstream>, Refusal> {
        let make = || self.new_upstream(service, &Values::new());
        self.upstreams[service.index].local.get_or_init(make).clone()
    }

    fn new_upstream(
        &self,
        service: &Arc<Service>,
        values: &Values,
    ) -> Result<Arc<Upstream>, Refusal> {
        let content = self.content.part(secrets_of(service, &self.manifest), values);
        Upstream::new(service, &self.manifest, content, &self.session)
    }

    async fn filled_upstream(
        &self,
        service: &Arc<Service>,
        references: &[SecretName],
        needed: &[SecretUse],
        will_scrub: bool,
    ) -> Result<Arc<Upstream>, Refusal> {
        let is_needed = |name: &SecretName| needed.iter().any(|wanted| wanted.name == *name);
        let wanted: Vec<_> =
            references.iter().filter(|name| will_scrub || is_needed(name)).collect();
        let fetches = wanted.iter().map(|name| self.fetch(name));
        let mut fetched = Vec::new();
        for (name, value) in wanted.iter().zip(join_all(fetches).await) {
            match value {
                Ok(value) => fetched.push((*name, value)),
                Err(refusal) if is_needed(name) => return Err(refusal),
                Err(_) => {}
            }
        }

        let (values, upstream) = &mut *self.upstreams[service.index].filled.lock();

        for (name, value) in fetched {
            if values.get(name).is_none_or(|old| old.expose() != value.expose()) {
                // It is still scrubbed after the store has replaced it, since it may still work.
                let uses = &self.manifest.secrets_by_service[service.index];
                if uses.iter().any(|wanted| wanted.name == *name && wanted.password.is_none()) {
                    self.session.minted.keep(&service.endpoint.host, Some(name), [&value]);
                }
                values.insert(name.clone(), value);
                *upstream = None;
            }
        }
        if let Some(upstream) = upstream {
            return Ok(upstream.clone());
        }
        Ok(upstream.insert(self.new_upstream(service, values)?).clone())
    }
}
