//! The parameters of an operation's path, query and headers.

use serde_json::Value;

use super::Shared;
use super::document::{Document, Lenient};
use super::routes::Route;
use crate::convert::{Converted, Converter, Inexpressible, Keywords, brief, cannot};
use crate::manifest::{KEY_HEADERS, OVERRIDE_HEADERS, Schema};

/// One value that an agent supplies.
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

/// The operation's own parameters, and those of its path that it does not override.
pub fn declared<'a>(document: &'a Document, route: &Route<'a>) -> Converted<Vec<&'a Value>> {
    let lists = [route.item, route.operation].map(|at| at["parameters"].items());
    if lists.iter().any(|list| list.len() > MOST_INPUTS) {
        return Err(Inexpressible::TooLarge);
    }
    let mut all: Vec<&Value> = Vec::new();
    for parameter in lists.into_iter().flatten() {
        let parameter = document.follow(parameter)?;
        all.retain(|other| ["name", "in"].iter().any(|key| other[key] != parameter[key]));
        all.push(parameter);
    }
    Ok(all)
}

/// Those that are not part of the body. An optional one that cannot be expressed is left out.
pub fn inputs<'a>(
    declared: &[&'a Value],
    shared: &Shared,
    converter: &mut Converter<'a>,
) -> Converted<Vec<Input>> {
    let mut inputs = Vec::new();
    for parameter in declared {
        let (place, key) = (parameter["in"].text(), parameter["name"].text());
        // OpenAPI itself says to ignore these three.
        let is_ignored =
            place == "header" && is_any(key, &["accept", "content-type", "authorization"]);
        if is_ignored || ["body", "formData"].contains(&place) || shared.auth.supplies(place, key) {
            continue;
        }
        let is_required = place == "path" || parameter["required"] == true;
        let read = read(parameter, is_required, shared.document, converter);
        inputs.extend(unless_optional(read, key, is_required, converter)?);
    }
    Ok(inputs)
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

/// A parameter's schema, with the parameter's description.
pub fn schema<'a>(parameter: &'a Value, converter: &mut Converter<'a>) -> Converted<Keywords> {
    let name = parameter["name"].text();
    let mut schema = match parameter.get("schema") {
        Some(schema) => converter.convert(name, schema)?,
        None if parameter.get("type").is_some() => converter.convert(name, parameter)?,
        None => return cannot("it has no schema, or is encoded as a document of its own"),
    };
    let description = brief(parameter["description"].text());
    converter.spend(description.len())?;
    if !description.is_empty() {
        schema.insert("description".into(), description.into());
    }
    Ok(schema)
}

pub fn is_of_type(schema: &Keywords, kind: &str) -> bool {
    let stated = schema.get_key_value("type").map(|(key, kinds)| (key.clone(), kinds.clone()));
    Schema::states(&stated.into_iter().collect(), kind)
}

fn read<'a>(
    parameter: &'a Value,
    is_required: bool,
    document: &Document,
    converter: &mut Converter<'a>,
) -> Converted<Input> {
    let key = parameter["name"].text();
    let place = match parameter["in"].text() {
        "path" => Place::Path,
        "query" if key.eq_ignore_ascii_case("_method") => {
            return cannot("it could change the method");
        }
        "query" => Place::Query,
        "header"
            if is_any(key, &KEY_HEADERS)
                || is_any(key, &OVERRIDE_HEADERS)
                || is_any(key, &["accept-encoding", "cookie", "range"]) =>
        {
            return cannot("it is a header that an agent must not choose");
        }
        "header" => Place::Header,
        other => return cannot(format!("a manifest cannot put an argument in a {}", brief(other))),
    };
    let mut schema = schema(parameter, converter)?;
    let (is_list, is_object) = (is_of_type(&schema, "array"), is_of_type(&schema, "object"));
    let style = parameter["style"].text();
    let repeats_key = if document.is_swagger {
        parameter["collectionFormat"] == "multi"
    } else {
        parameter["explode"].as_bool().unwrap_or(matches!(style, "" | "form"))
    };
    match place {
        Place::Query if is_object && style != "deepObject" => {
            return cannot("it is an object that is not written as key[name]=value");
        }
        // A list of one looks the same however its items would be joined.
        Place::Query if is_list && !repeats_key => {
            if schema.get("minItems").and_then(Value::as_u64) > Some(1) {
                return cannot("a manifest cannot join the items of a list");
            }
            schema.insert("maxItems".into(), 1.into());
            converter.note(key, "takes one item, since a manifest cannot join several");
        }
        Place::Path | Place::Header if is_list || is_object || !matches!(style, "" | "simple") => {
            return cannot("a path or a header takes only a plain value");
        }
        _ => {}
    }
    Ok(Input { place, key: key.to_owned(), schema, is_required })
}

fn is_any(header: &str, names: &[&str]) -> bool {
    // Some servers read an underscore as a hyphen.
    header.len() <= 64 && names.contains(&header.to_lowercase().replace('_', "-").as_str())
}
