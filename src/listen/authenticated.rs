//! A request that has shown a good token. No route can be reached without one.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use bytes::Bytes;
use hyper::body::Body;
use hyper::http::request::Parts;

use super::clients::Client;
use super::http;
use crate::broker::{Broker, Refused};
use crate::gate::QuotaPermit;
use crate::identity::Bearer;
use crate::model::Refusal;
use crate::schedule::offload;

/// About what it costs to describe one operation, in bytes of JSON.
const COST_PER_OPERATION: usize = 2 << 10;

#[derive(Clone)]
pub struct Authenticated {
    pub broker: Arc<Broker>,
    pub bearer: Bearer,
    pub client: Arc<Client>,
}

impl Authenticated {
    pub fn refuse(&self, refusal: Refusal) -> Refused {
        self.broker.refuse(&self.bearer, None, refusal)
    }

    /// The body, and its share of the memory that all bodies may take.
    pub async fn read(
        &self,
        body: impl Body<Data = Bytes> + Unpin,
        operation: Option<&str>,
        limit: usize,
    ) -> Result<(Bytes, Option<QuotaPermit>), Refused> {
        if body.is_end_stream() {
            return Ok((Bytes::new(), None));
        }
        let mut memory = self.broker.let_buffer(&self.bearer, operation)?;
        let patience = self.broker.listen(|listen| listen.client_timeout);
        match http::read_body(body, limit, patience, Some(&mut memory)).await {
            Ok(bytes) => {
                self.client.set_unread(false);
                Ok((bytes, Some(memory)))
            }
            Err(refusal) => Err(self.broker.refuse(&self.bearer, operation, refusal)),
        }
    }

    pub fn max_request(&self) -> usize {
        self.broker.listen(|listen| listen.max_request)
    }

    /// Comes before work that grows with the number of operations.
    pub async fn offload_listing(&self) {
        let cost = self.broker.manifest().operations.len() * COST_PER_OPERATION;
        offload(cost).await;
    }
}

impl<S: Sync> FromRequestParts<S> for Authenticated {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(head.extensions.get().cloned().expect("the router lies behind the token check"))
    }
}
