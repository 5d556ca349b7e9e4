//! One value that an agent supplies, wherever the description declares it.

use serde_json::Value;

use crate::convert::{Converted, Converter, Inexpressible, Keywords, brief, cannot, listed};
use crate::manifest::alike;

pub struct Input {
    pub place: Place,
    /// Its name on the wire.
    pub key: String,
    pub schema: Keywords,
    pub is_required: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Path,
    Query,
    Header,
    /// One property of the body.
    Field,
    /// All of the body.
    Body,
}

/// The loader compares each pair of an operation's parameters.
pub const MOST_INPUTS: usize = 500;

impl Input {
    /// One for each property of an object.
    pub fn each_of(schema: &Keywords, place: Place) -> Vec<Self> {
        let required = schema.get("required").map_or(&[][..], listed);
        let input = |(key, schema): (&String, &Value)| {
            let is_required = required.iter().any(|name| name == key);
            Some(Self { place, key: key.clone(), schema: schema.as_object()?.clone(), is_required })
        };
        let properties = schema.get("properties").and_then(Value::as_object);
        properties.into_iter().flatten().filter_map(input).collect()
    }

    /// Whether a server could take one for the other.
    pub fn is_twin(&self, other: &Self) -> bool {
        match (self.place, other.place) {
            (Place::Query | Place::Field, Place::Query | Place::Field) => {
                alike(&self.key, &other.key)
            }
            (Place::Header, Place::Header) => self.key.eq_ignore_ascii_case(&other.key),
            _ => false,
        }
    }

    /// `style` is a manifest's.
    pub fn styled(mut self, style: Option<&str>) -> Self {
        self.schema.extend(style.map(|style| ("style".into(), style.into())));
        self
    }
}

/// The schema itself, or else each of its alternatives.
pub fn branches(schema: &Keywords) -> Vec<&Keywords> {
    match schema.get("anyOf") {
        Some(all) => listed(all).iter().filter_map(Value::as_object).collect(),
        None => vec![schema],
    }
}

/// Whether it names this type.
pub fn may_be(schema: &Keywords, kind: &str) -> bool {
    let mut kinds = branches(schema).into_iter().filter_map(|it| it.get("type")).flat_map(listed);
    kinds.any(|stated| stated == kind)
}

/// Whether it may be more than a plain value or a list of such.
pub fn is_nested(schema: &Keywords) -> bool {
    let mut items = branches(schema).into_iter().filter_map(|it| it.get("items")?.as_object());
    may_be(schema, "object") || items.any(|it| may_be(it, "object") || may_be(it, "array"))
}

/// The manifest's style for a list, by that of a parameter or of a form's field.
pub fn list_style(declared: &Value, is_swagger: bool) -> &'static str {
    let key = if declared.get("collectionFormat").is_some() { "collectionFormat" } else { "style" };
    let usual = if is_swagger { "csv" } else { "form" };
    match (declared[key].as_str().unwrap_or(usual), declared["explode"].as_bool()) {
        ("deepObject", _) => "indexed",
        ("multi", _) | ("form", None) | (_, Some(true)) => "repeated",
        ("ssv" | "spaceDelimited", _) => "space",
        ("pipes" | "pipeDelimited", _) => "pipe",
        ("tsv", _) => "tab",
        _ => "comma",
    }
}

/// A part that cannot be expressed ends the operation only if the operation needs it.
pub fn unless_optional<T>(
    part: Converted<T>,
    name: &str,
    is_required: bool,
    converter: &mut Converter,
) -> Converted<Option<T>> {
    match part {
        Err(Inexpressible::Because(why)) if is_required => {
            cannot(format!("it needs `{}`, and {why}", brief(name)))
        }
        Err(Inexpressible::Because(why)) => {
            converter.note(name, &format!("is left out: {why}"));
            Ok(None)
        }
        part => part.map(Some),
    }
}
