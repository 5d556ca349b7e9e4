//! The parameters of an operation's path, query and headers.

use std::collections::HashMap;

use http::HeaderName;
use serde_json::{Value, json};

use super::document::{Document, Lenient};
use super::input::{Input, MOST_INPUTS, Place, is_nested, list_style, may_be};
use super::routes::Route;
use crate::convert::{Converted, Converter, Inexpressible, Keywords, Source, brief, cannot};
use crate::manifest::{OVERRIDE_HEADERS, RESERVED_HEADERS};

/// The operation's own parameters, and those of its path that it does not override.
pub fn declared<'a>(document: &'a Document, route: &Route<'a>) -> Converted<Vec<&'a Value>> {
    let (mut all, mut positions) = (Vec::new(), HashMap::new());
    for holder in [route.item, route.operation] {
        let list = document.follow(&holder["parameters"])?.items();
        if list.len() > MOST_INPUTS {
            return Err(Inexpressible::TooLarge);
        }
        for parameter in list {
            let parameter = document.follow(parameter)?;
            let key = ["name", "in"].map(|key| parameter[key].text());
            let key = key.map(|it| &it[..it.floor_char_boundary(256)]);
            match *positions.entry(key).or_insert(all.len()) {
                at if at < all.len() => all[at] = parameter,
                _ => all.push(parameter),
            }
        }
    }
    Ok(all)
}

/// Whether the body or the daemon stands in for it. OpenAPI itself says to ignore the first two headers.
pub fn is_set_elsewhere(parameter: &Value) -> bool {
    let key = parameter["name"].text();
    match parameter["in"].text() {
        "header" => {
            is_any(key, &["accept", "content-type", "accept-encoding"])
                || is_any(key, RESERVED_HEADERS)
        }
        place => ["body", "formData"].contains(&place),
    }
}

/// One input, or one for each property of an object whose properties are keys of the query.
pub fn read<'a>(
    parameter: &'a Value,
    document: &'a Document,
    converter: &mut Converter<'a>,
) -> Converted<Vec<Input>> {
    let (key, style) = (parameter["name"].text(), parameter["style"].text());
    let place = match parameter["in"].text() {
        "path" => Place::Path,
        "query" if key.is_empty() || key.starts_with('{') => return cannot("it has no fixed name"),
        "query" => Place::Query,
        "header" if key.parse::<HeaderName>().is_err() => {
            return cannot("no header has such a name");
        }
        "header" if is_any(key, &OVERRIDE_HEADERS) || is_any(key, &["cookie"]) => {
            return cannot("it is a header that an agent must not choose");
        }
        "header" => Place::Header,
        other => return cannot(format!("a manifest cannot put an argument in a {}", brief(other))),
    };
    let (schema, is_required) = (schema(parameter, document, converter)?, is_required(parameter));
    let is_list = may_be(&schema, "array");
    let is_spread = list_style(parameter, document.is_swagger) == "repeated";
    let style = match place {
        _ if parameter["content"].entries().any(|(label, _)| label.contains("json")) => {
            Some("json")
        }
        Place::Query if style == "deepObject" => Some("indexed"),
        Place::Query if is_spread && schema.contains_key("properties") => {
            let mut inputs = Input::each_of(&schema, place);
            inputs.iter_mut().for_each(|input| input.is_required &= is_required);
            return Ok(inputs);
        }
        Place::Query if is_nested(&schema) => {
            converter
                .note(key, "is written as key[name]=value, which the description does not say");
            None
        }
        Place::Query => {
            Some(list_style(parameter, document.is_swagger)).filter(|_| is_list && !is_spread)
        }
        _ if matches!(style, "label" | "matrix") => return cannot("its style is not supported"),
        _ if schema.get("type") == Some(&json!("object")) => {
            return cannot("a path or a header takes no object");
        }
        _ if is_spread => is_list.then_some("comma"),
        _ => is_list.then(|| list_style(parameter, document.is_swagger)),
    };
    Ok(vec![Input { place, key: key.to_owned(), schema, is_required }.styled(style)])
}

pub fn is_required(parameter: &Value) -> bool {
    parameter["in"] == "path" || parameter["required"] == true
}

/// A parameter's schema, with the parameter's description. In Swagger a parameter is its own schema.
pub fn schema<'a>(
    parameter: &'a Value,
    document: &'a Document,
    converter: &mut Converter<'a>,
) -> Converted<Keywords> {
    let holder = parameter["content"].entries().next().map_or(parameter, |(_, content)| content);
    let source = holder.get("schema").or(parameter.get("type").map(|_| parameter));
    let source = Source {
        examples: &document.examples(holder),
        ..Source::of(source.unwrap_or(&Value::Null))
    };
    let mut schema = converter.convert(parameter["name"].text(), source)?;
    let description = brief(parameter["description"].text());
    converter.spend(description.len())?;
    if !description.is_empty() {
        schema.insert("description".into(), description.into());
    }
    Ok(schema)
}

pub fn is_any(header: &str, names: &[&str]) -> bool {
    // Some servers read an underscore as a hyphen.
    header.len() <= 64 && names.contains(&header.to_lowercase().replace('_', "-").as_str())
}
