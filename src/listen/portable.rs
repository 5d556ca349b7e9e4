//! A tool as the big model vendors all accept it. One that a vendor refuses fails the whole list.
//!
//! What is left out makes a schema wider, and the daemon checks the operator's own. docs/doors.md
//! has each vendor's limits.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use super::Described;
use crate::manifest::intersect;

type Schema = Map<String, Value>;

const LONGEST_DESCRIPTION: usize = 1024;
const DEEPEST: usize = 10;
const WORDS: [&str; 3] = ["title", "description", "default"];

impl Described {
    pub fn portable(self) -> Self {
        let mut description = self.description;
        if description.is_empty() {
            description = self.name.replace(['_', '-'], " ");
        } else if description.len() > LONGEST_DESCRIPTION {
            description.truncate(description.floor_char_boundary(LONGEST_DESCRIPTION - 3));
            description.push('…');
        }
        let input_schema = shown(self.input_schema, 1).unwrap_or_default().into();
        Self { description, input_schema, ..self }
    }
}

/// It has either one type, or an `anyOf` and nothing else. `None` if it admits no value.
fn shown(schema: Value, depth: usize) -> Option<Schema> {
    let mut schema = folded(schema)?;
    let words = Schema::from_iter(WORDS.iter().filter_map(|key| schema.shift_remove_entry(*key)));
    let mut branches = branches(schema, depth);
    for (keyword, value) in words {
        match (branches.first_mut()?.get_mut(&keyword), value) {
            (Some(Value::String(own)), Value::String(text)) if keyword == "description" => {
                *own = format!("{text} {own}");
            }
            (_, value) => _ = branches[0].insert(keyword, value),
        }
    }
    match branches.len() {
        0 | 1 => branches.pop(),
        _ => Some(Schema::from_iter([("anyOf".into(), json!(branches))])),
    }
}

/// Without `allOf`, `oneOf` and `const`.
fn folded(schema: Value) -> Option<Schema> {
    let Value::Object(mut schema) = schema else { return (schema == true).then(Schema::new) };
    if let Some(only) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([only]));
    }
    let one_of = schema.shift_remove("oneOf").map(|all| json!({ "anyOf": all }));
    for part in take_list(&mut schema, "allOf").into_iter().chain(one_of) {
        schema = both(schema, folded(part)?)?;
    }
    schema.get("not").is_none_or(|it| *it != json!({}) && it != true).then_some(schema)
}

fn both(one: Schema, other: Schema) -> Option<Schema> {
    match intersect(one.into(), other.into(), &mut false) {
        Value::Object(both) => Some(both),
        _ => None,
    }
}

fn take_list(schema: &mut Schema, keyword: &str) -> Vec<Value> {
    match schema.shift_remove(keyword) {
        Some(Value::Array(all)) => all,
        other => Vec::from_iter(other),
    }
}

/// One for each type of each alternative.
fn branches(mut schema: Schema, depth: usize) -> Vec<Schema> {
    let alternatives =
        Vec::from_iter(take_list(&mut schema, "anyOf").into_iter().filter_map(folded));
    if let Some(Value::Object(listed)) = schema.get_mut("properties") {
        let more = alternatives.iter().filter_map(|it| it.get("properties")?.as_object());
        let mut variants = Schema::new();
        for (name, variant) in more.flatten().filter(|(name, _)| !listed.contains_key(*name)) {
            let all = &mut variants.entry(name).or_insert(json!({ "anyOf": [] }))["anyOf"];
            all.as_array_mut().into_iter().for_each(|all| all.push(variant.clone()));
        }
        listed.extend(variants);
    } else if !alternatives.is_empty() {
        let each = |it| match shown(both(it, schema.clone())?.into(), depth)? {
            mut several if several.contains_key("anyOf") => Some(take_list(&mut several, "anyOf")),
            one => Some(vec![one.into()]),
        };
        let all = alternatives.into_iter().filter_map(each).flatten();
        return all.filter_map(|it| serde_json::from_value(it).ok()).collect();
    }
    let kinds = kinds(&schema, depth);
    kinds.into_iter().map(|kind| of_type(kind, &mut schema, depth)).collect()
}

