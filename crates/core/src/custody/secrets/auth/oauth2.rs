//! OAuth 2.0 (RFC 6749): the client-credentials and refresh-token grants.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;

use super::issuer::{self, Answer, Asking, ISSUER, late};
use super::{Issued, MINT_TIMEOUT, Term, too_late};
use crate::custody::egress::Outgoing;
use crate::custody::secrets::credentials::sensitive;
use crate::manifest::{Encoding, OAuth2};
use crate::model::{Refusal, SecretName};
use crate::request::Escape;

/// For a token whose issuer does not say how long it lasts.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);

/// In a refresh token's place, it marks an access token that lasts, for a server that gives no other.
pub const LASTING: &str = "bearer:";

/// How long the answer to a refresh is waited for, even when no call wants it any more.
const LONGEST_REFRESH: Duration = Duration::from_secs(60);

/// Those of RFC 6749 and RFC 8628. Any other is the server's own text, and is not repeated.
const ERRORS: [&str; 11] = [
    "access_denied",
    "authorization_pending",
    "expired_token",
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_scope",
    "slow_down",
    "unauthorized_client",
    "unsupported_grant_type",
    "unsupported_response_type",
];

pub async fn mint(
    asking: Asking<'_>,
    oauth2: &OAuth2,
    since: SystemTime,
) -> Result<Issued, Refusal> {
    let grant = [("grant_type", "client_credentials"), ("scope", &oauth2.scope)];
    let answer = ask(asking, oauth2, &asking.issuer.path, &grant).await?;
    access_token(&accepted(answer, CHECK_AUTH)?, since)
}

/// Once the refresh token has left it may be spent, and only the answer has its successor. So from
/// there on, neither a `lock` nor the time that went on waiting for a turn cuts this short.
pub async fn refresh(
    asking: Asking<'_>,
    oauth2: &OAuth2,
    name: &SecretName,
) -> Result<Issued, Refusal> {
    let (upstream, version) = (asking.upstream, asking.credentials.version(name)?);
    if let Some(token) = version.value.expose().strip_prefix(LASTING) {
        return Issued::bearer(Some(token), Term::of_token(SystemTime::now(), Duration::MAX));
    }
    let waiting = async {
        // Other services may have the same refresh token, which may work only once.
        let turn = version.lineage.turn.lock().await;
        if version.successor().is_some() {
            upstream.session.renewals.stored().await?;
        }
        let lease = upstream.session.renewals.lease(name).await?;
        upstream.session.renewals.may_begin().map(|()| (turn, lease))
    };
    let (_turn, lease) = upstream.session.bounded(MINT_TIMEOUT, too_late, waiting).await?;
    let since = SystemTime::now();
    let current = version.successor().unwrap_or_else(|| version.value.clone());
    let grant = [
        ("grant_type", "refresh_token"),
        ("refresh_token", current.expose()),
        ("scope", &oauth2.scope),
    ];
    let advice = format!(
        "the operator should check the service's `auth`, and may need to replace {name} or run `enigmagent login`"
    );
    let asked = async {
        let answer = ask(asking, oauth2, &asking.issuer.path, &grant).await?;
        // Entra needs the scope, and Salesforce refuses it. After `invalid_scope`, a token without
        // one would be broader than the operator's.
        if answer.json["error"] == "invalid_request" && !oauth2.scope.is_empty() {
            return ask(asking, oauth2, &asking.issuer.path, &grant[..2]).await;
        }
        Ok(answer)
    };
    let answer = tokio::time::timeout(LONGEST_REFRESH, asked).await;
    let answer = accepted(answer.map_err(|_| late(ISSUER, LONGEST_REFRESH))??, &advice)?;
    let sent = answer.json["refresh_token"].as_str();
    if sent.is_some_and(|sent| !sent.is_empty() && sent != current.expose()) {
        let successor = issuer::token(sent)?;
        upstream.session.minted.keep(
            &upstream.service.endpoint.host,
            Some(name),
            [&current, &successor],
        );
        version.lineage.advance(successor);
        upstream.session.renewals.keep_until_stored(lease);
        upstream.session.renewals.stored().await?;
    }
    access_token(&answer, since)
}

/// Sends a form as the client. A pair with no value is left out.
pub async fn ask(
    asking: Asking<'_>,
    oauth2: &OAuth2,
    path: &str,
    pairs: &[(&str, &str)],
) -> Result<Answer, Refusal> {
    let id = asking.credentials.render(&oauth2.client_id)?;
    let secret = oauth2.client_secret.as_ref().map(|text| asking.credentials.render(text));
    let (mut pairs, secret) = (pairs.to_vec(), secret.transpose()?);
    pairs.extend(oauth2.token_params.iter().map(|(key, value)| (&**key, &**value)));
    let login = secret.as_ref().filter(|_| !oauth2.secret_in_body).map(|secret| {
        // Section 2.3.1: each is encoded before the two are joined.
        [&id, secret].map(|text| Escape::Percent.apply(text)).join(":")
    });
    if login.is_none() {
        pairs.extend([("client_id", &*id), ("client_secret", secret.as_deref().unwrap_or(""))]);
    }
    let authenticate = |outgoing: &mut Outgoing| {
        if let Some(login) = &login {
            let value = sensitive(format!("Basic {}", BASE64_STANDARD.encode(login)))?;
            outgoing.headers.insert(AUTHORIZATION, value);
        }
        Ok(())
    };
    asking.post(path, (Encoding::Form, form(&pairs)), authenticate).await
}

/// A pair with no value is left out.
pub fn form(pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
}

pub const CHECK_AUTH: &str = "the operator should check the service's `auth` and its secrets";

pub fn known_error(text: &str) -> Option<&'static str> {
    ERRORS.into_iter().find(|known| *known == text)
}

/// GitHub and Slack report a failure with the status 200.
pub fn accepted(answer: Answer, advice: &str) -> Result<Answer, Refusal> {
    match answer.json["error"].as_str().filter(|error| !error.is_empty()) {
        Some(error) => Err(answer.refusal(known_error(error), advice)),
        None => answer.succeeded(advice),
    }
}

pub fn access_token(answer: &Answer, since: SystemTime) -> Result<Issued, Refusal> {
    let life = seconds(&answer.json["expires_in"]).unwrap_or(ASSUMED_LIFE);
    Issued::bearer(answer.json["access_token"].as_str(), Term::of_token(since, life))
}

/// Some servers write the number as a string.
pub fn seconds(value: &serde_json::Value) -> Option<Duration> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    Duration::try_from_secs_f64(number.clamp(0.0, 1e9)).ok()
}
