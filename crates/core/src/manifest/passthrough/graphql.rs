//! What an operation with `protocol = "graphql"` takes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::Method;
use serde_json::Value;

use crate::manifest::Encoding;
use crate::manifest::node::{Node, Table};
use crate::manifest::schema::{Schema, Schemas};
use crate::manifest::shape::Shape;

pub const KEYS: [&str; 3] = ["mutations", "forbid_fields", "input_fields"];

pub struct GraphqlFields {
    /// With none, it takes queries.
    pub mutations: BTreeSet<String>,
    /// At any depth.
    pub forbidden: Vec<String>,
    /// For the mutations' arguments and input fields of these names, at any depth.
    inputs: BTreeMap<String, (Arc<Schema>, Option<String>)>,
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
        let [mutations, forbidden] =
            ["mutations", "forbid_fields"].map(|key| table.each(key, name));
        let input = |node: &Node| {
            let schema = Schemas::default().read(node, &["message"]);
            let message = node.value.get("message").and_then(|it| it.get_ref().as_str());
            (node.key.to_owned(), (schema, message.map(String::from)))
        };
        let inputs = table.entries("input_fields").iter().map(input).collect();
        Self { mutations: mutations.into_iter().collect(), forbidden, inputs }
    }

    /// Whether a request with these mutations, or else a query, is of the kind that it takes.
    pub fn concerns(&self, mutations: &[String]) -> bool {
        mutations.is_empty() && self.mutations.is_empty()
            || mutations.iter().any(|it| self.mutations.contains(it))
    }

    /// The error is a sentence that has none of the agent's values.
    pub fn check_inputs(&self, given: &Value) -> Result<(), String> {
        match given {
            Value::Array(items) => items.iter().try_for_each(|item| self.check_inputs(item)),
            Value::Object(members) => members.iter().try_for_each(|(name, value)| {
                if let Some((schema, message)) = self.inputs.get(name) {
                    let checked = schema.check_saying(value, message.as_deref());
                    checked.map_err(|why| format!("`{name}`{why}"))?;
                }
                self.check_inputs(value)
            }),
            _ => Ok(()),
        }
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
