//! The routes for child tokens.

use axum::body::Body;
use futures_util::{FutureExt, StreamExt};
use http_body_util::StreamBody;
use hyper::Uri;
use serde_json::json;

use crate::broker::ChildTokens;
use crate::identity::ChildTokenRequest;
use crate::listen::authenticated::Authenticated;
use crate::listen::http::{self, Answer, Handled};

pub async fn create(agent: Authenticated, body: Body) -> Handled {
    let (body, _memory) = agent.read(body, None, ChildTokenRequest::LARGEST).await?;
    let _serving = agent.client.serve();
    Ok(http::json(&children(&agent).create(&body).await?))
}

pub async fn revoke(agent: Authenticated, uri: Uri) -> Handled {
    let _serving = agent.client.serve();
    children(&agent).revoke(http::after_first_segment(&uri)).await?;
    Ok(http::json(&json!({ "revoked": true })))
}

/// An empty body that stays open. The token lives for as long as the client waits for it.
pub async fn tether(agent: Authenticated, uri: Uri) -> Handled {
    let id = http::after_first_segment(&uri).trim_end_matches("/tether");
    let (tether, serving) = (children(&agent).tether(id)?, agent.client.serve_until_hangup());
    let held = tether.hold().map(move |()| drop(serving)).into_stream();
    let nothing = held.filter_map(async |()| None::<Result<_, std::convert::Infallible>>);
    Ok(Answer::new(Body::new(StreamBody::new(nothing))))
}

pub async fn confine(agent: Authenticated) -> Answer {
    agent.client.confine(agent.bearer.token_id());
    http::json(&json!({ "confined": true }))
}

fn children(Authenticated { broker, bearer, .. }: &Authenticated) -> ChildTokens<'_> {
    ChildTokens { broker, bearer }
}
