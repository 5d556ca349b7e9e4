//! Giving types to values that came as text, so that their schemas can judge them.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::refuse;
use crate::manifest::{Param, Schema, Style};
use crate::model::Refusal;
use crate::request::arguments::scalar_text;

const DEEPEST: usize = 16;

/// The pairs under one name, such as `items[0][price]=7` and `items[0][count]=2`.
#[derive(Default)]
pub struct Tree {
    texts: Vec<String>,
    inner: BTreeMap<String, Tree>,
}

impl Tree {
    pub fn insert(&mut self, pieces: &[String], text: String) -> Option<()> {
        let pieces = Some(pieces).filter(|pieces| pieces.len() <= DEEPEST)?;
        let leaf =
            pieces.iter().fold(self, |tree, piece| tree.inner.entry(piece.clone()).or_default());
        leaf.texts.push(text);
        Some(())
    }

    /// The one text, if that is all there is.
    pub fn text(&self) -> Option<&str> {
        match &self.texts[..] {
            [text] if self.inner.is_empty() => Some(text),
            _ => None,
        }
    }

    /// Whether it is this plain value, or this list of them, as a form writes it.
    pub fn spells(&self, fixed: &Value) -> bool {
        let as_text = |value: &Value| scalar_text(value).map(|text| Value::from(&*text));
        let (schema, wanted) = match fixed {
            Value::Array(items) => (
                json!({ "type": "array", "items": { "type": "string" } }),
                items.iter().map(as_text).collect(),
            ),
            plain => (json!({ "type": "string" }), as_text(plain)),
        };
        wanted.is_some() && self.value(&schema) == wanted
    }

    /// As an argument, in its parameter's style.
    pub fn argument(&self, param: &Param) -> Option<Value> {
        match param.style {
            Some(Style::Joined(_) | Style::Json) => styled(self.text()?, param),
            _ => self.value(param.schema.json()),
        }
    }

    /// `None` if servers could disagree on what it is.
    pub fn value(&self, schema: &Value) -> Option<Value> {
        let (is_list, items) = (Schema::states(schema, "array"), &schema["items"]);
        match (&self.texts[..], self.inner.len()) {
            (texts, 0) if is_list => Some(texts.iter().map(|text| scalar(text, items)).collect()),
            ([text], 0) => Some(scalar(text, schema)),
            ([], 1) if is_list && self.inner.contains_key("") => {
                Some(&self.inner[""]).filter(|list| list.inner.is_empty())?.value(schema)
            }
            ([], count) if is_list => {
                (0..count).map(|at| self.inner.get(&at.to_string())?.value(items)).collect()
            }
            ([], _) if !self.inner.contains_key("") => {
                let property = |(key, tree): (&String, &Self)| {
                    let schema =
                        schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                    Some((key.clone(), tree.value(schema)?))
                };
                self.inner.iter().map(property).collect::<Option<Map<_, _>>>().map(Value::Object)
            }
            _ => None,
        }
    }
}

/// Only plain digits make a number: servers disagree on `1e3`, `0x10`, `+5`, `007` and ` 5`.
fn scalar(text: &str, schema: &Value) -> Value {
    let is_decimal =
        text.len() <= 20 && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    let is_typed =
        (is_decimal || matches!(text, "true" | "false")) && !Schema::takes_text(schema, text);
    let typed = is_typed.then(|| serde_json::from_str::<Value>(text).ok()).flatten();
    // Past 15 digits, a fraction or an integer beyond 64 bits has been rounded.
    typed.filter(|value| !value.is_f64() || text.len() <= 16).unwrap_or_else(|| text.into())
}

/// JSON must be as compact as the daemon writes it, which leaves no room for a key that comes twice.
fn styled(text: &str, param: &Param) -> Option<Value> {
    let schema = param.schema.json();
    match param.style {
        Some(Style::Joined(separator)) => {
            Some(text.split(separator).map(|item| scalar(item, &schema["items"])).collect())
        }
        Some(Style::Json) if text.starts_with(['[', '{']) => {
            serde_json::from_str(text).ok().filter(|value: &Value| *value.to_string() == *text)
        }
        _ => Some(scalar(text, schema)),
    }
}

/// For a place that is written anew from the value, which must give the same text.
pub fn add_exact(given: &mut Map<String, Value>, param: &Param, text: &str) -> Result<(), Refusal> {
    let value =
        styled(text, param).filter(|value| scalar_text(value).is_none_or(|again| again == text));
    add(given, param, value.unwrap_or_else(|| text.into()))
}

pub fn add(given: &mut Map<String, Value>, param: &Param, value: Value) -> Result<(), Refusal> {
    if given.get(&param.name).is_some_and(|earlier| *earlier != value) {
        return Err(refuse(&param.name, "is given twice, with different values"));
    }
    given.insert(param.name.clone(), value);
    Ok(())
}
