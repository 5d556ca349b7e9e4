//! What the daemon does itself: the built-in operations with their data alone, and deposits.

use axum::body::Body;

use crate::listen::authenticated::Authenticated;
use crate::listen::http::{self, Handled};
use crate::model::BuiltIn;

pub async fn call(which: BuiltIn, agent: Authenticated, body: Body) -> Handled {
    let (body, _memory) = agent.read(body, None, agent.max_request()).await?;
    let _serving = agent.client.serve();
    Ok(http::json_bytes(agent.broker.built_in(&agent.bearer, which, &body).await?.into_bytes()))
}

pub async fn deposit(agent: Authenticated, body: Body) -> Handled {
    let (body, _memory) = agent.read(body, None, agent.max_request()).await?;
    let _serving = agent.client.serve();
    let stored = agent.broker.deposit(&agent.bearer, &body).await;
    Ok(http::close_after(stored.map_or_else(http::refusal, |stored| http::json(&stored))))
}
