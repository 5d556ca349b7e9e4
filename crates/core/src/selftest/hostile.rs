//! The ways in which an honest call can be bent, each with the refusal that it must meet.

use serde_json::{Value, json};

use super::Arguments;
use super::sample::with;
use crate::manifest::{Header, Operation, Part, Schema, Segment};
use crate::model::Code;
use crate::scan::Kind;

pub struct Hostile {
    /// The subject of a sentence.
    pub what: String,
    pub arguments: Arguments,
    pub code: Code,
    /// The one that the refusal must be about.
    pub parameter: String,
}

pub fn calls(operation: &Operation, honest: &Arguments) -> Vec<Hostile> {
    let mut all = Vec::new();
    let mut add = |name: &str, what: &str, arguments, code| {
        all.push(Hostile {
            what: format!("a call with `{name}` {what}"),
            arguments,
            code,
            parameter: name.to_owned(),
        })
    };
    let stranger = "not_a_parameter";
    add(stranger, "added", with(honest, stranger, true.into()), Code::InvalidArguments);
    for (index, param) in operation.params.iter().enumerate() {
        let name = &param.name;
        if param.is_required() {
            let mut without = honest.clone();
            without.remove(name);
            add(name, "left out", without, Code::InvalidArguments);
        }
        for (what, value) in
            against_schema(param.schema.json()).into_iter().chain(against_place(operation, index))
        {
            add(name, what, with(honest, name, value), Code::InvalidArguments);
        }
        for kind in operation.guard.refuse.iter().filter(|_| param.is_free_text()) {
            let value = Value::from(specimen(kind));
            if param.schema.check(&value).is_ok() {
                add(
                    name,
                    &format!("holding data of the kind `{kind}`"),
                    with(honest, name, value),
                    Code::SensitiveArgument,
                );
            }
        }
    }
    all
}

fn against_schema(schema: &Value) -> Vec<(&'static str, Value)> {
    let beyond = |key, step: f64| {
        schema[key].as_f64().filter(|bound| bound.abs() < 1e15).map(|bound| json!(bound + step))
    };
    let other_types =
        [("object", json!({ "$ne": null })), ("array", json!([[]])), ("string", json!("1"))];
    let wrong = other_types
        .into_iter()
        .find(|(kind, _)| schema.get("type").is_some() && !Schema::states(schema, kind));
    let is_listed = schema.get("enum").or(schema.get("const")).is_some();
    let too_long = schema["maxLength"]
        .as_u64()
        .filter(|most| *most < 100_000)
        .map(|most| "x".repeat(most as usize + 1).into());
    let pattern = schema["pattern"].as_str().and_then(|pattern| regex::Regex::new(pattern).ok());
    let unmatched = pattern
        .and_then(|pattern| ["' OR 1=1 --", "\n"].into_iter().find(|text| !pattern.is_match(text)));
    let all = [
        ("of another type", wrong.map(|(_, value)| value)),
        ("outside its choices", is_listed.then(|| "none of its choices".into())),
        ("over its maximum", beyond("maximum", 1.0)),
        ("under its minimum", beyond("minimum", -1.0)),
        ("too long", too_long),
        ("against its pattern", unmatched.map(Value::from)),
    ];
    all.into_iter().filter_map(|(what, value)| Some((what, value?))).collect()
}

fn against_place(operation: &Operation, index: usize) -> Vec<(&'static str, Value)> {
    let fills = |segment: &Segment| match segment {
        Segment::Mixed(parts) => matches!(parts[..], [Part::Argument(own)] if own == index),
        Segment::Rest(own) => *own == index,
        Segment::Fixed(_) => false,
    };
    let mut all = Vec::new();
    if operation.path.iter().any(fills) {
        all.extend(
            ["..", "x/../../admin", "%2e%2e", ""]
                .map(|text| ("leaving its place in the path", text.into())),
        );
    }
    if operation
        .headers
        .iter()
        .any(|(_, header)| matches!(header, Header::Argument(own) if *own == index))
    {
        all.push(("adding a header", "x\r\nX-Added: 1".into()));
    }
    all
}

/// These are published examples, and belong to nobody. A number says what it is, since the
/// detectors take one for an id or a version if its parameter is named so.
fn specimen(kind: Kind) -> String {
    match kind {
        Kind::Email => "someone@example.com".into(),
        Kind::Phone => "phone +1 202 555 0143".into(),
        Kind::Card => "card 4111 1111 1111 1111".into(),
        Kind::Iban => "GB82 WEST 1234 5698 7654 32".into(),
        Kind::Ssn => "SSN 219-09-9999".into(),
        Kind::Ip => "IP 203.0.113.7".into(),
        Kind::Key => format!("ghp_{}", "a1B2c3D4e5F6".repeat(3)),
    }
}
