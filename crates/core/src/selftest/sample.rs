//! Making up arguments that a schema accepts.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Value, json};

use super::Arguments;
use crate::manifest::{Operation, Param};

const MOST_PER_PARAMETER: usize = 16;
const LONGEST: usize = 4096;
/// In bytes. Lists within lists multiply, and a schema may be a remote server's.
const LARGEST_LIST: usize = 64 << 10;

/// The plainest call first. Each of the others differs from it in one argument, such as another
/// choice or the largest amount, so that rules meet their cases.
pub fn calls(operation: &Operation) -> Vec<Arguments> {
    let accepted = |param: &Param| -> Vec<Value> {
        let all = candidates(param.schema.json()).into_iter();
        all.filter(|value| param.schema.check(value).is_ok()).take(MOST_PER_PARAMETER).collect()
    };
    let choices: Vec<_> = operation.params.iter().map(|param| (param, accepted(param))).collect();
    let required = choices.iter().filter(|(param, _)| param.is_required());
    let Some(plain) = required
        .map(|(param, values)| Some((param.name.clone(), values.first()?.clone())))
        .collect::<Option<Arguments>>()
    else {
        return Vec::new();
    };
    let mut calls = vec![plain.clone()];
    for (param, values) in choices {
        calls.extend(
            values
                .into_iter()
                .skip(param.is_required().into())
                .map(|value| with(&plain, &param.name, value)),
        );
    }
    calls
}

pub fn with(call: &Arguments, name: &str, value: Value) -> Arguments {
    let mut changed = call.clone();
    changed.insert(name.to_owned(), value);
    changed
}

/// Likely values, which the schema has yet to accept.
fn candidates(schema: &Value) -> Vec<Value> {
    let each = |key| schema[key].as_array().into_iter().flatten();
    let stated = ["const", "default"]
        .into_iter()
        .filter_map(|key| schema.get(key))
        .chain(each("enum"))
        .chain(each("examples"));
    let branches = each("anyOf").chain(each("oneOf")).chain(each("allOf")).flat_map(candidates);
    let kinds = schema["type"].as_str().into_iter().chain(each("type").filter_map(Value::as_str));
    let made = kinds.flat_map(|kind| match kind {
        "string" => strings(schema),
        "integer" | "number" => numbers(schema),
        "boolean" => vec![false.into(), true.into()],
        "array" => {
            let count = bound(schema, "minItems").max(1);
            let items = candidates(&schema["items"]).into_iter();
            items
                .take(MOST_PER_PARAMETER)
                .filter(|item| item.to_string().len() * count <= LARGEST_LIST)
                .map(|item| vec![item; count].into())
                .chain([json!([])])
                .collect()
        }
        "object" => {
            let member = |name: &str| {
                Some((name.to_owned(), candidates(&schema["properties"][name]).into_iter().next()?))
            };
            vec![each("required").filter_map(Value::as_str).filter_map(member).collect()]
        }
        _ => vec![Value::Null],
    });
    stated.cloned().chain(made).chain(branches).chain(["x".into()]).collect()
}

fn numbers(schema: &Value) -> Vec<Value> {
    let beside = |key, step: i64| Some(schema[key].as_i64()?.saturating_add(step).into());
    let least = schema.get("minimum").cloned().or_else(|| beside("exclusiveMinimum", 1));
    let most = schema.get("maximum").cloned().or_else(|| beside("exclusiveMaximum", -1));
    let between = [Some(1.into()), schema.get("multipleOf").cloned(), Some(0.5.into())];
    least
        .into_iter()
        .chain(most.or(Some(1_000_000_000.into())))
        .chain(between.into_iter().flatten())
        .collect()
}

fn strings(schema: &Value) -> Vec<Value> {
    let length = bound(schema, "minLength").max(1);
    let formatted = match schema["format"].as_str().unwrap_or_default() {
        "date" => "2030-01-01",
        "date-time" => "2030-01-01T00:00:00Z",
        "time" => "00:00:00Z",
        "duration" => "P1D",
        "email" => "someone@example.com",
        "hostname" => "example.com",
        "ipv4" => "192.0.2.1",
        "ipv6" => "2001:db8::1",
        "uri" => "https://example.com/",
        "uuid" => "00000000-0000-4000-8000-000000000000",
        _ => &"x".repeat(length),
    };
    let pattern = schema["pattern"].as_str().and_then(|pattern| regex_syntax::parse(pattern).ok());
    let matching = pattern.iter().flat_map(|pattern| {
        [1, 0, length].map(|repeats| {
            let mut text = String::new();
            spell(pattern, repeats, &mut text);
            text.into()
        })
    });
    matching.chain([formatted.into()]).collect()
}

/// Writes a text that matches, with each repetition as near to `repeats` as it can be.
fn spell(pattern: &Hir, repeats: usize, text: &mut String) {
    match pattern.kind() {
        _ if text.len() > LONGEST => {}
        HirKind::Literal(literal) => text.push_str(&String::from_utf8_lossy(&literal.0)),
        HirKind::Class(Class::Unicode(class)) => {
            let has =
                |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let mut usual = ('a'..='z').chain('1'..='9').chain('A'..='Z').chain('!'..='~');
            text.extend(usual.find(has).or(class.iter().next().map(|range| range.start())));
        }
        HirKind::Repetition(repetition) => {
            let count = (repeats as u32).clamp(repetition.min, repetition.max.unwrap_or(u32::MAX));
            (0..count).for_each(|_| spell(&repetition.sub, repeats, text));
        }
        HirKind::Capture(group) => spell(&group.sub, repeats, text),
        HirKind::Concat(parts) => parts.iter().for_each(|part| spell(part, repeats, text)),
        HirKind::Alternation(choices) => spell(&choices[0], repeats, text),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
    }
}

fn bound(schema: &Value, key: &str) -> usize {
    schema[key].as_u64().map_or(0, |count| count.min(LONGEST as u64) as usize)
}
