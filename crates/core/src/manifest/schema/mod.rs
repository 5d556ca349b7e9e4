//! The JSON Schema of one parameter.
//!
//! JSON Schema ignores a keyword that is misspelt or that does not fit the value's type. In a
//! grant that would be a silent hole, so both are errors here.

mod demand;
mod file;
mod intersect;

use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Map, Value};

pub use intersect::intersect;

use super::node::Node;
use crate::model::printable;

pub struct Schema {
    json: Value,
    validator: Validator,
    has_alternatives: bool,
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
            "unevaluatedProperties",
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
    /// Compiles a part of a schema by itself.
    pub(super) fn of(json: Value) -> Option<Arc<Self>> {
        Schemas::default().compile(json).ok()
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn is_enumeration(&self) -> bool {
        self.json.get("enum").is_some() || self.json.get("const").is_some()
    }

    /// Whether a schema, or a part of one, names this type.
    pub fn states(schema: &Value, kind: &str) -> bool {
        stated_types(&schema["type"]).contains(&kind)
    }

    /// The values in a schema's own `enum` and `const`.
    pub fn choices(schema: &Value) -> impl Iterator<Item = &Value> {
        schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"))
    }

    /// Whether a schema wants this as a string, so that the title `42` stays one.
    pub fn takes_text(schema: &Value, text: &str) -> bool {
        let each = |key| schema[key].as_array().into_iter().flatten();
        Self::states(schema, "string")
            || Self::choices(schema).any(|choice| choice == text)
            || each("anyOf").chain(each("oneOf")).any(|branch| Self::takes_text(branch, text))
    }

    /// Whether it is `type = "file"`, or a list of such.
    pub fn takes_files(&self) -> bool {
        file::is_one(&self.json) || file::is_one(&self.json["items"])
    }

    /// Whether the only numbers that it admits are whole ones.
    pub fn wants_integers(&self) -> bool {
        let is_whole = |value: &Value| value.is_i64() || value.is_u64();
        let types = stated_types(&self.json["type"]);
        (types.contains(&"integer") && !types.contains(&"number"))
            || Self::choices(&self.json).any(is_whole)
    }

    /// On failure, the rest of a sentence that begins with the value's name. It is made of the
    /// operator's schema, and never repeats the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.check_saying(value, None)
    }

    /// The same with the operator's `message` for what a keyword does not explain, such as a pattern.
    pub fn check_saying(&self, value: &Value, message: Option<&str>) -> Result<(), String> {
        if self.validator.is_valid(value) {
            return Ok(());
        }
        // To explain a failed `anyOf`, the library collects every error of every branch, which
        // takes memory that grows with the square of the value's size.
        if self.has_alternatives && value.to_string().len() > 2048 {
            return Err(format!(" {}", message.unwrap_or("does not match its schema")));
        }
        let Err(error) = self.validator.validate(value) else { return Ok(()) };
        let inside = match error.instance_path().as_str() {
            "" => String::new(),
            pointer => format!(" at {}", printable(&pointer.chars().take(100).collect::<String>())),
        };
        Err(format!("{inside} {}", demand::of(&error, &self.json, message)))
    }
}

impl Schemas {
    /// Compiles the schema at `node`, leaving out `own_keys`. After an error it is the empty schema.
    pub fn read(&mut self, node: &Node, own_keys: &[&str]) -> Arc<Schema> {
        let json = strict(node, own_keys, Role::Whole).unwrap_or_else(|| Map::new().into());
        self.compile(json).unwrap_or_else(|keyword| {
            let hint = match keyword.as_str() {
                "pattern" => "check its brackets and escapes; patterns run in linear time, so they have no lookaround or backreference",
                "type" => "the types are string, integer, number, boolean, array, object, null and file",
                "format" => "the formats include date, date-time, time, duration, email, hostname, ipv4, ipv6, uri and uuid",
                _ => "see JSON Schema, draft 2020-12, for what it takes",
            };
            node.error(format!("`{keyword}` in the schema of `{}` is not valid", node.key), hint);
            self.compile(Map::new().into()).expect("the empty schema is valid")
        })
    }

