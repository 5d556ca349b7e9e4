//! The routes for child tokens.

use futures_util::{FutureExt, StreamExt};
use http_body_util::StreamBody;
use hyper::body::Incoming;
use serde_json::json;

use super::Asked;
use crate::broker::Refused;
use crate::identity::ChildTokenRequest;
use crate::listen::http::{self, Answer};

impl Asked<'_> {
    pub(super) async fn delegate(&self, body: Incoming) -> Result<Answer, Refused> {
        let (body, _memory) = self.read(body, None, ChildTokenRequest::LARGEST).await?;
        let _serving = self.client.serve();
        Ok(http::json(&self.broker.delegate(self.bearer, &body).await?))
    }

    pub(super) async fn revoke(&self, id: &str) -> Result<Answer, Refused> {
        let _serving = self.client.serve();
        self.broker.revoke(self.bearer, id).await?;
        Ok(http::json(&json!({ "revoked": true })))
    }

    /// An empty body that stays open. The token lives for as long as the client waits for it.
    pub(super) fn tether(&self, id: &str) -> Result<Answer, Refused> {
        let (tether, serving) =
            (self.broker.tether(self.bearer, id)?, self.client.serve_until_hangup());
        let held = tether.hold().map(move |()| drop(serving)).into_stream();
        let nothing = held.filter_map(async |()| None::<Result<_, std::convert::Infallible>>);
        Ok(Answer::new(http::streamed(StreamBody::new(nothing))))
    }

    pub(super) fn confine(&self) -> Answer {
        self.client.confine(self.bearer.token_id());
        http::json(&json!({ "confined": true }))
    }
}
