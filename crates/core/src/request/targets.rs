//! The parts of a draft that the taint rule asks about: its targets, and what its labels leave out.

use std::borrow::Cow;
use std::mem::replace;
use std::slice;

use serde_json::Value;

use super::passthrough::{Format, files};
use super::{Draft, Match, json};
use crate::manifest::{Encoding, Schema, Target};

/// A body with more cannot be read. Each takes some 60 bytes, however short its text.
const MOST_VALUES: usize = 500_000;

/// A value of a parameter with a `target`, or a node id of a GraphQL mutation.
pub struct Aim<'d> {
    pub name: &'d str,
    pub target: Target,
    pub text: Cow<'d, str>,
    /// The operator has written it, as a choice or a default.
    pub is_operators: bool,
}

impl<'d> Match<'d, '_> {
    pub fn aims(self) -> Vec<Aim<'d>> {
        let mut all = Vec::new();
        for (param, value) in self.arguments.iter() {
            let Some(target) = param.target else { continue };
            let is_operators = param.is_operators(value);
            let mut add = |text: Cow<'d, str>, is_choice: bool| {
                let is_operators = is_operators || is_choice;
                all.extend((!text.is_empty()).then(|| Aim {
                    name: &param.name,
                    target,
                    text,
                    is_operators,
                }));
            };
            visit(slice::from_ref(value), param.schema.json(), &mut add);
        }
        all
    }
}

impl Draft<'_> {
    /// Those of a GraphQL mutation.
    pub fn node_ids(&self) -> impl Iterator<Item = Aim<'_>> {
        self.graphql.iter().flat_map(|graphql| &graphql.ids).map(|(name, id)| Aim {
            name,
            target: Target::Value,
            text: id.into(),
            is_operators: false,
        })
    }

    /// Whether it has a field that no parameter or schema names. Such a one could be a target too.
    pub fn has_undeclared_fields(&self) -> bool {
        let mut unlabelled = self.arguments.iter().filter(|it| it.0.target != Some(Target::Value));
        self.has_other_fields
            || self.is_websocket
            || unlabelled.any(|(param, value)| has_undeclared(value, param.schema.json()))
    }

    /// Every value that the agent has put into it, as far as the daemon reads the request.
    pub fn values(&self) -> Vec<Cow<'_, str>> {
        let own = self.arguments.iter().filter(|(param, value)| !param.is_operators(value));
        let in_graphql = self.graphql.iter().flat_map(|graphql| &graphql.values).map(Cow::from);
        own.flat_map(|(_, value)| scalars(value)).chain(in_graphql).collect()
    }

    /// The same with those in its undeclared fields. A file has none, and a raw body is one. `None`
    /// if any other has yet to arrive, as a WebSocket's messages have, or cannot be read.
    pub fn values_with_undeclared(&self) -> Option<Vec<Cow<'_, str>>> {
        let mut all = self.values();
        if self.is_websocket || !self.has_other_fields {
            return Some(all).filter(|_| !self.is_websocket);
        }
        all.extend(in_pairs(self.url().split_once('?').unwrap_or_default().1.as_bytes()));
        if self.operation.encoding == Encoding::Raw {
            return Some(all);
        }
        let (body, headers) = (self.body_with_names()?, self.all_headers());
        match Format::of_label(&headers) {
            _ if body.is_empty() => {}
            Ok(Some(Format::Json | Format::FreeJson)) => {
                let json = json::parse_value(&body, &self.manifest.listen).ok()?;
                all.extend(scalars(&json).into_iter().map(|it| it.into_owned().into()));
            }
            Ok(Some(Format::Form)) => all.extend(in_pairs(&body).take(MOST_VALUES)),
            Ok(Some(Format::Multipart(_))) => {
                let (mut files, mut start) = (files(&headers, &body), 0);
                files.push(body.len()..body.len());
                let texts =
                    files.iter().map(|file| &body[replace(&mut start, file.end)..file.start]);
                let lines = texts.flat_map(|text| text.split(|byte| *byte == b'\n'));
                let owned = |line| String::from_utf8_lossy(line).trim_end().to_owned().into();
                all.extend(lines.map(owned).take(MOST_VALUES));
            }
            Ok(None) | Err(_) => return None,
        }
        Some(all).filter(|all| all.len() < MOST_VALUES)
    }
}

fn in_pairs<'t>(form: &[u8]) -> impl Iterator<Item = Cow<'t, str>> {
    form_urlencoded::parse(form).into_owned().flat_map(<[_; 2]>::from).map(Cow::from)
}

/// The strings and numbers in a value, and its keys.
pub fn scalars(value: &Value) -> Vec<Cow<'_, str>> {
    let mut all = Vec::new();
    visit(slice::from_ref(value), &Value::Null, &mut |text, _| all.push(text));
    all
}

/// Gives each string and number in values of one schema, and each key that the schema does not name.
/// The flag is set for one of the schema's own choices.
fn visit<'v>(values: &'v [Value], schema: &Value, add: &mut impl FnMut(Cow<'v, str>, bool)) {
    let choices = Vec::from_iter(branches(schema).flat_map(Schema::choices));
    for value in values {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::String(text) => add(text.into(), choices.contains(&value)),
            Value::Number(number) => add(number.to_string().into(), choices.contains(&value)),
            Value::Array(items) => visit(items, inner(schema), add),
            Value::Object(members) => {
                for (key, member) in members {
                    let declared = property(schema, key);
                    if declared.is_none() {
                        add(key.into(), false);
                    }
                    visit(slice::from_ref(member), declared.unwrap_or(&Value::Null), add);
                }
            }
        }
    }
}

fn has_undeclared(value: &Value, schema: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has_undeclared(item, inner(schema))),
        Value::Object(members) => (members.iter())
            .any(|(key, member)| property(schema, key).is_none_or(|it| has_undeclared(member, it))),
        _ => false,
    }
}

/// A schema, and those that it is put together from.
fn branches(schema: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array());
    std::iter::once(schema).chain(lists.flatten())
}

fn inner(schema: &Value) -> &Value {
    branches(schema).find_map(|it| it.get("items")).unwrap_or(&Value::Null)
}

fn property<'s>(schema: &'s Value, key: &str) -> Option<&'s Value> {
    branches(schema).find_map(|it| it["properties"].get(key))
}
