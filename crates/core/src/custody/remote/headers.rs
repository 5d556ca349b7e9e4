//! The headers in which a stateless call repeats its tool's name and some of its arguments.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::link::Link;

const MOST_HEADERS: usize = 64;

/// The schema has been checked against its pin. It can only name headers under one prefix.
pub fn mirrored(link: &Link, definition: &Value, params: &[u8]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if link.is_stateless() {
        headers.insert("mcp-name", encoded(definition["name"].as_str().unwrap_or_default()));
        let schema = &definition["inputSchema"];
        if schema.to_string().contains("\"x-mcp-header\"") {
            let params: Value = serde_json::from_slice(params).unwrap_or_default();
            add_marked(schema, &params["arguments"], &mut headers);
        }
    }
    headers
}

fn add_marked(schema: &Value, object: &Value, headers: &mut HeaderMap) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let text = match &object[key] {
            Value::String(text) => text.clone(),
            scalar @ (Value::Number(_) | Value::Bool(_)) => scalar.to_string(),
            other => {
                add_marked(property, other, headers);
                continue;
            }
        };
        let name = property["x-mcp-header"].as_str().map(|name| format!("mcp-param-{name}"));
        if let Some(Ok(name)) = name.map(HeaderName::try_from)
            && headers.len() < MOST_HEADERS
        {
            headers.insert(name, encoded(&text));
        }
    }
}

/// It is marked sensitive, since the operator can make a secret a fixed argument.
fn encoded(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let text = if is_plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    };
    let mut value = HeaderValue::try_from(text).expect("it is printable ASCII");
    value.set_sensitive(true);
    value
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    #[test]
    fn any_text_comes_back_from_its_header() {
        let config =
            Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
        let texts = r"(=\?base64\?)?[ \t\r\naZ=?é\x00]{0,6}(\?=)?";
        let check = |text: String| {
            let header = encoded(&text);
            let sent = header.to_str().unwrap().trim();
            let wrapped = sent.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?="));
            let read = wrapped.map_or(sent.into(), |inner| BASE64_STANDARD.decode(inner).unwrap());
            assert_eq!(read, text.as_bytes());
            Ok(())
        };
        TestRunner::new(config).run(&texts, check).unwrap();
    }
}
