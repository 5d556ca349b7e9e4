//! A keyed digest of the parts of a request that the manifest names.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use jiff::Timestamp;

use super::sigv4::sha256;
use crate::custody::egress::Outgoing;
use crate::custody::secrets::credentials::{Credentials, sensitive};
use crate::manifest::{Algorithm, Alphabet, Endpoint, Hmac, Pattern, Stamp};
use crate::model::{Code, Refusal};

/// Signs the request, and returns the signature.
pub fn sign(
    outgoing: &mut Outgoing,
    to: &Endpoint,
    recipe: &Hmac,
    credentials: Credentials,
) -> Result<String, Refusal> {
    let (now, nonce) = (Timestamp::now(), const_hex::encode(crate::sys::random::<16>()));
    let (method, target, body) = (&outgoing.method, &outgoing.target, outgoing.whole_body());
    let body = || body.as_deref().ok_or_else(super::unread_body);
    let fill = |pattern: &Pattern, signature: &str| {
        let mut filled = Vec::new();
        for (text, stamp) in &pattern.0 {
            filled.extend_from_slice(text.as_bytes());
            filled.extend::<Vec<u8>>(match stamp {
                None => continue,
                Some(Stamp::Method) => method.as_str().into(),
                Some(Stamp::Host) => to.authority.as_str().into(),
                Some(Stamp::Path) => target.path().into(),
                Some(Stamp::Query) => target.query().unwrap_or_default().into(),
                Some(Stamp::Target) => target.as_str().into(),
                Some(Stamp::Body) => body()?.into(),
                Some(Stamp::BodySha256) => sha256(body()?).into(),
                Some(Stamp::Timestamp) => now.as_second().to_string().into(),
                Some(Stamp::TimestampMs) => now.as_millisecond().to_string().into(),
                Some(Stamp::Time) => format!("{now:.3}").into(),
                Some(Stamp::Nonce) => nonce.as_str().into(),
                Some(Stamp::Signature) => signature.into(),
            });
        }
        Ok::<_, Refusal>(filled)
    };

    let tag = hmac::sign(&key(recipe, credentials)?, &fill(&recipe.message, "")?);
    let signature = match recipe.encoding {
        Alphabet::Hex => const_hex::encode(tag),
        Alphabet::Base64 => BASE64_STANDARD.encode(tag),
    };
    for (name, pattern) in &recipe.headers {
        outgoing.headers.insert(name, sensitive(fill(pattern, &signature)?)?);
    }
    Ok(signature)
}

fn key(recipe: &Hmac, credentials: Credentials) -> Result<hmac::Key, Refusal> {
    let text = credentials.render(&recipe.key)?;
    let bytes = match recipe.key_encoding {
        None => Some(text.into_bytes()),
        Some(Alphabet::Hex) => const_hex::decode(text.trim()).ok(),
        Some(Alphabet::Base64) => {
            BASE64_STANDARD_NO_PAD.decode(text.trim().trim_end_matches('=')).ok()
        }
    };
    let bytes = bytes.ok_or_else(|| {
        Code::SecretUnavailable
            .because("the service's `key` is not written as `key_encoding` says; tell the operator")
    })?;
    let algorithm = match recipe.algorithm {
        Algorithm::Sha256 => hmac::HMAC_SHA256,
        Algorithm::Sha384 => hmac::HMAC_SHA384,
        Algorithm::Sha512 => hmac::HMAC_SHA512,
    };
    Ok(hmac::Key::new(algorithm, &bytes))
}
