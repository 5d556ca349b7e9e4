//! The routes that tell an agent what it has.

use hyper::Uri;
use serde_json::json;

use super::openapi;
use crate::listen::authenticated::Authenticated;
use crate::listen::described::{self, Described};
use crate::listen::http::{self, Answer, Handled};
use crate::model::BuiltIn;

pub async fn operations(agent: Authenticated, uri: Uri) -> Handled {
    #[derive(serde::Serialize)]
    struct Listing {
        operations: Vec<Described>,
    }

    agent.offload_listing().await;
    let mut operations = Described::all(&agent.broker, &agent.bearer)?;
    if uri.query() == Some("portable=true") {
        operations = operations.into_iter().map(Described::portable).collect();
    }
    Ok(http::json(&Listing { operations }))
}

pub async fn describe(Authenticated { broker, bearer, .. }: Authenticated, uri: Uri) -> Handled {
    let name = http::after_first_segment(&uri);
    let described = match BuiltIn::named(name) {
        Some(which) => {
            broker.check_grant(&bearer, which).map(|()| Described::of_built_in(which))?
        }
        None => Described::of(&*broker.operation(&bearer, name)?),
    };
    Ok(http::json(&described))
}

pub async fn openapi(agent: Authenticated) -> Handled {
    agent.offload_listing().await;
    Ok(http::json(&openapi::document(&agent.broker.operations(&agent.bearer)?)))
}

pub async fn services(agent: Authenticated) -> Handled {
    agent.offload_listing().await;
    Ok(http::json(&json!({ "services": agent.broker.sdks(&agent.bearer)? })))
}

pub async fn secrets(agent: Authenticated) -> Handled {
    agent.offload_listing().await;
    Ok(http::json(&described::secrets(&agent.broker, &agent.bearer)?))
}

pub async fn status(agent: Authenticated) -> Answer {
    described::status(&agent.broker, &agent.bearer)
}

pub async fn metrics(agent: Authenticated) -> Handled {
    agent.offload_listing().await;
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(http::labelled(kind, agent.broker.metrics(&agent.bearer)?.into_bytes()))
}
