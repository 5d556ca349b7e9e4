//! The JSON Schema of one parameter.
//!
//! JSON Schema ignores a keyword that is misspelt or that does not fit the value's type. In a
//! grant that would be a silent hole, so both are errors here.

use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Map, Value};

use super::node::Node;
use crate::model::printable;

pub struct Schema {
    json: Value,
    validator: Validator,
}

/// The schemas compiled so far. Large manifests repeat a few of them many times.
#[derive(Default)]
pub struct Schemas(HashMap<String, Arc<Schema>>);

/// Keywords that constrain values of one type only.
const BY_TYPE: &[(&[&str], &[&str])] = &[
    (&["string"], &["minLength", "maxLength", "pattern", "format"]),
    (
        &["integer", "number"],
        &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
    ),
    (&["array"], &["items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"]),
    (
        &["object"],
        &[
            "properties",
            "patternProperties",
            "additionalProperties",
            "propertyNames",
            "required",
            "dependentRequired",
            "minProperties",
            "maxProperties",
        ],
    ),
];

const GENERAL: &[&str] = &[
    "type",
    "enum",
    "const",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
];

impl Schema {
    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn is_enumeration(&self) -> bool {
        self.json.get("enum").is_some() || self.json.get("const").is_some()
    }

    pub fn is_integer(&self) -> bool {
        self.json["type"] == "integer"
    }

    /// On failure, the rest of a sentence that begins with the value's name. It is made of the
    /// operator's schema, and never repeats the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let Err(error) = self.validator.validate(value) else { return Ok(()) };
        let inside = match error.instance_path().as_str() {
            "" => String::new(),
            pointer => format!(" at {}", printable(&pointer.chars().take(100).collect::<String>())),
        };
        let pointer = error.schema_path().as_str();
        let rule = self.json.pointer(pointer).unwrap_or(&self.json);
        let demand = match (error.kind(), error.kind().keyword()) {
            (ValidationErrorKind::Required { property }, _) => format!("must have {property}"),
            (_, "type") => format!("must be of type {rule}"),
            (_, "enum") => format!("must be one of {rule}"),
            (_, "const") => format!("must be {rule}"),
            (_, "minimum") => format!("must be at least {rule}"),
            (_, "maximum") => format!("must be at most {rule}"),
            (_, "minLength") => format!("must have at least {rule} characters"),
            (_, "maxLength") => format!("must have at most {rule} characters"),
            (_, "pattern") => format!("must match the pattern {rule}"),
            _ if pointer.ends_with("/additionalProperties") => {
                "has a property that its schema does not declare".to_owned()
            }
            (_, keyword) => format!("must satisfy {keyword}: {rule}"),
        };
        Err(format!("{inside} {demand}"))
    }
}

impl Schemas {
    /// Compiles the schema at `node`, leaving out `own_keys`. After an error it is the empty schema.
    pub fn read(&mut self, node: &Node, own_keys: &[&str]) -> Arc<Schema> {
        let json = strict(node, own_keys, false).unwrap_or_else(|| Map::new().into());
        self.compile(json).unwrap_or_else(|(keyword, why)| {
            let hint = match keyword.as_str() {
                "pattern" => {
                    "patterns run in linear time, so they have no lookaround or backreference"
                }
                "type" => "the types are string, integer, number, boolean, array, object and null",
                _ => "see JSON Schema, draft 2020-12",
            };
            node.error(format!("the schema of `{}` is not valid: {why}", node.key), hint);
            self.compile(Map::new().into()).expect("the empty schema is valid")
        })
    }

    fn compile(&mut self, json: Value) -> Result<Arc<Schema>, (String, String)> {
        let text = json.to_string();
        if let Some(known) = self.0.get(&text) {
            return Ok(known.clone());
        }
        let validator = jsonschema::options()
            .with_draft(Draft::Draft202012)
            .with_pattern_options(PatternOptions::regex())
            .should_validate_formats(true)
            .should_ignore_unknown_formats(false)
            .build(&json)
            .map_err(|error| {
                let keyword = error.instance_path().as_str().rsplit('/').next().unwrap_or_default();
                (keyword.to_owned(), error.to_string())
            })?;
        Ok(self.0.entry(text).or_insert(Arc::new(Schema { json, validator })).clone())
    }
}

/// The schema as JSON, with its keywords checked at every level. A `partial` schema narrows
/// another, so it need not state a type, and does not list every property.
fn strict(node: &Node, own_keys: &[&str], partial: bool) -> Option<Value> {
    if node.value.is_bool() && own_keys.is_empty() {
        return node.json();
    }
    if !node.value.is_table() {
        return node.fail(
            format!("`{}` must be a schema", node.key),
            "for example: { type = \"string\" }",
        );
    }
    let typed = BY_TYPE.iter().flat_map(|(_, keywords)| *keywords);
    let known: Vec<&str> = GENERAL.iter().chain(typed).chain(own_keys).copied().collect();
    node.table(&known)?;

    let entries = node.entries()?;
    let has = |key: &str| entries.iter().any(|entry| entry.key == key);
    let constrained = partial || has("type");
    let mut schema = Map::new();
    for entry in &entries {
        if !known.contains(&entry.key) || own_keys.contains(&entry.key) {
            continue;
        }
        let all = |nodes: Vec<Node>, partial| {
            nodes.iter().filter_map(|node| strict(node, &[], partial)).collect::<Value>()
        };
        let value = match entry.key {
            "items" | "additionalProperties" => strict(entry, &[], partial),
            "not" | "contains" | "propertyNames" => strict(entry, &[], true),
            "prefixItems" => entry.list().map(|nodes| all(nodes, partial)),
            "anyOf" | "oneOf" => entry.list().map(|nodes| all(nodes, constrained)),
            "allOf" => entry.list().map(|nodes| all(nodes, true)),
            "properties" | "patternProperties" => entry.entries().map(|nodes| {
                let property =
                    |node: &Node| Some((node.key.to_owned(), strict(node, &[], partial)?));
                nodes.iter().filter_map(property).collect()
            }),
            "required" if entry.value.is_bool() => entry.fail(
                "`required` lists the properties of an object",
                "a parameter is required unless it has optional = true or a default",
            ),
            _ => entry.json(),
        };
        schema.extend(value.map(|value| (entry.key.to_owned(), value)));
    }
    if !partial {
        check_types(&entries, &schema);
        let is_combined = ["allOf", "anyOf", "oneOf"].into_iter().any(has);
        if has("properties") && !is_combined {
            schema.entry("additionalProperties").or_insert(false.into());
        }
    }
    Some(schema.into())
}

fn check_types(entries: &[Node], schema: &Map<String, Value>) {
    if schema.contains_key("enum") || schema.contains_key("const") {
        return;
    }
    let stated = |name: &&str| match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|stated| stated == name),
        stated => stated.is_some_and(|stated| stated == name),
    };
    for (types, keywords) in BY_TYPE.iter().filter(|(types, _)| !types.iter().any(stated)) {
        let applies =
            |entry: &&Node| keywords.contains(&entry.key) && schema.contains_key(entry.key);
        for entry in entries.iter().filter(applies) {
            entry.error(
                format!(
                    "`{}` limits only values of type {}, so others would pass",
                    entry.key, types[0]
                ),
                format!("set type = \"{}\", or remove `{}`", types[0], entry.key),
            );
        }
    }
}
