//! The values that a JSON Schema admits. A keyword that is left out here only admits more.

use std::rc::Rc;

use serde_json::{Map, Value, json};

use super::types::{Inner, Numeric, Range, Type, Variant};
use crate::manifest::Schema;

pub fn type_of(schema: &Value) -> Type {
    within(schema, &Value::Null)
}

/// A branch of `anyOf` and its kin has the type of the schema around it, unless it states one.
fn within(schema: &Value, outer_type: &Value) -> Type {
    if schema == false || schema["not"] == json!({}) {
        return Type::default();
    }
    let stated = schema.get("type").unwrap_or(outer_type);
    let names = stated.as_array().map_or(std::slice::from_ref(stated), Vec::as_slice);
    let own = Type::union(names.iter().map(|name| named(name.as_str(), schema)));

    let list = |keyword: &str| schema[keyword].as_array();
    let branch = |branch| within(branch, stated);
    let choices = [list("enum").map(Vec::as_slice), schema.get("const").map(std::slice::from_ref)];
    let choices = choices.map(|all| Some(Type::union(all?.iter().map(Type::exact)).as_choices()));
    let either = ["anyOf", "oneOf"].map(|key| Some(Type::union(list(key)?.iter().map(branch))));
    let both = list("allOf").into_iter().flatten().map(branch);
    let limits = choices.into_iter().chain(either).flatten().chain(both);
    limits.fold(
        own,
        |known, limit| if stated.is_null() { limit.and(&known) } else { known.and(&limit) },
    )
}

fn named(name: Option<&str>, schema: &Value) -> Type {
    let bounds = |low: &str, high: &str| {
        let (low, high) = (schema[low].as_f64(), schema[high].as_f64());
        Range::new(low.unwrap_or(f64::NEG_INFINITY), high.unwrap_or(f64::INFINITY))
    };
    let length = |low, high| bounds(low, high).and(Range::LENGTHS);
    let numbers = |numeric| {
        let outside = bounds("exclusiveMinimum", "exclusiveMaximum");
        let inside = Range::new(outside.low.next_up(), outside.high.next_down());
        Type::number(numeric, bounds("minimum", "maximum").and(inside))
    };
    // With a second keyword, `items` and `additionalProperties` speak only for some.
    let inner = |keyword: &str, unless: &str| match (schema.get(keyword), schema.get(unless)) {
        (Some(inner), None) => type_of(inner).into(),
        _ => Inner::default(),
    };
    match name {
        Some("null") => Type::exact(&Value::Null).as_choices(),
        Some("boolean") => Type::boolean(true, true),
        Some("integer") => numbers(Numeric::Int),
        Some("number") => numbers(Numeric::Int).or(numbers(Numeric::Double)),
        Some("string") => {
            let keyword = |key: &str| Some((key.to_owned(), schema.get(key)?.clone()));
            let form: Map<_, _> = ["pattern", "format"].into_iter().filter_map(keyword).collect();
            let form = (!form.is_empty()).then(|| Schema::of(form.into())).flatten();
            Variant::Text(length("minLength", "maxLength"), form).into()
        }
        Some("array") => {
            Variant::List(length("minItems", "maxItems"), inner("items", "prefixItems")).into()
        }
        Some("object") => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let fields = properties.map(|(name, property)| (name.clone(), type_of(property)));
            let rest = inner("additionalProperties", "patternProperties");
            Variant::Map(Rc::new(fields.collect()), rest).into()
        }
        _ => Type::any(),
    }
}
