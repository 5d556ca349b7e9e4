//! One schema in place of two that must both hold, as the parts of an `allOf` do.

use serde_json::{Map, Value, json};

/// Alternatives multiply. Beyond so many, those of one side are given up.
const MOST_BRANCHES: usize = 64;

/// Where no one schema says the same, the result admits more, and `is_wider` is set. That is also so
/// for two parts that contradict each other, whose author cannot have meant to admit nothing.
pub fn intersect(one: Value, other: Value, is_wider: &mut bool) -> Value {
    let (mut one, other) = match (one, other) {
        (Value::Object(one), Value::Object(other)) => (one, other),
        (Value::Bool(true), only) | (only, Value::Bool(true)) => return only,
        _ => return false.into(),
    };
    *is_wider |= limits_others(&one, &other) || limits_others(&other, &one);
    for (keyword, theirs) in other {
        match one.get_mut(&keyword) {
            Some(ours) if *ours != theirs => *ours = both(&keyword, ours.take(), theirs, is_wider),
            Some(_) => {}
            None => _ = one.insert(keyword, theirs),
        }
    }
    one.into()
}

/// Whether `one` has a word on properties or items that only `other` lists.
fn limits_others(one: &Map<String, Value>, other: &Map<String, Value>) -> bool {
    let is_unlisted =
        |name: &String| one.get("properties").is_none_or(|own| own.get(name).is_none());
    let theirs = other.get("properties").and_then(Value::as_object);
    one.get("additionalProperties").is_some_and(|it| it != true)
        && (other.contains_key("patternProperties")
            || theirs.is_some_and(|it| it.keys().any(is_unlisted)))
        || one.contains_key("items") && other.contains_key("prefixItems")
}

fn both(keyword: &str, ours: Value, theirs: Value, is_wider: &mut bool) -> Value {
    let is_larger = ours.as_f64() > theirs.as_f64();
    let exact = match (keyword, &ours, &theirs) {
        ("description" | "title" | "default" | "format", ..) => return ours,
        ("items" | "additionalProperties" | "propertyNames", ..) => {
            return intersect(ours, theirs, is_wider);
        }
        ("properties" | "patternProperties", Value::Object(_), Value::Object(_)) => {
            return properties(ours, theirs, is_wider);
        }
        ("required" | "examples", Value::Array(own), Value::Array(more)) => {
            Some(own.iter().chain(more.iter().filter(|it| !own.contains(it))).cloned().collect())
        }
        ("enum", Value::Array(own), Value::Array(more)) => {
            some(own.iter().filter(|it| more.contains(it)).cloned().collect())
        }
        ("type", ..) => types(&ours, &theirs),
        ("anyOf", Value::Array(own), Value::Array(more)) if may_multiply(own, more) => {
            let pairs = own.iter().flat_map(|own| more.iter().map(move |it| (own, it)));
            let fitting = pairs.filter(|(own, it)| may_share_type(own, it));
            some(fitting.map(|(own, it)| intersect(own.clone(), it.clone(), is_wider)).collect())
        }
        (_, Value::Bool(own), Value::Bool(more)) => Some((*own || *more).into()),
        (_, Value::Number(_), Value::Number(_))
            if keyword != "multipleOf" && keyword != "const" =>
        {
            let is_lower_bound = keyword.starts_with("min") || keyword.ends_with("Minimum");
            return if is_larger == is_lower_bound { ours } else { theirs };
        }
        _ => None,
    };
    *is_wider |= exact.is_none();
    exact.unwrap_or(theirs)
}

fn properties(mut ours: Value, theirs: Value, is_wider: &mut bool) -> Value {
    let Value::Object(theirs) = theirs else { return ours };
    for (name, theirs) in theirs {
        let own = ours.get_mut(&name).map_or(true.into(), Value::take);
        ours[&name] = intersect(own, theirs, is_wider);
    }
    ours
}

fn may_multiply(own: &[Value], more: &[Value]) -> bool {
    let is_flat = |all: &[Value]| !all.iter().any(has_alternatives);
    own.len() == 1 || own.len() * more.len() <= MOST_BRANCHES && (is_flat(own) || is_flat(more))
}

fn has_alternatives(schema: &Value) -> bool {
    schema
        .as_object()
        .is_some_and(|it| it.contains_key("anyOf") || it.values().any(has_alternatives))
}

fn may_share_type(one: &Value, other: &Value) -> bool {
    one.get("type").zip(other.get("type")).is_none_or(|(one, other)| types(one, other).is_some())
}

fn types(ours: &Value, theirs: &Value) -> Option<Value> {
    let (ours, theirs) = (super::stated_types(ours), super::stated_types(theirs));
    let has =
        |all: &[&str], kind| all.contains(&kind) || kind == "integer" && all.contains(&"number");
    let mut shared = Vec::from_iter(ours.iter().chain(&theirs).copied());
    shared.retain(|kind| has(&ours, kind) && has(&theirs, kind));
    shared.sort_unstable();
    shared.dedup();
    match shared[..] {
        [] => None,
        [kind] => Some(kind.into()),
        _ => Some(json!(shared)),
    }
}

fn some(all: Vec<Value>) -> Option<Value> {
    (!all.is_empty()).then(|| all.into())
}
