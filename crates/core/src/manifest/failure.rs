//! `failure`: how an API says that a call failed, although its status is one of success.

use std::sync::Arc;

use http::HeaderName;
use serde_json::Value;

use super::Fields;
use super::node::Node;

pub struct FailureTest {
    pub symptom: Symptom,
    /// With none, any value holds that is not empty or false.
    values: Vec<Value>,
    /// What the agent and the log are told.
    pub message: Arc<str>,
}

pub enum Symptom {
    Field(Fields),
    Header(HeaderName),
}

impl FailureTest {
    pub fn reads_body(&self) -> bool {
        matches!(self.symptom, Symptom::Field(_))
    }

    pub fn holds_for(&self, found: &Value) -> bool {
        match found {
            _ if !self.values.is_empty() => self.values.contains(found),
            Value::Null => false,
            Value::Bool(flag) => *flag,
            Value::Number(number) => number.as_f64() != Some(0.0),
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(members) => !members.is_empty(),
        }
    }

    /// One table, or a list of them.
    pub(super) fn read_all(node: &Node) -> Option<Arc<[Self]>> {
        Some(node.one_or_many().iter().filter_map(Self::read).collect())
    }

    fn read(node: &Node) -> Option<Self> {
        let hint = "for example: { field = \"ok\", equals = false }, or { field = \"errors\" }";
        let table = node.table(&["field", "header", "equals", "message"])?;
        let values = table.get("equals").map(|node| node.one_or_many()).unwrap_or_default();
        let (symptom, name) = match (table.get("field"), table.get("header")) {
            (Some(field), None) => {
                let (name, mut fields) = (field.text()?.trim(), Fields::default());
                if !fields.add(name) {
                    return field.fail("a field is names joined by dots", hint);
                }
                (Symptom::Field(fields), name)
            }
            (None, Some(header)) => {
                values.iter().for_each(|value| _ = value.text());
                (Symptom::Header(header.parse(hint)?), header.text()?.trim())
            }
            _ => return node.fail("a `failure` has either a `field` or a `header`", hint),
        };
        let usual = || format!("the API reports a failure in `{name}`");
        let message =
            table.read("message", Node::text).map_or_else(usual, |text| text.trim().to_owned());
        Some(Self {
            symptom,
            values: values.iter().filter_map(Node::json).collect(),
            message: message.into(),
        })
    }
}