fn kinds(schema: &Schema, depth: usize) -> Vec<&'static str> {
    let is_choice = |kind: &str, choice: &Value| match kind {
        "string" => choice.is_string(),
        "integer" => choice.is_i64(),
        "number" => choice.is_f64(),
        "boolean" => choice.is_boolean(),
        "object" => choice.is_object(),
        "array" => choice.is_array(),
        _ => choice.is_null(),
    };
    let is_admitted = |kind: &&str| match (schema.get("enum"), schema.get("type")) {
        (Some(Value::Array(choices)), _) => choices.iter().any(|it| is_choice(kind, it)),
        (_, Some(Value::Array(stated))) => stated.iter().any(|it| it == kind),
        (_, Some(stated)) => stated == kind,
        (_, None) => *kind != "integer" && (*kind != "array" || depth <= DEEPEST),
    };
    ["string", "integer", "number", "boolean", "object", "array", "null"]
        .into_iter()
        .filter(is_admitted)
        .collect()
}

/// Takes the keywords that belong to this type.
fn of_type(kind: &str, schema: &mut Schema, depth: usize) -> Schema {
    let mut out = Schema::from_iter([("type".into(), kind.into())]);
    let mut copy = |from: &str, to: &str| {
        schema.get(from).into_iter().for_each(|it| _ = out.entry(to).or_insert(it.clone()));
    };
    let kept: &[&str] = match kind {
        "string" => &["minLength", "maxLength", "pattern", "format"],
        "array" => &["minItems", "maxItems"],
        "object" => &["minProperties", "maxProperties"],
        _ => &[],
    };
    kept.iter().for_each(|key| copy(key, key));
    if matches!(kind, "integer" | "number") {
        ["minimum", "exclusiveMinimum"].iter().for_each(|key| copy(key, "minimum"));
        ["maximum", "exclusiveMaximum"].iter().for_each(|key| copy(key, "maximum"));
    }
    out.retain(|keyword, value| match keyword.as_str() {
        "pattern" => value.as_str().is_some_and(is_for_every_engine),
        "format" => value == "date-time",
        _ => true,
    });
    match kind {
        "array" => _ = out.insert("items".into(), items(schema, depth).into()),
        "object" if depth < DEEPEST => add_properties(schema, &mut out, depth),
        _ => {}
    }
    if let Some(Value::Array(choices)) = schema.get("enum").filter(|_| kind != "null") {
        let texts = Vec::from_iter(choices.iter().filter(|it| it.is_string()));
        out.extend([match kind == "string" && texts.iter().all(|it| *it != "") {
            true => ("enum".into(), json!(texts)),
            false => ("description".into(), format!("One of {}", json!(choices)).into()),
        }]);
    }
    out
}

/// Those of no stated type are shown as anything but a list, since that needs items of its own.
fn items(schema: &mut Schema, depth: usize) -> Schema {
    let is_kept = depth + 1 < DEEPEST && !schema.contains_key("prefixItems");
    let stated =
        schema.shift_remove("items").filter(|it| is_kept && *it != json!({}) && it != true);
    let stated = stated.and_then(|it| shown(it, depth + 1));
    stated.or_else(|| shown(true.into(), DEEPEST + 1)).unwrap_or_default()
}

fn add_properties(schema: &mut Schema, out: &mut Schema, depth: usize) {
    let mut required = take_list(schema, "required");
    if let Some(Value::Object(all)) = schema.shift_remove("properties") {
        // One that can only be null is declared in order to forbid it.
        let offered = |(name, property): (String, Value)| {
            let is_offered = property["type"] != "null" || required.contains(&json!(name));
            Some((name, shown(property, depth + 1).filter(|_| is_offered)?.into()))
        };
        let all = Schema::from_iter(all.into_iter().filter_map(offered));
        required.retain(|name| name.as_str().is_some_and(|name| all.contains_key(name)));
        out.extend([("properties".into(), all.into()), ("required".into(), required.into())]);
    }
    let rest = schema
        .shift_remove("additionalProperties")
        .filter(|_| !schema.contains_key("patternProperties"));
    out.extend(
        rest.map(|rest| match rest {
            Value::Object(_) => shown(rest, depth + 1).map_or(false.into(), Value::Object),
            flag => flag,
        })
        .map(|rest| ("additionalProperties".into(), rest)),
    );
}

/// Whether Python's `re`, with which OpenAI checks a pattern, takes it as ECMAScript does.
fn is_for_every_engine(pattern: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        let single = r"\\(?:[^0-9A-Za-z]|[nrtfv]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4})";
        let member = format!(r"(?:{single}|[^\\\[\]-])");
        let class = format!(r"\[\^?-?(?:\\[dDwWsS]|{member}(?:-{member})?)+-?\]");
        let count = r"(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??";
        let atom = format!(r"{single}|\\[dDwWsS]|{class}|[^\\\[(*+?{{^$|]");
        let all = format!(r"^(?:(?:{atom})(?:{count})?|\((?:\?:)?|\\[bB]|[$^|])*$");
        Regex::new(&all).expect("the pattern is valid")
    });
    PLAIN.is_match(pattern)
}
