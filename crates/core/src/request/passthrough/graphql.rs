//! Finding the GraphQL request in a passthrough one, and holding it against its operation.

use http::Method;
use serde_json::{Map, Value};

use super::format::is_plain_json;
use super::{Content, PassthroughRequest};
use crate::manifest::{GraphqlFields, Listen, Operation, Vouches};
use crate::model::{Code, Refusal};
use crate::request::protocol::graphql::{Graphql, Kind, unreadable};
use crate::request::{invalid, json, unread_body};

pub fn read(
    request: &PassthroughRequest,
    operation: &Operation,
    allowed: &GraphqlFields,
    limits: &Listen,
) -> Result<Graphql, Refusal> {
    let is_get = request.method == Method::GET;
    let sent = if is_get { in_url(request, limits) } else { in_body(request, limits) }?;
    let mut found = match &operation.labels.vouches {
        Some(Vouches::Selection(vouched)) => Graphql::read(&sent, vouched)?,
        _ => Graphql::read(&sent, &[])?,
    };
    if is_get && found.kind == Kind::Mutation {
        return Err(unreadable("a mutation needs POST"));
    }
    let refuse = |why: String| Err(Code::OperationNotAllowed.because(why));
    if let Some(name) = allowed.forbidden.iter().find(|name| found.mentioned.contains(*name)) {
        return refuse(format!("the operator has forbidden the field {name}"));
    }
    match found.mutations.iter().find(|name| !allowed.mutations.contains(*name)) {
        None if allowed.mutations.is_empty() == (found.kind == Kind::Query) => {
            let arguments = std::mem::take(&mut found.arguments).into();
            allowed.check_inputs(&arguments).map(|()| found).map_err(invalid)
        }
        None => {
            refuse(format!("none of your operations takes this {}", serde_json::json!(found.kind)))
        }
        Some(_) => refuse(format!(
            "none of your operations lists {} in its `mutations`",
            found.mutations[..found.mutations.len().min(5)].join(" with ")
        )),
    }
}

fn in_body(request: &PassthroughRequest, limits: &Listen) -> Result<Value, Refusal> {
    if !is_plain_json(request.headers) {
        return Err(unreadable("its body must be application/json, and not compressed"));
    }
    // Some servers take the URL's `query` before the body's.
    if !request.query.is_empty() {
        return Err(unreadable("a POST can have nothing after its path"));
    }
    match request.content {
        Content::Whole(bytes) => json::parse_value(bytes, limits),
        Content::Unread(_) => Err(unread_body()),
        Content::None => Err(unreadable("it has no body")),
    }
}

fn in_url(request: &PassthroughRequest, limits: &Listen) -> Result<Value, Refusal> {
    let mut members = Map::new();
    for (key, text) in form_urlencoded::parse(request.query.as_bytes()) {
        let value = match &*key {
            "extensions" => json::parse_value(text.as_bytes(), limits)?,
            _ => text.into(),
        };
        if members.insert(key.into_owned(), value).is_some() {
            return Err(unreadable("its URL has a name twice"));
        }
    }
    Ok(members.into())
}
