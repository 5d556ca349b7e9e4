//! A certificate authority for one run. Its key never leaves this process's memory.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp, tz::Offset};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use crate::sys;

/// Apple's and Chrome's verifiers refuse a certificate that is valid for over 398 days.
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(24);
/// A program can name any number of hosts.
const MOST_KEPT: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    acceptors: Mutex<HashMap<String, TlsAcceptor>>,
}

impl Authority {
    pub fn new() -> anyhow::Result<Self> {
        // Two runs differ in name, since one can be inside the other.
        let name = format!("enigmagent run {}", const_hex::encode(sys::random::<4>()));
        let mut params = named(CertificateParams::default(), &name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { issuer, acceptors: Mutex::default() })
    }

    /// As PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// `address` is a host and a port.
    pub fn acceptor(&self, address: &str) -> anyhow::Result<TlsAcceptor> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let host = host.trim_matches(['[', ']', '.']).to_ascii_lowercase();
        let mut acceptors = self.acceptors.lock();
        if let Some(known) = acceptors.get(&host) {
            return Ok(known.clone());
        }
        if acceptors.len() == MOST_KEPT {
            acceptors.clear();
        }
        let acceptor = TlsAcceptor::from(Arc::new(self.issue(&host)?));
        acceptors.insert(host, acceptor.clone());
        Ok(acceptor)
    }

    fn issue(&self, host: &str) -> anyhow::Result<ServerConfig> {
        let mut params = named(CertificateParams::new([host.to_owned()])?, "enigmagent proxy");
        // Python 3.13 and later refuse a certificate without it.
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

fn named(mut params: CertificateParams, name: &str) -> CertificateParams {
    let day = |moment: Timestamp| {
        let date = Offset::UTC.to_datetime(moment);
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let now = Timestamp::now();
    (params.not_before, params.not_after) = (day(now - CLOCK_SKEW), day(now + LIFETIME));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
