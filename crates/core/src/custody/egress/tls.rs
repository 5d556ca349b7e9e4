//! Which certificates an API may present, and which one we do.

use std::sync::{Arc, LazyLock};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

use crate::model::{Code, Refusal};

static PLATFORM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!("this machine has no root certificates, so only a `ca_file` is trusted");
    }
    roots
});

/// Reads the platform's roots now, while the daemon may still read any file.
pub fn load_roots() {
    LazyLock::force(&PLATFORM_ROOTS);
}

/// A client certificate, with its key.
#[derive(Clone)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub fn from_pem(pem: &str) -> Result<Self, Refusal> {
        let unfit = |what: &str| {
            Code::SecretUnavailable
                .because(format!("the service's `client_certificate` {what}; tell the operator"))
        };
        // Secrets lose their last line end, so two that are joined have none between them.
        let pem = pem.replace("-----BEGIN", "\n-----BEGIN");
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| unfit("has no certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| unfit("has no unencrypted private key in PEM"))?;
        let certified = CertifiedKey::from_der(chain, key, &default_provider())
            .map_err(|_| unfit("has a key that does not fit its first certificate"))?;
        Ok(Self(Arc::new(certified)))
    }
}

/// Trusts the platform's roots, and `extra`.
pub fn client_config(extra: &RootCertStore, identity: Option<&Identity>) -> Arc<ClientConfig> {
    static USUAL: LazyLock<Arc<ClientConfig>> =
        LazyLock::new(|| build(PLATFORM_ROOTS.clone(), None));
    if extra.is_empty() && identity.is_none() {
        return USUAL.clone();
    }
    build(PLATFORM_ROOTS.roots.iter().chain(&extra.roots).cloned().collect(), identity)
}

fn build(roots: RootCertStore, identity: Option<&Identity>) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots);
    Arc::new(match identity {
        Some(Identity(key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
        }
        None => builder.with_no_client_auth(),
    })
}
