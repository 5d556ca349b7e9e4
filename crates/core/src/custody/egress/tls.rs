//! Which certificates an API may present, and which one we do.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore};

use crate::model::{Code, Refusal};
use crate::tls;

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
    if extra.is_empty() && identity.is_none() {
        return tls::usual();
    }
    let roots = tls::platform_roots().roots.iter().chain(&extra.roots).cloned().collect();
    tls::trusting(roots, identity.map(|Identity(key)| key.clone()))
}
