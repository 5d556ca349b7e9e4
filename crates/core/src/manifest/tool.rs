//! An operation that calls a tool of a remote MCP server, and the pin on that tool's definition.

use std::fmt;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::node::{Node, Table};
use super::place::Place;
use super::shape::Shape;
use super::{Encoding, Location, Param, Segment, Template};

pub struct Tool {
    /// The server's name for it.
    pub name: String,
    /// `None` until the operator has accepted a definition.
    pub pinned: Option<Pin>,
    /// Where the pin is written.
    pub at: Location,
}

/// A digest of all that a server says about what a tool does and takes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin(#[serde(with = "const_hex::serde")] [u8; 32]);

/// All tools of a service share one session, so they must share its address and credentials.
const OF_REQUESTS: [&str; 8] = [
    "request",
    "headers",
    "query",
    "encoding",
    "passthrough",
    "forward_headers",
    "forward_query",
    "websocket",
];

impl Tool {
    pub const METHOD: Method = Method::POST;

    pub(super) fn read(table: &Table, params: &[Param]) -> Option<Self> {
        let Some(node) = table.get("tool") else {
            return table.get("pinned")?.fail("`pinned` is for a `tool`", "remove it");
        };
        for node in OF_REQUESTS.iter().filter_map(|key| table.get(key)) {
            node.error(
                format!("an operation with a `tool` has no `{}`", node.key),
                "remove it; the server's address, headers and query belong to the service",
            );
        }
        if params.iter().any(|param| param.place.is_some_and(|place| place != Place::Body)) {
            node.error("a tool takes its arguments in one place", "remove `in` from its params");
        }
        let name = node.text().filter(|name| (1..=256).contains(&name.len())).or_else(|| {
            node.fail("a tool's name has 1 to 256 bytes", "write it as the server lists it")
        });
        let pin = table.require("pinned", "\"none\", and run `enigmagent tools diff`")?;
        let pinned = match pin.text()?.trim() {
            "none" => None,
            _ => Some(pin.parse("write \"none\", and run `enigmagent tools diff`")?),
        };
        Some(Self { name: name?.to_owned(), pinned, at: pin.at() })
    }

    /// Turns a request's body into the `params` of a `tools/call`, which is what an approver sees.
    pub(super) fn wrap(&self, shape: &mut Shape, has_final_slash: bool, node: &Node) {
        let arguments = shape.body.take().unwrap_or(Template::Table(Vec::new()));
        if arguments.entries_if_table().is_none()
            || shape.encoding.is_some_and(|encoding| encoding != Encoding::Json)
        {
            node.error(
                "a tool's arguments are a JSON object",
                "make `body` a table, and remove the service's `encoding`",
            );
        }
        // The name is a value and not a text, so braces in it name no secret.
        let name = Template::Fixed(self.name.as_str().into());
        shape.body =
            Some(Template::Table(vec![("name".into(), name), ("arguments".into(), arguments)]));
        // Servers redirect between /mcp and /mcp/, and no redirect is followed.
        shape.path.extend(has_final_slash.then(|| Segment::Fixed(String::new())));
    }

    pub fn is_pinned_to(&self, pins: &[Pin]) -> bool {
        self.pinned.is_some_and(|pinned| pins.contains(&pinned))
    }

    /// The names of the arguments that a call can send, fixed or the agent's.
    pub fn argument_names(body: &Template) -> impl Iterator<Item = &str> {
        let arguments = body.entries_if_table().and_then(|call| call.last()?.1.entries_if_table());
        arguments.into_iter().flatten().map(|(name, _)| name.as_str())
    }
}

impl Pin {
    /// Icons and `_meta` are left out: no agent is shown them, and they may differ between answers.
    const FIELDS: [&str; 6] =
        ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];

    /// Spacing, escapes and the order of keys or of `required` make no difference.
    pub fn of(definition: &Value) -> Self {
        Self::all_of(definition)[0]
    }

    /// That one, and the one with `required` in the order given, which fits the definition too.
    pub fn all_of(definition: &Value) -> [Self; 2] {
        let digest = |covered: &Value| Self(Sha256::digest(covered.to_string()).into());
        let mut covered = Self::covered(definition);
        covered.sort_all_objects();
        let as_given = digest(&covered);
        sort_required(&mut covered);
        [digest(&covered), as_given]
    }

    /// The part of a definition that its pin depends on.
    pub fn covered(definition: &Value) -> Value {
        let stated = Self::FIELDS.iter().filter(|field| !definition[field].is_null());
        let fields = stated.map(|field| ((*field).to_owned(), definition[field].clone()));
        fields.collect::<Map<_, _>>().into()
    }
}

fn sort_required(value: &mut Value) {
    if let Some(Value::Array(names)) = value.get_mut("required") {
        names.sort_by(|one, other| one.as_str().cmp(&other.as_str()));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_required),
        Value::Object(members) => members.values_mut().for_each(sort_required),
        _ => {}
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sha256:{}", const_hex::encode(self.0))
    }
}

impl std::str::FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix("sha256:").filter(|digits| digits.len() == 64);
        let bytes = digits.and_then(|digits| const_hex::decode_to_array(digits).ok());
        bytes.map(Self).ok_or("a pin is sha256: and 64 hex digits")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pin_is_the_digest_of_the_sorted_fields_and_of_nothing_else() {
        let listed = r#"{ "name": "\u0061", "title": null, "icons": [1], "_meta": {"at": 2},
            "inputSchema": {"type": "object", "properties": {}} }"#;
        let canonical = r#"{"inputSchema":{"properties":{},"type":"object"},"name":"a"}"#;
        let pin = Pin::of(&serde_json::from_str(listed).unwrap());
        assert_eq!(pin.0[..], Sha256::digest(canonical)[..]);
        assert!(pin.to_string().parse() == Ok(pin));
    }

    #[test]
    fn each_field_that_an_agent_or_operator_relies_on_changes_the_pin() {
        for field in ["title", "description", "inputSchema", "outputSchema", "annotations"] {
            let [one, other] = ["x", "x\u{200b}"].map(|text| json!({ "name": "a", field: text }));
            assert!(Pin::of(&one) != Pin::of(&other), "{field}");
        }
    }
}
