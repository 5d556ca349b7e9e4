//! Which certificates an API may present.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use rustls::client::verify_server_cert_signed_by_trust_anchor as verify;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, ClientConfig, ClientConnection, ProtocolVersion, RootCertStore};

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

/// What a server showed of itself in a handshake that succeeded.
pub struct Handshake {
    pub version: &'static str,
    /// `None` if the certificate never does.
    pub expires: Option<Timestamp>,
}

impl Handshake {
    pub(super) fn of(connection: &ClientConnection) -> Self {
        let is_new = connection.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let expires = connection.peer_certificates().and_then(|chain| expiry(chain.first()?));
        Self { version: if is_new { "1.3" } else { "1.2" }, expires }
    }
}

/// Asked about the end of time, the verifier says when the certificate expired.
fn expiry(certificate: &CertificateDer) -> Option<Timestamp> {
    let end = UnixTime::since_unix_epoch(Timestamp::MAX.as_duration().unsigned_abs());
    match verify(&certificate.try_into().ok()?, &RootCertStore::empty(), &[], end, &[]) {
        Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext {
            not_after,
            ..
        })) => Timestamp::from_second(not_after.as_secs().try_into().ok()?).ok(),
        _ => None,
    }
}
