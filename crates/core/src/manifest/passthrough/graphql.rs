//! What an operation with `protocol = "graphql"` takes.

use std::collections::BTreeSet;

use http::Method;

use crate::manifest::Encoding;
use crate::manifest::node::{Node, Table};
use crate::manifest::shape::Shape;

pub const KEYS: [&str; 2] = ["mutations", "forbid_fields"];

pub struct GraphqlFields {
    /// With none, it takes queries.
    pub mutations: BTreeSet<String>,
    /// At any depth.
    pub forbidden: Vec<String>,
}

impl GraphqlFields {
    pub(super) fn read(table: &Table, shape: &Shape, method: &Method) -> Self {
        let is_plain = matches!(*method, Method::GET | Method::POST)
            && shape.encoding.unwrap_or_default() == Encoding::Json
            && shape.body.is_none()
            && shape.query.is_empty()
            && table.get("websocket").is_none();
        if !is_plain {
            table.node.error(
                "a GraphQL request is a GET, or a POST of JSON, that its client composes whole",
                "remove `body`, `query`, `encoding`, `websocket` and the parameters that go there",
            );
        }
        let [mutations, forbidden] = KEYS.map(|key| table.each(key, name));
        Self { mutations: mutations.into_iter().collect(), forbidden }
    }

    /// Whether a request with a query, or with these mutations, is of the kind that it takes.
    pub fn concerns(&self, has_query: bool, mutations: &[String]) -> bool {
        has_query && self.mutations.is_empty()
            || mutations.iter().any(|it| self.mutations.contains(it))
    }
}

fn name(node: &Node) -> Option<String> {
    let name = node.text()?.trim();
    match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        true => Some(name.to_owned()),
        false => node.fail(
            "this is not the name of a GraphQL field",
            "write each name out, such as \"addComment\"",
        ),
    }
}
