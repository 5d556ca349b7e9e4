//! What JSON Schema's keywords mean, and how older dialects and careless authors spell them.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::writer;

pub type Keywords = Map<String, Value>;

/// Between the two steps, this keyword says why a schema cannot be had.
pub const UNUSABLE: &str = "unusable";

/// Keywords that limit no value, or that are read elsewhere. The API applies its own `default`; in a
/// manifest it would be sent, and could overwrite a field in an update. A Swagger parameter is its
/// own schema, with the last four mixed in.
const REMARKS: &str = "title default example examples deprecated writeOnly xml externalDocs \
    discriminator contentMediaType contentEncoding contentSchema $schema $id $anchor \
    $dynamicAnchor $recursiveAnchor $comment $defs definitions $ref allOf anyOf oneOf nullable \
    format name in collectionFormat allowEmptyValue";

/// These say how the API stores or shows a value, which tells a model nothing.
const STORAGE_FORMATS: &str = "int32 int64 float double password";

const TYPES: &str = "string integer number boolean array object null";

const BY_TYPE: [(&str, &str); 4] = [
    ("string", "minLength maxLength pattern"),
    ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
    ("array", "items minItems maxItems uniqueItems"),
    (
        "object",
        "properties patternProperties additionalProperties required minProperties maxProperties",
    ),
];

pub fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

/// The items of a list, or else the value itself.
pub fn listed(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn is_remark(keyword: &str) -> bool {
    keyword.starts_with("x-") || is_among(REMARKS, keyword)
}

/// Whether it is a limit with no schema in it, and has a value that a manifest takes.
pub fn is_well_formed(keyword: &str, value: &Value) -> bool {
    match keyword {
        "readOnly" | "uniqueItems" => value.is_boolean(),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        "multipleOf" => value.as_f64() > Some(0.0) && writer::can_hold(value),
        _ if limited_type(keyword) == Some("number") => {
            value.is_number() && writer::can_hold(value)
        }
        _ if keyword.starts_with('m') && limited_type(keyword).is_some() => {
            value.as_i64() >= Some(0)
        }
        _ => false,
    }
}

/// Whether a keyword has any effect on values of the `stated` type or types.
pub fn applies(keyword: &str, stated: Option<&Value>) -> bool {
    let (Some(limited), Some(stated)) = (limited_type(keyword), stated) else { return true };
    listed(stated).iter().any(|kind| kind == limited || kind == "integer" && limited == "number")
}

/// `None` if it names one that JSON lacks.
pub fn types(stated: &Value) -> Option<Value> {
    let read = |kind: &Value| match kind.as_str().unwrap_or("null").to_lowercase().as_str() {
        "file" => Some("string"),
        kind => TYPES.split(' ').find(|known| *known == kind),
    };
    let all = listed(stated).iter().map(read).collect::<Option<Vec<_>>>()?;
    (!all.is_empty() && !stated.is_null()).then(|| one_or_list(all.into_iter()))
}

pub fn type_alone(source: &Value) -> Keywords {
    let mut schema =
        Keywords::from_iter(types(&source["type"]).map(|kinds| ("type".into(), kinds)));
    allow_null(source, &mut schema);
    schema
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

pub fn one_or_list<'k>(kinds: impl Iterator<Item = &'k str>) -> Value {
    let mut kinds = Vec::from_iter(BTreeSet::from_iter(kinds));
    kinds.sort_by_key(|kind| *kind == "null");
    if let [kind] = kinds[..] { json!(kind) } else { json!(kinds) }
}

/// In a manifest a limit needs its type. Those `also` stay open.
pub fn state_type(schema: &mut Keywords, also: impl Iterator<Item = &'static str>) {
    let limited = Vec::from_iter(schema.keys().filter_map(|keyword| limited_type(keyword)));
    if !schema.contains_key("type") && !limited.is_empty() {
        schema.shift_insert(0, "type".into(), one_or_list(limited.into_iter().chain(also)));
    }
}

/// Rewrites what has several spellings.
pub fn modernize(source: &Keywords, schema: &mut Keywords) {
    let said = |keyword| source.get(keyword).unwrap_or(&Value::Null);
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if said(flag) == true
            && let Some(limit) = schema.shift_remove(bound)
        {
            schema.insert(flag.into(), limit);
        }
    }
    if let Some(only) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([only]));
    }
    // It is the base of other schemas, whose properties it does not know.
    let has_list = source.contains_key("oneOf") || source.contains_key("anyOf");
    if source.contains_key("discriminator") && !has_list && schema.contains_key("properties") {
        schema.entry("additionalProperties").or_insert(true.into());
    }
    let is_content =
        source.contains_key("contentMediaType") && !source.contains_key("contentEncoding");
    let is_plain =
        |format: &&str| format.len() <= 32 && format.bytes().all(|b| b.is_ascii_graphic());
    let format = match said("format").as_str().filter(is_plain) {
        _ if said("type") == "file" || said("contentEncoding") == "binary" => Some("binary"),
        None if is_content => Some("binary"),
        format => format.filter(|it| !is_among(STORAGE_FORMATS, it)),
    };
    schema.extend(format.map(|format| ("format".into(), format.into())));
}

