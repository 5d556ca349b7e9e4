//! Getting a first refresh token: by a code with PKCE (RFC 7636), or by a device code (RFC 8628).

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::issuer::{self, Answer, Asking};
use super::{MINT_TIMEOUT, oauth2, too_late};
use crate::custody::secrets::upstream::Upstream;
use crate::custody::{Custody, Entered};
use crate::manifest::{OAuth2, Role, Service};
use crate::model::{Code, Refusal};

const ADVICE: &str = "check the service's `auth`, and how the client is registered";
/// An access token that lasts so long can stand in for a refresh token.
const SHORTEST_LASTING: Duration = Duration::from_secs(28 * 24 * 3600);

/// One login of the operator's.
pub struct SignIn<'a> {
    upstream: Arc<Upstream>,
    oauth2: &'a OAuth2,
    verifier: String,
}

/// What a person needs in order to approve a login elsewhere. The text is the server's.
pub struct DeviceCode {
    pub user_code: String,
    pub url: String,
    pub interval: Duration,
    pub life: Duration,
    code: String,
}

pub enum Polled {
    Pending,
    SlowDown,
    /// The network or the server failed, which may pass.
    Unanswered(Refusal),
    Granted(Entered),
}

impl<'a> SignIn<'a> {
    pub async fn new(
        custody: &Custody,
        service: &Arc<Service>,
        oauth2: &'a OAuth2,
    ) -> Result<Self, Refusal> {
        // Now, so that nobody logs in for nothing.
        let needed = service.secrets.iter().filter(|wanted| wanted.role != Role::Renewed);
        needed.clone().try_for_each(|wanted| custody.admit(wanted).map(drop))?;
        let upstream = custody.upstream(service, &service.secrets, false).await?;
        let verifier = BASE64_URL_SAFE_NO_PAD.encode(crate::sys::random::<32>());
        Ok(Self { upstream, oauth2, verifier })
    }

    /// Where the person logs in. The manifest has made sure that the client's id is no secret.
    pub fn link(&self, redirect_uri: &str, state: &str) -> Option<String> {
        let url = self.oauth2.authorize_url.as_ref()?;
        let id = self.upstream.own_credentials().render(&self.oauth2.client_id).ok()?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&self.verifier));
        let mut pairs = vec![
            ("response_type", "code"),
            ("client_id", &id),
            ("redirect_uri", redirect_uri),
            ("scope", &self.oauth2.scope),
            ("state", state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        pairs.extend(self.oauth2.authorize_params.iter().map(|(key, value)| (&**key, &**value)));
        Some(format!("{url}?{}", oauth2::form(&pairs)))
    }

    pub async fn redeem(&self, code: &str, redirect_uri: &str) -> Result<Entered, Refusal> {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", &self.verifier),
        ];
        refresh_token(self.ask(None, &grant).await?)
    }

    pub async fn device_code(&self, path: &str) -> Result<DeviceCode, Refusal> {
        let answer = self.ask(Some(path), &[("scope", &self.oauth2.scope)]).await?;
        let json = oauth2::accepted(answer, ADVICE)?.json;
        let text = |key: &str| json[key].as_str().map(str::to_owned);
        let read = || {
            Some(DeviceCode {
                code: text("device_code")?,
                user_code: text("user_code")?,
                // The second is Google's spelling.
                url: text("verification_uri").or_else(|| text("verification_url"))?,
                interval: oauth2::seconds(&json["interval"]).unwrap_or(Duration::from_secs(5)),
                life: oauth2::seconds(&json["expires_in"]).unwrap_or(Duration::from_secs(900)),
            })
        };
        read().ok_or_else(|| Code::OperationFailed.because("`device_url` gave no device code"))
    }

    pub async fn poll(&self, device: &DeviceCode) -> Result<Polled, Refusal> {
        let kind = "urn:ietf:params:oauth:grant-type:device_code";
        let answer =
            match self.ask(None, &[("grant_type", kind), ("device_code", &device.code)]).await {
                Err(refusal) if refusal.code == Code::SecretUnavailable => {
                    return Ok(Polled::Unanswered(refusal));
                }
                answer => answer?,
            };
        match answer.json["error"].as_str() {
            Some("authorization_pending") => Ok(Polled::Pending),
            Some("slow_down") => Ok(Polled::SlowDown),
            Some("access_denied") => Err(Code::OperationFailed.because("the login was declined")),
            Some("expired_token") => Err(Code::OperationFailed.because("the code has expired")),
            _ if matches!(answer.status.as_u16(), 429 | 500..) => {
                Ok(Polled::Unanswered(answer.refusal(None, ADVICE)))
            }
            _ => refresh_token(answer).map(Polled::Granted),
        }
    }

    /// With no path, it asks the token endpoint.
    async fn ask(&self, path: Option<&str>, pairs: &[(&str, &str)]) -> Result<Answer, Refusal> {
        let asking = Asking::of(&self.upstream)?;
        let asked = oauth2::ask(asking, self.oauth2, path.unwrap_or(&asking.issuer.path), pairs);
        self.upstream.session.bounded(MINT_TIMEOUT, too_late, asked).await
    }
}

fn refresh_token(answer: Answer) -> Result<Entered, Refusal> {
    let json = oauth2::accepted(answer, ADVICE)?.json;
    let lasts = oauth2::seconds(&json["expires_in"])
        .is_none_or(|it| it.is_zero() || it >= SHORTEST_LASTING);
    if lasts && json["refresh_token"].as_str().is_none_or(str::is_empty) {
        let token = issuer::token(json["access_token"].as_str())?;
        return Ok(Zeroizing::new([oauth2::LASTING, token.expose()].concat()).into());
    }
    let token = issuer::token(json["refresh_token"].as_str()).map_err(|_| {
        Code::OperationFailed.because(
            "the server gave no refresh token; some want the scope offline_access, and Google wants \
             authorize_params = { access_type = \"offline\", prompt = \"consent\" }",
        )
    })?;
    Ok(Zeroizing::new(token.expose().to_owned()).into())
}
