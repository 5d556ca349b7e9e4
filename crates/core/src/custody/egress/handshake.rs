//! The facts of a TLS connection, for a report.

use jiff::Timestamp;
use rustls::client::verify_server_cert_signed_by_trust_anchor as verify;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, ClientConnection, ProtocolVersion, RootCertStore};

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
