//! Which certificates a server may present: an API, or a cluster's database.

use std::sync::{Arc, LazyLock};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

static PLATFORM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!("this machine has no root certificates, so only a `ca_file` is trusted");
    }
    roots
});

/// The first call reads them, so the daemon makes it while it may still read any file.
pub fn platform_roots() -> &'static RootCertStore {
    &PLATFORM_ROOTS
}

/// Trusts the platform's roots.
pub fn usual() -> Arc<ClientConfig> {
    static USUAL: LazyLock<Arc<ClientConfig>> =
        LazyLock::new(|| trusting(PLATFORM_ROOTS.clone(), None));
    USUAL.clone()
}

pub fn trusting(roots: RootCertStore, identity: Option<Arc<CertifiedKey>>) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .with_root_certificates(roots);
    Arc::new(match identity {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    })
}
