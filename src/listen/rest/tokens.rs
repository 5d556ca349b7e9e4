//! The routes for child tokens.

use std::future::ready;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::header::ACCEPT;
use hyper::{HeaderMap, Uri};
use serde_json::json;

use crate::broker::ChildTokens;
use crate::identity::ChildTokenRequest;
use crate::listen::authenticated::Authenticated;
use crate::listen::confinement::{ConfineRequest, Confinement, JSON_LINES};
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

/// A body that stays open. The token lives for as long as the client waits for it. A client that
/// accepts JSON lines is told of each refused and each held call.
pub async fn tether(agent: Authenticated, uri: Uri, headers: HeaderMap) -> Handled {
    let id = http::after_first_segment(&uri).trim_end_matches("/tether");
    let held = (children(&agent).tether(id)?, agent.client.serve_until_hangup());
    let wants_lines = headers.get(ACCEPT).is_some_and(|kind| kind == JSON_LINES);
    let incidents = stream::unfold(held, async |mut held| Some((held.0.next().await?, held)));
    let lines = incidents.filter(move |_| ready(wants_lines)).map(|incident| {
        let line = serde_json::to_string(&incident).map(|line| line + "\n")?;
        Ok::<_, serde_json::Error>(Frame::data(Bytes::from(line)))
    });
    Ok(Answer::new(Body::new(StreamBody::new(lines))))
}

pub async fn confine(agent: Authenticated, head: HeaderMap, body: Body) -> Handled {
    let (body, _memory) = agent.read(body, None, 4 << 10).await?;
    let terms = ConfineRequest::parse(&body).map_err(|refusal| agent.refuse(refusal))?;
    let tunnel = terms.tunnel(http::bearer_token(&head)).map_err(|it| agent.refuse(it))?;
    agent.client.confine(Confinement { token: agent.bearer.token_id(), port: terms.port }, tunnel);
    Ok(http::json(&json!({ "confined": true })))
}

fn children(Authenticated { broker, bearer, .. }: &Authenticated) -> ChildTokens<'_> {
    ChildTokens { broker, bearer }
}