/// For OpenAPI 3.0's `nullable`, which also covers what a schema refers to.
pub fn allow_null(source: &Value, schema: &mut Keywords) {
    if source["nullable"] != true && source["x-nullable"] != true {
        return;
    }
    state_type(schema, std::iter::empty());
    if let Some(kinds) = schema.get_mut("type") {
        *kinds = one_or_list(listed(kinds).iter().filter_map(Value::as_str).chain(["null"]));
    }
    if let Some(Value::Array(branches)) = schema.get_mut("anyOf") {
        branches.push(json!({ "type": "null" }));
    }
}

/// Whether it has an `enum`, after two usual slips are mended: choices without their quotes, and a
/// list with the choices for its items.
pub fn has_choices(schema: &mut Keywords) -> bool {
    let Some(Value::Array(mut choices)) = schema.shift_remove("enum") else { return false };
    let kinds = schema.get("type").map_or(&[][..], listed);
    let is_only = |kind: &str| {
        kinds.contains(&kind.into()) && kinds.iter().all(|it| it == kind || it == "null")
    };
    if is_only("string") {
        let unquoted = choices.iter_mut().filter(|it| it.is_number() || it.is_boolean());
        unquoted.for_each(|it| *it = it.to_string().into());
    } else if is_only("array") && !choices.iter().any(Value::is_array) {
        if let Value::Object(items) = schema.entry("items").or_insert(json!({})) {
            items.entry("enum").or_insert(choices.into());
        }
        return false;
    }
    schema.insert("enum".into(), choices.into());
    true
}

/// A pattern that is written as in JavaScript, `/^a$/i`, would match nothing.
pub fn without_slashes(pattern: &str) -> &str {
    let inner = pattern.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
    match inner.filter(|(inner, _)| inner.starts_with('^') || inner.ends_with('$')) {
        Some((inner, "" | "g" | "u")) => inner,
        Some(_) => "",
        None => pattern,
    }
}

/// A converted schema for the manifest. Each `format` is told to the model and is not checked, since
/// many APIs take more than the standard does, such as a date for a `date-time`.
pub fn written(mut schema: Keywords) -> Value {
    fn tell_formats(schema: &mut Keywords) {
        if let Some(Value::String(format)) = schema.shift_remove("format") {
            let said = schema.get("description").and_then(Value::as_str).unwrap_or_default();
            schema.insert("description".into(), format!("{said} (format: {format})").trim().into());
        }
        for (keyword, value) in schema {
            let inner = match (keyword.as_str(), value) {
                ("properties" | "patternProperties", Value::Object(all)) => {
                    all.values_mut().collect()
                }
                ("anyOf", Value::Array(all)) => all.iter_mut().collect(),
                ("items" | "additionalProperties", one) => vec![one],
                _ => Vec::new(),
            };
            inner.into_iter().filter_map(Value::as_object_mut).for_each(tell_formats);
        }
    }
    tell_formats(&mut schema);
    schema.into()
}

/// The type of the values that a keyword limits.
fn limited_type(keyword: &str) -> Option<&'static str> {
    BY_TYPE.iter().find(|(_, keywords)| is_among(keywords, keyword)).map(|(kind, _)| *kind)
}
