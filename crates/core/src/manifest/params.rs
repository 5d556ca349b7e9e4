//! An operation's `params`: JSON Schema, plus a few keys of our own.

use std::sync::Arc;

use serde_json::Value;

use super::node::Node;
use super::place::Place;
use super::schema::Schemas;
use super::{Schema, Target, inline};

pub struct Param {
    pub name: String,
    pub schema: Arc<Schema>,
    pub optional: bool,
    pub default: Option<Value>,
    pub audit: Audit,
    pub target: Option<Target>,
    pub style: Option<Style>,
    /// What a refusal says after its name.
    message: Option<String>,
    /// It may point to no URL and no stored file.
    is_inline: bool,
    /// Where `in` sends the argument.
    pub(super) place: Option<Place>,
}

/// How much of an argument the audit log keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audit {
    /// Numbers and booleans as they are, and a digest of anything else.
    Scalars,
    Full,
    Digest,
}

/// How a list or an object is written where there is only text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// `tag=a&tag=b`. A list of objects or lists is indexed all the same.
    Repeated,
    /// `tag[0]=a&tag[1]=b`
    Indexed,
    /// `tag=a,b`
    Joined(char),
    /// `tag=["a","b"]`
    Json,
}

impl Param {
    const OWN_KEYS: &[&str] = &["optional", "in", "audit", "inline", "target", "style", "message"];

    /// Always yields a parameter, so that a mistake in one does not make its uses look wrong too.
    pub(super) fn read(node: &Node, schemas: &mut Schemas) -> Self {
        if !Self::is_name(node.key) {
            node.error(
                "a parameter's name is 1 to 64 letters, digits or any of _ . -, and begins with no digit",
                "for another name on the wire, place it yourself: query = { \"page[size]\" = \"{size}\" }",
            );
        }
        let schema = schemas.read(node, Self::OWN_KEYS);
        let own = |key: &str| {
            node.value
                .is_table()
                .then(|| node.entries())
                .flatten()?
                .into_iter()
                .find(|entry| entry.key == key)
        };
        let default = own("default").and_then(|node| {
            let value = node.json()?;
            if let Err(fault) = schema.check(&value) {
                node.error(format!("the default{fault}"), "change the default or the schema");
            }
            Some(value)
        });
        let places = [("query", Place::Url), ("header", Place::Header), ("body", Place::Body)];
        let audits = [("full", Audit::Full), ("digest", Audit::Digest)];
        let styles = [
            ("repeated", Style::Repeated),
            ("indexed", Style::Indexed),
            ("comma", Style::Joined(',')),
            ("space", Style::Joined(' ')),
            ("tab", Style::Joined('\t')),
            ("pipe", Style::Joined('|')),
            ("json", Style::Json),
        ];
        // The values of an enum are the operator's own text.
        let usual = if schema.is_enumeration() { Audit::Full } else { Audit::Scalars };
        let target = |node: Node| match Target::read(&node)? {
            _ if schema.json()["type"] == "boolean" => node.fail(
                "a boolean is no value that a source could give, so it cannot be a target",
                "fix its value, or hold it with a rule",
            ),
            target => Some(target),
        };
        Self {
            name: node.key.to_owned(),
            optional: own("optional").and_then(|node| node.flag()).unwrap_or(false),
            is_inline: own("inline").and_then(|node| node.flag()).unwrap_or(false),
            place: own("in").and_then(|node| node.choice(&places)),
            audit: own("audit").and_then(|node| node.choice(&audits)).unwrap_or(usual),
            target: own("target").and_then(target),
            style: own("style").and_then(|node| node.choice(&styles)),
            message: own("message").and_then(|node| Some(node.text()?.trim().to_owned())),
            default,
            schema,
        }
    }

    /// On failure, the rest of a sentence that begins with its name.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.schema.check_saying(value, self.message.as_deref())?;
        self.is_inline.then(|| inline::reference(value)).flatten().map_or(Ok(()), |kind| {
            Err(format!(" points to {kind}, which the API would fetch; send the data itself"))
        })
    }

    pub(super) fn is_name(text: &str) -> bool {
        text.len() <= 64
            && text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    }

    /// Whether an agent can put words of its own into it.
    pub fn is_free_text(&self) -> bool {
        self.schema.check(&"any few words".into()).is_ok() && !self.schema.is_enumeration()
    }

    /// Whether the operator has written this argument: as the default, or as one of its choices.
    pub fn is_operators(&self, argument: &Value) -> bool {
        self.default.as_ref() == Some(argument) || self.schema.is_enumeration()
    }

    pub fn is_required(&self) -> bool {
        !self.optional && self.default.is_none()
    }

    pub fn may_be_absent(&self) -> bool {
        self.optional && self.default.is_none()
    }
}
