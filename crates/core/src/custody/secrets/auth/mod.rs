//! The kinds of credential. Each does one or both of two things: [`token`] gets something
//! short-lived from an issuer, and [`apply`] puts a token or a signature on a finished request.

mod approle;
mod cache;
mod hmac;
mod issuer;
mod jwt;
mod login;
mod oauth2;
pub(super) mod sigv4;
mod sts;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use jiff::Timestamp;

pub use cache::{Cache, Issued, Key, Term};
use issuer::Asking;
pub use issuer::{Answer, late};
pub use login::{DeviceCode, Polled, SignIn};

use super::credentials::sensitive;
use super::upstream::Upstream;
use crate::custody::egress::Outgoing;
use crate::manifest::{Auth, OAuth2};
use crate::model::{Code, Refusal};
use crate::request::unread_body;

/// Less than a call's usual timeout, so that the call can still say what it was waiting for.
const MINT_TIMEOUT: Duration = Duration::from_secs(20);

/// The service's current token, which is minted once for all the calls that wait for it.
pub async fn token(upstream: &Arc<Upstream>) -> Result<Arc<Issued>, Refusal> {
    let (session, own) = (&upstream.session, upstream.clone());
    let minting = || async move { mint(&own).await.inspect_err(|refusal| own.log(refusal)) };
    let token =
        tokio::time::timeout(MINT_TIMEOUT, session.issued.get(&upstream.key, minting)).await;
    let token = token.map_err(|_| too_late())??;
    session.minted.keep(&upstream.service.endpoint.host, None, token.values());
    Ok(token)
}

async fn mint(upstream: &Upstream) -> Result<Issued, Refusal> {
    // A lifetime counts from before the request, since the answer may have been slow.
    let (asking, since) = (Asking::of(upstream)?, SystemTime::now());
    let minting = async {
        match &upstream.service.auth {
            Some(Auth::OAuth2(oauth2)) => oauth2::mint(asking, oauth2, since).await,
            Some(Auth::GitHubApp(app)) => jwt::github(asking, app, since).await,
            Some(Auth::Google(google)) => jwt::google(asking, google, since).await,
            Some(Auth::Aws(aws)) => sts::assume_role(asking, aws, since).await,
            Some(Auth::AppRole(role)) => approle::log_in(asking, role, since).await,
            Some(Auth::Basic(_) | Auth::Hmac(_) | Auth::Token(_)) | None => Err(no_token()),
        }
    };
    match &upstream.service.auth {
        // It is the one kind that cannot be broken off and begun again.
        Some(Auth::OAuth2(oauth2 @ OAuth2 { refresh_token: Some(name), .. })) => {
            oauth2::refresh(asking, oauth2, name).await
        }
        _ => upstream.session.bounded(MINT_TIMEOUT, too_late, minting).await,
    }
}

fn too_late() -> Refusal {
    late(issuer::ISSUER, MINT_TIMEOUT)
}

/// This comes last, since a signature covers the rest. Returns the signature, if it made one.
pub fn apply(
    upstream: &Upstream,
    token: Option<&Issued>,
    outgoing: &mut Outgoing,
) -> Result<Option<String>, Refusal> {
    let Some(auth) = &upstream.service.auth else { return Ok(None) };
    let (credentials, endpoint) = (upstream.own_credentials(), &upstream.service.endpoint);
    let minted = || token.map(|token| token.value.expose()).ok_or_else(no_token);
    let authorization = match auth {
        Auth::Aws(aws) => {
            let keys = match token {
                Some(token) => sigv4::Keys::of_role(token).ok_or_else(no_token)?,
                None => sigv4::Keys::of_operator(aws, credentials)?,
            };
            let scope = sigv4::Scope::of(aws, Timestamp::now());
            return sigv4::sign(outgoing, endpoint, &keys, &scope).map(Some);
        }
        Auth::Hmac(hmac) => return hmac::sign(outgoing, endpoint, hmac, credentials).map(Some),
        Auth::Basic(login) => credentials.basic(login)?,
        Auth::Token(text) => sensitive(format!("Bearer {}", credentials.render(text)?))?,
        Auth::GitHubApp(app) if app.is_for_git => {
            let login = format!("x-access-token:{}", minted()?);
            sensitive(format!("Basic {}", BASE64_STANDARD.encode(login)))?
        }
        Auth::OAuth2(_) | Auth::GitHubApp(_) | Auth::Google(_) | Auth::AppRole(_) => {
            sensitive(format!("Bearer {}", minted()?))?
        }
    };
    outgoing.headers.insert(AUTHORIZATION, authorization);
    Ok(None)
}

fn no_token() -> Refusal {
    Code::SecretUnavailable.because("this service has no token endpoint")
}
