//! What JSON Schema's keywords mean, and how older dialects spell them.

use serde_json::{Map, Value, json};

pub type Keywords = Map<String, Value>;

/// Keywords that say nothing of which values pass. `default` is among them because the API
/// applies its own; in a manifest it would be sent, and could overwrite a field in an update.
const REMARKS: &str = "title default example examples deprecated readOnly writeOnly xml \
    externalDocs discriminator contentMediaType contentEncoding contentSchema $schema $id $anchor \
    $dynamicAnchor $comment $defs definitions";

/// A Swagger parameter is its own schema, with these mixed in.
const OF_PARAMETERS: &str = "name in collectionFormat allowEmptyValue";

/// Limits that a manifest has no word for.
pub const UNSUPPORTED: &str = "if then else dependentSchemas dependencies minContains maxContains \
    additionalItems unevaluatedItems $dynamicRef $recursiveRef";

/// Not `duration`, by which many descriptions mean `90s` and not ISO 8601.
pub const CHECKED_FORMATS: &str =
    "date date-time time email hostname ipv4 ipv6 uri uri-reference uuid";

/// These say how the API stores or shows a value.
pub const STORAGE_FORMATS: &str = "int64 float double password";

const BY_TYPE: [(&str, &str); 4] = [
    ("string", "minLength maxLength pattern format"),
    ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
    ("array", "items prefixItems contains minItems maxItems uniqueItems"),
    (
        "object",
        "properties patternProperties additionalProperties unevaluatedProperties propertyNames \
         required dependentRequired minProperties maxProperties",
    ),
];

pub fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

pub fn is_remark(keyword: &str) -> bool {
    keyword.starts_with("x-") || is_among(REMARKS, keyword) || is_among(OF_PARAMETERS, keyword)
}

/// The type of the values that a keyword limits.
pub fn limited_type(keyword: &str) -> Option<&'static str> {
    BY_TYPE.iter().find(|(_, keywords)| is_among(keywords, keyword)).map(|(kind, _)| *kind)
}

/// Whether a keyword has any effect on values of the `stated` type or types.
pub fn applies(keyword: &str, stated: Option<&Value>) -> bool {
    let (Some(limited), Some(stated)) = (limited_type(keyword), stated) else { return true };
    listed(stated).iter().any(|kind| kind == limited || kind == "integer" && limited == "number")
}

/// Rewrites what OpenAPI 3.0 and Swagger say in their own way.
pub fn modernize(source: &Keywords, schema: &mut Keywords) {
    let is_set = |keyword| source.get(keyword) == Some(&Value::Bool(true));
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string() && *kind != "null")
        && (is_set("nullable") || is_set("x-nullable"))
    {
        *kind = json!([kind.take(), "null"]);
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if is_set(flag)
            && let Some(limit) = schema.shift_remove(bound)
        {
            schema.insert(flag.into(), limit);
        }
    }
    if source.get("format").is_some_and(|format| format == "int32")
        && schema.contains_key("type")
        && applies("minimum", schema.get("type"))
    {
        schema.entry("minimum").or_insert(i32::MIN.into());
        schema.entry("maximum").or_insert(i32::MAX.into());
    }
}

/// Makes `schema` demand all that `other` does too: as one schema where that surely means the
/// same, which lets a body's properties become parameters, and otherwise with `allOf`.
pub fn combine(schema: &mut Keywords, other: Value) {
    let is_bare = |keywords: &Keywords| keywords.keys().all(|key| key == "description");
    let merged = match &other {
        Value::Object(other) if is_bare(schema) || is_bare(other) => {
            Some(other.clone().into_iter().chain(schema.clone()).collect())
        }
        Value::Object(other) => merge_objects(schema, other),
        _ => None,
    };
    if let Some(merged) = merged {
        *schema = merged;
        return;
    }
    if let Some(kind) = other.get("type") {
        schema.entry("type").or_insert_with(|| kind.clone());
    }
    if let Value::Array(all) = schema.entry("allOf").or_insert_with(|| json!([])) {
        all.push(other);
    }
}

fn merge_objects(one: &Keywords, other: &Keywords) -> Option<Keywords> {
    if !one
        .keys()
        .chain(other.keys())
        .all(|key| is_among("type description properties required", key))
    {
        return None;
    }
    let mut merged = one.clone();
    for (keyword, theirs) in other {
        let ours = merged.entry(keyword).or_insert_with(|| theirs.clone());
        match (keyword.as_str(), ours, theirs) {
            (_, ours, _) if ours == theirs => {}
            ("description", ..) => {}
            ("properties", Value::Object(ours), Value::Object(theirs))
                if theirs.keys().all(|name| !ours.contains_key(name)) =>
            {
                ours.extend(theirs.clone());
            }
            ("required", Value::Array(ours), Value::Array(theirs)) => {
                ours.extend(theirs.iter().cloned());
                ours.sort_by_cached_key(Value::to_string);
                ours.dedup();
            }
            _ => return None,
        }
    }
    Some(merged)
}

/// Whether no value can fit two of these schemas, since each has types of its own.
pub fn are_disjoint(branches: &[Value]) -> bool {
    let mut seen = std::collections::HashSet::new();
    let family = |kind: &Value| kind.as_str().map(|kind| kind.replace("integer", "number"));
    let mut kinds = branches.iter().flat_map(|branch| listed(&branch["type"]));
    kinds.all(|kind| family(kind).is_some_and(|family| seen.insert(family)))
}

fn listed(kinds: &Value) -> &[Value] {
    kinds.as_array().map_or(std::slice::from_ref(kinds), Vec::as_slice)
}
