//! One line for each record, as `audit tail` shows it.

use std::collections::HashMap;

use serde_json::Value;

use super::story::arguments;
use crate::audit::Record;

#[derive(Default)]
pub struct Narrator {
    /// Who called what, by request id, until the outcome comes.
    in_flight: HashMap<String, String>,
}

impl Narrator {
    pub fn tell(&mut self, line: &[u8]) -> String {
        let Some(Record { seq, time, event, id, action, agent, operation, details: record }) =
            Record::parse(line)
        else {
            return "(not a record; run `enigmagent audit verify`)".into();
        };
        let named: Vec<_> = [action, agent, operation].into_iter().flatten().collect();
        let (id, mut subject) = (id.unwrap_or_default(), named.join(" "));
        match event.as_str() {
            "call" => drop(self.in_flight.insert(id, subject.clone())),
            "outcome" => subject = self.in_flight.remove(&id).unwrap_or(format!("id={id}")),
            _ => {}
        }
        let mut details = Vec::new();
        for (key, value) in &record {
            match (key.as_str(), value) {
                ("hash", _) => details.push("(locked)".to_owned()),
                ("via", via) if via == "admin" => details.push("via=admin".to_owned()),
                ("v" | "mac" | "state" | "via" | "message", _) | (_, Value::Null) => {}
                (_, Value::Array(items)) if items.is_empty() => {}
                ("memory" | "metrics" | "launcher" | "keep_tokens", Value::Bool(false)) => {}
                ("sent", Value::Bool(true)) if !record.contains_key("error") => {}
                ("arguments", all) => subject += &format!("({})", arguments(all)),
                ("secrets", Value::Object(secrets)) => {
                    details.extend(secrets.keys().map(|name| format!("secret={name}")));
                }
                _ => details.push(format!("{key}={}", plain(value))),
            }
        }
        format!(
            "{seq:>6}  {time:.0}  {event:<8}  {}",
            format!("{subject}  {}", details.join(" ")).trim()
        )
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.get("secret").map_or_else(|| other.to_string(), plain),
    }
}
