//! Writing TOML in the manual's style: one key to a line, and each value on that line alone.

use serde_json::Value;
use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use crate::model::{is_deceptive, printable};

/// `params.title = { type = "string" }`, with its line end. The value must pass [`can_hold`].
pub fn line(keys: &[&str], item: &Value) -> String {
    let keys: Vec<String> = keys.iter().map(|text| key(text)).collect();
    format!("{} = {}\n", keys.join("."), value(item))
}

pub fn comment(text: &str) -> String {
    format!("# {}\n", printable(text))
}

/// What stands between the quotes of a basic string. Whoever reviews the file sees all of it.
pub fn escaped(text: &str) -> String {
    let quoted = TomlStringBuilder::new(text).as_basic().to_toml_value();
    let mut shown = String::with_capacity(quoted.len());
    for c in quoted[1..quoted.len() - 1].chars() {
        if is_deceptive(c) {
            shown += &format!("\\U{:08X}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// TOML has no null, and no integer above 63 bits.
pub fn can_hold(item: &Value) -> bool {
    match item {
        Value::Null => false,
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => items.iter().all(can_hold),
        Value::Object(entries) => entries.values().all(can_hold),
        Value::Bool(_) | Value::String(_) => true,
    }
}

fn key(text: &str) -> String {
    match TomlKeyBuilder::new(text).as_unquoted() {
        Some(bare) => bare.to_toml_key(),
        None => format!("\"{}\"", escaped(text)),
    }
}

fn value(item: &Value) -> String {
    match item {
        Value::String(text) => format!("\"{}\"", escaped(text)),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(value)).join(", ")),
        Value::Object(entries) if !entries.is_empty() => {
            let pairs =
                entries.iter().map(|(name, item)| format!("{} = {}", key(name), value(item)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        // JSON spells the rest as TOML does.
        _ => item.to_string(),
    }
}
