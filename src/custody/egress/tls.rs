//! Which certificates an API may present.

use std::sync::{Arc, LazyLock};

use rustls::{ClientConfig, RootCertStore};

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

/// Trusts the platform's roots, and `extra`.
pub fn client_config(extra: &RootCertStore) -> Arc<ClientConfig> {
    static USUAL: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| build(PLATFORM_ROOTS.clone()));
    if extra.is_empty() {
        return USUAL.clone();
    }
    build(PLATFORM_ROOTS.roots.iter().chain(&extra.roots).cloned().collect())
}

fn build(roots: RootCertStore) -> Arc<ClientConfig> {
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
    Arc::new(config)
}
