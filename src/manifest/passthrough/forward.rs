//! Which of an SDK's headers and query names go on to the API.

use http::HeaderName;

use crate::manifest::headers;
use crate::manifest::node::{Node, Table};

/// They describe the body, the answer wanted or the API's version, and none selects an action.
const ALWAYS: &[&str] = &[
    "accept",
    "accept-language",
    "anthropic-version",
    "content-encoding",
    "content-md5",
    "content-type",
    "git-protocol",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-unmodified-since",
    "last-event-id",
    "notion-version",
    "sec-websocket-protocol",
    "stripe-version",
    "user-agent",
    "x-github-api-version",
];

/// Where SDKs put their key, and so where an agent's token arrives.
pub const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// With one of these, the API would act on another method or path than the one that was checked.
pub const OVERRIDE_HEADERS: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

#[derive(Clone, Default)]
pub struct Forward {
    headers: Vec<HeaderName>,
    query: Vec<String>,
}

impl Forward {
    pub(in crate::manifest) fn read(table: &Table) -> Self {
        Self {
            headers: table.each("forward_headers", header),
            query: table.each("forward_query", |node| Some(node.text()?.trim().to_owned())),
        }
    }

    pub(in crate::manifest) fn extend(&mut self, more: Self) {
        self.headers.extend(more.headers);
        self.query.extend(more.query);
    }

    pub fn has_header(&self, name: &HeaderName) -> bool {
        ALWAYS.contains(&name.as_str()) || self.headers.contains(name)
    }

    /// `expand` covers `expand[0]` too.
    pub fn has_query(&self, key: &str) -> bool {
        let covers = |name: &String| {
            key.strip_prefix(name.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
        };
        self.query.iter().any(covers)
    }
}

fn header(node: &Node) -> Option<HeaderName> {
    let name = headers::name(node.text()?, node)?;
    let why = match name.as_str() {
        name if KEY_HEADERS.contains(&name) => "it carries the agent's token",
        name if OVERRIDE_HEADERS.contains(&name) => "it would change the method or the path",
        "accept-encoding" => "the daemon must be able to read the answer",
        name if name.starts_with("sec-websocket-") => "the daemon makes the handshake itself",
        _ => return Some(name),
    };
    node.fail(format!("`{name}` cannot be forwarded: {why}"), "remove it from the list")
}
