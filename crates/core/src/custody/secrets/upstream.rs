//! The way to one service: its connections out, and the values that it could echo.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::auth::{Key, sigv4};
use super::catalog::Catalog;
use super::credentials::Credentials;
use super::vault::{Content, Entry};
use crate::custody::Session;
use crate::custody::egress::{Dialer, Identity, Outgoing, Pool};
use crate::custody::filter::scrub::{Index, Needles};
use crate::manifest::{Auth, Login, Manifest, Role, SecretUse, Service};
use crate::model::{Refusal, SecretName, printable};

pub struct Upstream {
    pub service: Arc<Service>,
    /// If the service is a secret store that has one.
    namespace: Option<HeaderValue>,
    /// The service's part of the vault, with the values of its references filled in.
    pub content: Content,
    /// Only an [`AuthenticatedClient`] sends through it, or a request would lack its `auth`.
    pub pool: Arc<Pool>,
    pub issuer: Option<Arc<Pool>>,
    /// Under which the session keeps the service's token.
    pub key: Key,
    /// For the vault's values that go to this service.
    sent: Arc<Needles>,
    /// For those that its host has minted, up to an edition.
    minted: Mutex<(u64, Arc<Needles>)>,
    index: Mutex<Option<KnownIndex>>,
    /// Dropped last. Work that outlives its call holds the upstream, and so `lock` waits for it.
    pub session: Arc<Session>,
}

/// With the catalog, and the edition of the minted values, that it was made from.
type KnownIndex = (Weak<Catalog>, u64, Arc<Index>);

impl Upstream {
    pub fn new(
        service: &Arc<Service>,
        manifest: &Manifest,
        content: Content,
        session: &Arc<Session>,
    ) -> Result<Arc<Self>, Refusal> {
        // What one operation sends, another may read back, so all of the service's secrets count, and so do
        // their previous values, which may still work.
        let uses: &[SecretUse] = &manifest.secrets_by_service[service.index];
        let versions = |name| {
            let real = content.secrets.get(name).filter(|entry| entry.decoy.is_none());
            real.into_iter().flat_map(Entry::versions)
        };
        let is_sent_secret =
            |wanted: &&SecretUse| wanted.role != Role::PrivateKey && wanted.password.is_none();
        let sent = uses.iter().filter(is_sent_secret).flat_map(|wanted| {
            versions(&wanted.name).filter(|version| version.binding.covers(&wanted.host))
        });
        let captured =
            manifest.captures.get(&service.endpoint.host).into_iter().flatten().flat_map(versions);
        let values: BTreeSet<&str> = sent
            .chain(captured)
            .filter(|version| version.binding.reference.is_none())
            .map(|version| version.value.expose())
            .collect();
        let to = |host| Credentials { content: &content, uses, host };
        let derived =
            service.auth.as_ref().and_then(|own| derived(own, to(&service.endpoint.host)));
        let pem =
            service.client_certificate.as_ref().map(|text| to(&service.endpoint.host).render(text));
        let identity = pem.map(|pem| Identity::from_pem(&pem?)).transpose()?;
        let pool = |service: &Arc<Service>| {
            // If this fails, so does every call of the service, before it gets here.
            let proxy_authorization = service.proxy.as_ref().and_then(|proxy| {
                let host = &proxy.endpoint.host;
                Credentials { content: &content, uses, host }.basic(proxy.login.as_ref()?).ok()
            });
            Pool::new(Dialer::new(service.clone(), proxy_authorization, identity.as_ref()))
        };
        let sent = Arc::new(Needles::of_sent(
            values.into_iter().chain(derived.iter().flatten().map(String::as_str)),
        ));
        Ok(Arc::new(Self {
            pool: pool(service),
            issuer: service.issuer.as_ref().map(|issuer| pool(&issuer.service)),
            key: key(service, &content),
            service: service.clone(),
            namespace: manifest.stores.get(&service.name).and_then(|store| store.namespace.clone()),
            minted: Mutex::new((0, Needles::of_sent([]).into())),
            index: Mutex::default(),
            sent,
            content,
            session: session.clone(),
        }))
    }

    /// The secrets of the service's `auth`.
    pub fn own_credentials(&self) -> Credentials<'_> {
        let Service { secrets, endpoint, .. } = &*self.service;
        Credentials { content: &self.content, uses: secrets, host: &endpoint.host }
    }

    pub fn add_namespace(&self, outgoing: &mut Outgoing) {
        if let Some(namespace) = &self.namespace {
            outgoing.headers.insert("x-vault-namespace", namespace.clone());
        }
    }

    /// Tells the operator of a credential that could not be had.
    pub fn log(&self, refusal: &Refusal) {
        tracing::warn!("{}: {}", printable(&self.service.name), refusal.message);
    }

    /// What every answer of this service is scrubbed of. What it could echo counts at any length.
    pub fn needles(&self, catalog: &Catalog) -> [Arc<Needles>; 5] {
        let (edition, minted) = &mut *self.minted.lock();
        if let Some(newer) = self.session.minted.of_host(&self.service.endpoint.host, edition) {
            *minted = Arc::new(newer);
        }
        let (secrets, captures) = (catalog.secrets.needles(), catalog.captures.needles());
        [
            self.sent.clone(),
            minted.clone(),
            secrets,
            captures,
            self.session.minted.issued().needles(),
        ]
    }

    /// The same as an index, which is made anew only after a change.
    pub fn index(&self, catalog: &Arc<Catalog>) -> Arc<Index> {
        let (edition, mut known) = (self.session.minted.edition(), self.index.lock());
        known.take_if(|(of, at, _)| of.as_ptr() != Arc::as_ptr(catalog) || *at != edition);
        let make = || (Arc::downgrade(catalog), edition, Index::of(self.needles(catalog)).into());
        known.get_or_insert_with(make).2.clone()
    }

    pub fn sweep(&self) {
        self.index.lock().take_if(|(catalog, ..)| catalog.strong_count() == 0);
        self.issuer.iter().chain([&self.pool]).for_each(|pool| pool.sweep());
    }
}

/// Each secret that an [`Upstream`] of this service is made from.
pub fn secrets_of<'a>(
    service: &'a Service,
    manifest: &'a Manifest,
) -> impl Iterator<Item = &'a SecretName> {
    let uses = manifest.secrets_by_service[service.index].iter().chain(&service.secrets);
    let captured = manifest.captures.get(&service.endpoint.host).into_iter().flatten();
    uses.map(|wanted| &wanted.name).chain(captured)
}

/// What an API could echo of the operator's own secrets, besides their usual encodings.
fn derived(auth: &Auth, credentials: Credentials) -> Option<Vec<String>> {
    match auth {
        Auth::Basic(Login(text)) if text.secrets().next().is_some() => {
            let login = credentials.render(text).ok()?;
            Some(vec![BASE64_STANDARD.encode(&login), login])
        }
        Auth::Aws(aws) => {
            let token = credentials.render(aws.session_token.as_ref()?).ok()?;
            Some(vec![sigv4::as_s3_repeats(aws, &token)?])
        }
        _ => None,
    }
}

/// A refresh token counts by its lineage, so that only the operator's hand changes the key.
fn key(service: &Service, content: &Content) -> Key {
    let mut digest = Sha256::new_with_prefix(service.definition);
    for wanted in &service.secrets {
        match content.secrets.get(&wanted.name).map(|entry| &entry.current) {
            Some(version) if wanted.role == Role::Renewed => {
                digest.update(version.lineage.id.to_ne_bytes());
            }
            version => digest.update(Sha256::digest(version.map_or("", |v| v.value.expose()))),
        }
    }
    digest.finalize().into()
}
