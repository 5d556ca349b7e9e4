//! The part of an `[operations.NAME]` table that follows from a tool's definition.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::concerns;
use super::offer::Offer;
use crate::convert::{
    Converted, Converter, Inexpressible, Keywords, Labelled, Source, brief, cannot, guess_targets,
    is_among, lookup, param_name, within, writer, written,
};
use crate::manifest::{Loaded, Severity};
use crate::sys::Layout;

/// Of the service and the operation that stand in for those that may be imported.
pub const STAND_IN: &str = "connect-in-progress";
/// A tool's description is its whole manual.
const LONGEST_DESCRIPTION: usize = 2000;
const MOST_ARGUMENTS: usize = 256;
/// These relate a tool's arguments to each other, and a manifest checks each by itself.
const ACROSS_ARGUMENTS: &str = "anyOf oneOf allOf not if dependentRequired dependentSchemas \
    dependencies minProperties maxProperties";

#[derive(Default)]
pub struct Table {
    pub lines: Vec<Line>,
    pub notes: BTreeSet<String>,
}

pub struct Line {
    pub key: Vec<String>,
    /// With its line end.
    pub text: String,
    /// It is about an argument that a call can do without.
    pub is_optional: bool,
}

impl Table {
    pub fn of(offer: &Offer, layout: &Layout) -> Converted<Self> {
        let (mut table, mut definition) = (Self::default(), offer.definition.clone());
        let signs = offer.signs();
        if !signs.is_empty() {
            remove_descriptions(&mut definition);
            table.notes.insert(format!("descriptions are left out: it shows {}", signs.join(", ")));
        }
        table.add(&["tool"], &json!(offer.name), false);
        table.add(&["pinned"], &json!(offer.pin.to_string()), false);
        table.add(&["effect"], &json!(offer.effect_name()), false);
        if let Some(text) = definition["description"].as_str() {
            table.add(&["description"], &json!(within(text, LONGEST_DESCRIPTION)), false);
        }
        table.add_params(&definition["inputSchema"], offer.effect_name() == "read")?;

        // The loader has the last word on what a manifest may say.
        let alone = stand_in("url = \"https://example.com\"\n") + &table.joined();
        let problems = Loaded::from_text(&alone, layout).problems;
        let refused = problems.iter().find(|problem| problem.severity != Severity::Warning);
        refused.map_or(Ok(table), |problem| cannot(brief(&problem.message)))
    }

    pub fn text(&self, name: &str, service: &str) -> String {
        let service = writer::line(&["service"], &json!(service));
        format!("[operations.{name}]\n{service}{}", self.joined())
    }

    fn joined(&self) -> String {
        self.lines.iter().map(|line| line.text.as_str()).collect()
    }

    fn add(&mut self, key: &[&str], value: &Value, is_optional: bool) {
        let (text, key) = (writer::line(key, value), key.iter().map(|&key| key.into()).collect());
        self.lines.push(Line { key, text, is_optional });
    }

    fn add_params(&mut self, root: &Value, is_read: bool) -> Converted<()> {
        const ANYTHING: &Value = &Value::Bool(true);
        let schema = root.get("$ref").map_or(Ok(root), |reference| lookup(root, reference))?;
        let Some(keywords) = schema.as_object() else { return cannot("it has no input schema") };
        for keyword in keywords.keys().filter(|keyword| is_among(ACROSS_ARGUMENTS, keyword)) {
            self.notes.insert(format!("the schema's own `{keyword}` is left to the server"));
        }
        let (required, properties) = (required(schema), &schema["properties"]);
        let listed = properties.as_object().into_iter().flatten();
        let unlisted = required.iter().filter(|key| properties.get(key).is_none());
        let arguments: Vec<(&str, &Value)> = (listed.map(|(key, schema)| (key.as_str(), schema)))
            .chain(unlisted.map(|key| (*key, ANYTHING)))
            .collect();
        if arguments.len() > MOST_ARGUMENTS {
            return cannot("it has over 256 arguments");
        }

        let (mut converter, mut names) = (Converter::new(root, 1), BTreeSet::new());
        let mut kept = Vec::new();
        for (key, source) in arguments {
            let is_optional = !required.contains(key);
            let converted = converter.convert(key, Source::of(source));
            let schema = match converted.and_then(|schema| unpoisoned(key, schema)) {
                Err(Inexpressible::Because(why)) if is_optional => {
                    converter.note(key, &format!("is left out: {why}"));
                    continue;
                }
                Err(Inexpressible::Because(why)) => {
                    return cannot(format!("`{}` is required, and {why}", brief(key)));
                }
                converted => converted?,
            };
            kept.push((key, schema));
        }
        let labelled = kept.iter_mut().map(|(name, schema)| Labelled {
            name,
            schema,
            is_required: required.contains(name),
        });
        guess_targets(labelled.collect(), is_read);
        for (key, mut schema) in kept {
            let is_optional = !required.contains(key);
            schema.extend(is_optional.then(|| ("optional".into(), true.into())));
            let name = param_name(key, |name| names.insert(name.to_owned()));
            self.add(&["params", &name], &written(schema), is_optional);
            if name != key {
                self.add(&["body", key], &json!(format!("{{{name}}}")), is_optional);
            }
        }
        self.notes.extend(converter.finish());
        Ok(())
    }
}

/// A service with these lines, and the start of an operation on it.
pub fn stand_in(lines: &str) -> String {
    format!("[services.{STAND_IN}]\n{lines}[operations.{STAND_IN}]\nservice = \"{STAND_IN}\"\n")
}

/// The arguments that an input schema demands.
pub fn required(schema: &Value) -> BTreeSet<&str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Agents also read an argument's name, choices and pattern, and those cannot be taken out of it.
fn unpoisoned(key: &str, schema: Keywords) -> Converted<Keywords> {
    let signs = concerns::signs(&json!({ key: schema }));
    if signs.is_empty() { Ok(schema) } else { cannot(format!("it shows {}", signs.join(", "))) }
}

/// An argument named `description` stays, since its schema is no string.
fn remove_descriptions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_descriptions),
        Value::Object(entries) => {
            entries.retain(|key, value| key != "description" || !value.is_string());
            entries.values_mut().for_each(remove_descriptions);
        }
        _ => {}
    }
}
