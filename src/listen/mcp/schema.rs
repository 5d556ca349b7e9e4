//! A tool's schema, in the part of JSON Schema that the big model vendors all accept.
//!
//! What is left out makes it wider and never narrower. The daemon checks the operator's own.

use serde_json::{Map, Value, json};

const KEPT: &[&str] = &[
    "type",
    "title",
    "description",
    "default",
    "enum",
    "required",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

pub fn portable(schema: &Value) -> Map<String, Value> {
    let Some(schema) = schema.as_object() else { return Map::new() };
    let mut out = Map::new();
    for (keyword, value) in schema {
        let inner = |value: &Value| Value::from(portable(value));
        let (keyword, value) = match (keyword.as_str(), value) {
            (kept, _) if KEPT.contains(&kept) => (kept, value.clone()),
            ("const", _) => ("enum", json!([value])),
            ("exclusiveMinimum", _) if !schema.contains_key("minimum") => {
                ("minimum", value.clone())
            }
            ("exclusiveMaximum", _) if !schema.contains_key("maximum") => {
                ("maximum", value.clone())
            }
            ("format", _) if value == "date-time" => ("format", value.clone()),
            ("items", _) if !schema.contains_key("prefixItems") => ("items", inner(value)),
            ("anyOf" | "oneOf", Value::Array(branches)) => {
                ("anyOf", branches.iter().map(inner).collect())
            }
            ("properties", Value::Object(all)) => (
                "properties",
                all.iter().map(|(name, property)| (name.clone(), inner(property))).collect(),
            ),
            ("additionalProperties", _) if !schema.contains_key("patternProperties") => (
                "additionalProperties",
                if value.is_object() { inner(value) } else { value.clone() },
            ),
            _ => continue,
        };
        out.insert(keyword.to_owned(), value);
    }
    if let Some(kind) = out.get("enum").and_then(common_type) {
        out.entry("type").or_insert(kind.into());
    }
    if crate::manifest::Schema::states(&json!({ "type": out.get("type") }), "array") {
        out.entry("items").or_insert(json!({}));
    }
    out
}

fn common_type(choices: &Value) -> Option<&'static str> {
    let all =
        |is: fn(&Value) -> bool| choices.as_array().is_some_and(|choices| choices.iter().all(is));
    let kinds = [
        ("string", all(Value::is_string)),
        ("integer", all(Value::is_i64)),
        ("number", all(Value::is_number)),
        ("boolean", all(Value::is_boolean)),
    ];
    kinds.into_iter().find_map(|(kind, fits)| fits.then_some(kind))
}