    /// The error is the keyword at fault.
    fn compile(&mut self, json: Value) -> Result<Arc<Schema>, String> {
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
                error.instance_path().as_str().rsplit('/').next().unwrap_or_default().to_owned()
            })?;
        let has_alternatives =
            ["\"anyOf\"", "\"oneOf\""].iter().any(|keyword| text.contains(keyword));
        let schema = Arc::new(Schema { json, validator, has_alternatives });
        Ok(self.0.entry(text).or_insert(schema).clone())
    }
}

#[derive(Clone, Copy)]
enum Role<'a> {
    /// The only description of its value.
    Whole,
    /// It adds to another schema, which states this type.
    Narrowing(&'a Value),
    /// Inside `not`, where a keyword that does not apply refuses the value.
    Negated,
}

/// The schema as JSON, with its keywords checked at every level. An object whose properties are
/// listed takes no others, unless the schema says so.
fn strict(node: &Node, own_keys: &[&str], role: Role) -> Option<Value> {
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
    let stated = node.table(&known)?.read("type", Node::json);
    if stated.as_ref().is_some_and(|kind| kind == "file") {
        let table = node.table(&[&["type", "description"], own_keys].concat())?;
        return Some(file::schema(table.read("description", Node::text)));
    }
    let kind = match (&stated, role) {
        (Some(kind), _) | (None, Role::Narrowing(kind)) => kind,
        (None, _) => &Value::Null,
    };
    let or_negated = |usual| if matches!(role, Role::Negated) { role } else { usual };
    let (inner, narrowing) = (or_negated(Role::Whole), or_negated(Role::Narrowing(kind)));
    let all = |list: &Node, role| {
        Some(list.list()?.iter().filter_map(|node| strict(node, &[], role)).collect())
    };

    let mut entries = node.entries()?;
    entries.retain(|entry| known.contains(&entry.key) && !own_keys.contains(&entry.key));
    let mut schema = Map::new();
    for entry in &entries {
        let value = match entry.key {
            "items" | "contains" | "additionalProperties" | "unevaluatedProperties" => {
                strict(entry, &[], inner)
            }
            "not" => strict(entry, &[], Role::Negated),
            "propertyNames" => strict(entry, &[], Role::Narrowing(&"string".into())),
            "prefixItems" => all(entry, inner),
            "anyOf" | "oneOf" if kind.is_null() => all(entry, inner),
            "anyOf" | "oneOf" | "allOf" => all(entry, narrowing),
            "properties" | "patternProperties" => entry.entries().map(|nodes| {
                let property = |node: &Node| Some((node.key.to_owned(), strict(node, &[], inner)?));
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
    if !matches!(role, Role::Negated) {
        check_types(&entries, &schema, &stated_types(kind));
    }
    if matches!(role, Role::Whole) && !schema.contains_key("additionalProperties") {
        if has_open_branch(&schema) {
            schema.entry("unevaluatedProperties").or_insert(false.into());
        } else if schema.contains_key("properties") && !schema.contains_key("unevaluatedProperties")
        {
            schema.insert("additionalProperties".into(), false.into());
        }
    }
    Some(schema.into())
}

/// Whether some branch lists properties, and leaves it to this schema to refuse the rest.
fn has_open_branch(schema: &Map<String, Value>) -> bool {
    let branches =
        ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
    let is_closed = |branch: &&Map<_, _>| {
        ["additionalProperties", "unevaluatedProperties"]
            .iter()
            .any(|key| branch.contains_key(*key))
    };
    (branches.flatten().filter_map(Value::as_object).filter(|branch| !is_closed(branch)))
        .any(|branch| branch.contains_key("properties") || has_open_branch(branch))
}

fn stated_types(kind: &Value) -> Vec<&str> {
    kind.as_array()
        .map_or(std::slice::from_ref(kind), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
        .collect()
}

fn check_types(entries: &[Node], schema: &Map<String, Value>, stated: &[&str]) {
    if schema.contains_key("enum") || schema.contains_key("const") {
        return;
    }
    let unstated =
        BY_TYPE.iter().filter(|(types, _)| !types.iter().any(|kind| stated.contains(kind)));
    for (types, keywords) in unstated {
        let applies =
            |entry: &&Node| keywords.contains(&entry.key) && schema.contains_key(entry.key);
        for entry in entries.iter().filter(applies) {
            entry.error(
                format!(
                    "`{}` limits only values of type {}, so others would pass",
                    entry.key, types[0]
                ),
                format!("remove `{}`, or set type = \"{}\"", entry.key, types[0]),
            );
        }
    }
}
