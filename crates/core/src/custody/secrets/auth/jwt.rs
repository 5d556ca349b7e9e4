//! Tokens that are had for a signed JSON Web Token: a GitHub App's, and a Google service account's.

use std::time::SystemTime;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::issuer::{self, Asking};
use super::{Issued, oauth2};
use crate::custody::egress::Outgoing;
use crate::custody::secrets::credentials::sensitive;
use crate::manifest::{Encoding, GitHubApp, Google};
use crate::model::{Code, Refusal};

const ADVICE: &str = "the operator should check the service's `auth`, its key, and the clock";

pub async fn github(
    asking: Asking<'_>,
    app: &GitHubApp,
    since: SystemTime,
) -> Result<Issued, Refusal> {
    // GitHub allows ten minutes, by its own clock, which may be a little ahead or behind.
    let now = Timestamp::now().as_second();
    let claims = json!({ "iss": app.app_id, "iat": now - 60, "exp": now + 300 });
    let jwt = signed(None, &claims, &asking.credentials.render(&app.private_key)?)?;
    let authenticate = |outgoing: &mut Outgoing| {
        outgoing.headers.insert(AUTHORIZATION, sensitive(format!("Bearer {jwt}"))?);
        Ok(())
    };
    let body = (Encoding::Json, app.narrowing.to_string());
    let json = asking.post(&asking.issuer.path, body, authenticate).await?.succeeded(ADVICE)?.json;
    Issued::bearer(json["token"].as_str(), issuer::until(since, json["expires_at"].as_str())?)
}

/// The file's own `token_uri` is not used: only the manifest names hosts.
pub async fn google(
    asking: Asking<'_>,
    google: &Google,
    since: SystemTime,
) -> Result<Issued, Refusal> {
    let file: Value =
        serde_json::from_str(&asking.credentials.render(&google.key)?).unwrap_or_default();
    let (Some(email), Some(pem)) = (file["client_email"].as_str(), file["private_key"].as_str())
    else {
        return Err(Code::SecretUnavailable.because(
            "the service's `key` is not a service account's JSON file; tell the operator",
        ));
    };
    let now = Timestamp::now().as_second();
    let mut claims = json!({
        "iss": email, "aud": Google::TOKEN_URL, "scope": google.scope, "iat": now, "exp": now + 600,
    });
    if let Some(subject) = &google.subject {
        claims["sub"] = json!(subject);
    }
    let jwt = signed(file["private_key_id"].as_str(), &claims, pem)?;
    let grant =
        [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &jwt)];
    let body = (Encoding::Form, oauth2::form(&grant));
    let answer = asking.post(&asking.issuer.path, body, |_| Ok(())).await?;
    oauth2::access_token(&oauth2::accepted(answer, ADVICE)?, since)
}

fn signed(key_id: Option<&str>, claims: &Value, pem: &str) -> Result<String, Refusal> {
    let unfit = || {
        Code::SecretUnavailable.because(
            "the service's private key is not an unencrypted RSA key in PEM; tell the operator",
        )
    };
    // A key that has been through a .env file or a web form often has \n for its line ends.
    let key = match PrivateKeyDer::from_pem_slice(pem.trim().replace("\\n", "\n").as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let key = key.ok_or_else(unfit)?;
    let mut header = json!({ "alg": "RS256", "typ": "JWT" });
    if let Some(id) = key_id {
        header["kid"] = json!(id);
    }
    let message =
        [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature)
        .map_err(|_| unfit())?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
