//! One call's use of an upstream. Every request leaves through here, with the service's `auth` on it.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;

use super::egress::{Download, Lease, Outgoing, Progress};
use super::filter::scrub::{Needles, Scrubber};
use super::secrets::auth::{self, Issued};
use super::secrets::credentials::Credentials;
use super::secrets::upstream::Upstream;
use crate::manifest::Operation;
use crate::model::{AgentName, Refusal};

pub struct AuthenticatedClient {
    pub upstream: Arc<Upstream>,
    /// While a call holds it, the upstream's scrubber knows it.
    token: Option<Arc<Issued>>,
    /// Whoever saw one could send the signed request again, past every limit.
    signatures: Mutex<Vec<Arc<Needles>>>,
    /// The agent that gets the answer.
    reader: Option<AgentName>,
}

impl AuthenticatedClient {
    /// Mints a token, if the service takes one and none is at hand.
    pub async fn open(upstream: Arc<Upstream>) -> Result<Self, Refusal> {
        let token = match upstream.service.issuer {
            // Boxed, so that calls which need none have no room to keep for it.
            Some(_) => Some(Box::pin(auth::token(&upstream)).await?),
            None => None,
        };
        Ok(Self { upstream, token, signatures: Mutex::default(), reader: None })
    }

    pub fn read_by(self, agent: &AgentName) -> Self {
        Self { reader: Some(agent.clone()), ..self }
    }

    pub fn credentials<'a>(&'a self, operation: &'a Operation) -> Credentials<'a> {
        Credentials::of(operation, &self.upstream.content)
    }

    /// `request` makes the request but for its `auth`, anew for each attempt.
    pub async fn send(
        &self,
        request: impl Fn() -> Result<Outgoing, Refusal>,
        progress: &mut Progress,
    ) -> Result<(Response<Download>, Lease), Refusal> {
        let sent = self.upstream.pool.send(|| self.authorized(request()?), progress).await;
        sent.inspect(|(response, _)| self.note(response.status()))
    }

    pub async fn send_upgrade(
        &self,
        outgoing: Outgoing,
        progress: &mut Progress,
    ) -> Result<(Response<Download>, Lease), Refusal> {
        let sent = self.upstream.pool.send_upgrade(self.authorized(outgoing)?, progress).await;
        sent.inspect(|(response, _)| self.note(response.status()))
    }

    /// For headers that the API gave us for this request. A credential is scrubbed from the answer.
    pub fn add_headers(&self, headers: &HeaderMap, outgoing: &mut Outgoing) {
        let credentials = headers.get_all(AUTHORIZATION).iter().filter_map(|it| it.to_str().ok());
        // Without its scheme, since an answer may repeat it so.
        let tokens = credentials.filter_map(|value| value.rsplit(' ').next());
        self.signatures.lock().push(Needles::of_sent(tokens).into());
        outgoing.headers.extend(headers.clone());
    }

    /// For the answers to what has been sent so far, with the vault as it is now.
    pub fn scrubber(&self) -> Scrubber {
        self.scrubber_with(None)
    }

    /// The same with values that only this call knows of.
    pub fn scrubber_with(&self, own: Option<Needles>) -> Scrubber {
        let (session, signatures) = (&self.upstream.session, self.signatures.lock());
        let catalog = session.catalog.load();
        let deposits = self.reader.as_ref().and_then(|agent| catalog.deposits.get(agent));
        if own.is_none() && deposits.is_none() && signatures.is_empty() {
            return Scrubber::with(self.upstream.index(&catalog));
        }
        let more = signatures.iter().cloned().chain(own.map(Arc::new));
        let more = more.chain(deposits.map(|values| values.needles()));
        Scrubber::of(self.upstream.needles(&catalog).into_iter().chain(more))
    }

    /// Has the next call mint another token. Returns whether it will.
    pub fn give_up_token(&self) -> bool {
        let Upstream { session, key, .. } = &*self.upstream;
        self.token.as_ref().is_some_and(|token| session.issued.give_up(key, token))
    }

    fn authorized(&self, mut outgoing: Outgoing) -> Result<Outgoing, Refusal> {
        if let Some(signature) = auth::apply(&self.upstream, self.token.as_deref(), &mut outgoing)?
        {
            self.signatures.lock().push(Needles::of_sent([&*signature]).into());
        }
        Ok(outgoing)
    }

    fn note(&self, status: StatusCode) {
        if status == StatusCode::UNAUTHORIZED {
            self.give_up_token();
        }
    }
}
