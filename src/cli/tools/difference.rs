//! How two definitions differ, value by value. Nothing is shortened: the end is where poison hides.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::model::printable;

#[derive(Serialize)]
pub struct Difference {
    /// A JSON pointer.
    at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<Value>,
}

pub fn all(old: Option<&Value>, new: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", Some(old.unwrap_or(&Map::new().into())), Some(new), &mut found);
    found
}

fn compare(at: &str, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<Difference>) {
    match (old, new) {
        // Each line repeats its pointer, so a long one is not gone into.
        (Some(Value::Object(old)), Some(Value::Object(new))) if at.len() <= 200 => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                let inner = format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
                compare(&inner, old.get(key), new.get(key), found);
            }
        }
        _ if old == new => {}
        _ => found.push(Difference { at: at.to_owned(), old: old.cloned(), new: new.cloned() }),
    }
}

impl Difference {
    /// Each value stays on its line, so none can pass for the command's own words.
    pub fn text(&self) -> String {
        let line = |(sign, value): (char, &Option<Value>)| {
            Some(printable(&format!("  {sign} {}: {}", self.at, value.as_ref()?)) + "\n")
        };
        [('-', &self.old), ('+', &self.new)].into_iter().filter_map(line).collect()
    }
}
