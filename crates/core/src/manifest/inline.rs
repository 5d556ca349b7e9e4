//! `inline = true` on a parameter: the messages for a model may hold data, and not point to it. The
//! provider would fetch a URL, which carries text out, and a stored file's id would bring its text in.

use serde_json::{Map, Value};

use super::Spelling;

/// Here and below, names are in lower case and have no underscore.
const IDS: [&str; 5] = ["cachedcontent", "fileid", "fileids", "fileuri", "vectorstoreids"];
/// They may hold a `data:` URL.
const URLS: [&str; 5] = ["audiourl", "fileurl", "imageurl", "url", "videourl"];
/// Below these is the agent's own JSON, which is only text to the provider: a tool's schema, its
/// arguments or its result.
pub const OPAQUE: [&str; 11] = [
    "args",
    "arguments",
    "inputexamples",
    "inputschema",
    "outputschema",
    "parameters",
    "parametersjsonschema",
    "response",
    "responsejsonschema",
    "responseschema",
    "schema",
];

/// The kind of the first reference in it.
pub fn reference(value: &Value) -> Option<&'static str> {
    match value {
        Value::Array(items) => items.iter().find_map(reference),
        Value::Object(object) => object.iter().find_map(|(key, it)| in_member(object, key, it)),
        _ => None,
    }
}

fn in_member(object: &Map<String, Value>, key: &str, value: &Value) -> Option<&'static str> {
    let key = Spelling::fold(key);
    let is_tool_call = || object.get("type").is_some_and(|kind| kind == "tool_use");
    match (key.as_str(), value) {
        (_, Value::Null) => None,
        (key, _) if OPAQUE.contains(&key) || key == "input" && is_tool_call() => None,
        (key, _) if IDS.contains(&key) => Some("a stored file"),
        // An earlier answer's sound, which the provider has kept.
        ("audio", Value::Object(audio)) if audio.keys().any(|key| Spelling::fold(key) == "id") => {
            Some("a stored file")
        }
        (key, Value::String(text)) if URLS.contains(&key) && !text.starts_with("data:") => {
            Some("a URL")
        }
        // It is base64, but some providers take a URL there too.
        ("filedata", Value::String(text)) if text.contains(':') && !text.starts_with("data:") => {
            Some("a URL")
        }
        _ => reference(value),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_reference_is_found_at_any_depth_and_in_any_spelling_but_not_in_a_tools_arguments(
            key in "(?i-u)(file_?(id|uri|url|data)|image_?url|url)",
            path in prop::collection::vec("content|source|parts|output|input|file", 0..6),
        ) {
            let nest = |inner, key: &String| json!({ "type": "any", key: [1, inner] });
            let around = |inner: Value| path.iter().fold(inner, nest);
            let block = json!({ &key: "https://example.com/" });
            prop_assert!(reference(&around(block.clone())).is_some());
            prop_assert_eq!(reference(&around(json!({ "type": "tool_use", "input": block }))), None);
            prop_assert_eq!(reference(&around(json!({ "text": block.to_string(), key: null }))), None);
        }
    }
}
