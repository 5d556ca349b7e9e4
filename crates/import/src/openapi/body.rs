//! An operation's request body.

use serde_json::{Value, json};

use super::document::{Document, Lenient};
use super::input::{
    Input, MOST_INPUTS, Place, branches, is_nested, list_style, may_be, unless_optional,
};
use super::media::{BYTES, Media};
use super::parameters;
use super::routes::Route;
use crate::convert::{Converted, Converter, Keywords, Source, cannot, is_among};

pub struct Body {
    pub media: Media,
    pub inputs: Vec<Input>,
}

/// `None` if the operation sends none. `others` are its other inputs.
pub fn read<'a>(
    document: &'a Document,
    route: &Route<'a>,
    declared: &[&'a Value],
    others: &[Input],
    converter: &mut Converter<'a>,
) -> Converted<Option<Body>> {
    let placed = |place| declared.iter().copied().filter(move |parameter| parameter["in"] == place);
    let consumes = route.operation.get("consumes").unwrap_or(&document.root["consumes"]).items();
    let consumes = || consumes.iter().map(Value::text);
    let whole = match route.operation.get("requestBody").filter(|it| !it.is_null()) {
        Some(body) => Some(document.follow(body)?),
        None => placed("body").next(),
    };
    let has_none = matches!(route.method.as_str(), "GET" | "HEAD");
    let Some(whole) = whole else {
        let fields = Vec::from_iter(placed("formData"));
        return match fields.is_empty() {
            true => Ok(None),
            false => from_fields(document, &fields, consumes(), has_none, converter).map(Some),
        };
    };
    let is_required = whole["required"] == true;
    let body = match whole.get("content") {
        Some(all) => Media::choose(all.entries().map(|(label, _)| label))
            .map(|(media, label)| (media, document.or_null(&all[label]))),
        None => Media::choose(consumes()).map(|(media, _)| (media, whole)),
    };
    let body = body.and_then(|(media, content)| {
        from_content(document, media, content, is_required, others, converter)
    });
    match body {
        Ok(body) if body.inputs.is_empty() && (has_none || !is_required) => Ok(None),
        _ if has_none => {
            unless_optional(cannot("this method has no body"), "body", is_required, converter)
        }
        body => body.map(Some),
    }
}

fn from_content<'a>(
    document: &'a Document,
    media: Media,
    content: &'a Value,
    is_required: bool,
    others: &[Input],
    converter: &mut Converter<'a>,
) -> Converted<Body> {
    let whole = |media, schema: Value| {
        let schema = schema.as_object().cloned().unwrap_or_default();
        let input = Input { place: Place::Body, key: "body".into(), schema, is_required };
        Ok(Body { media, inputs: vec![input] })
    };
    let is_binary = document.or_null(&content["schema"])["format"] == "binary";
    match &media {
        Media::Text(label) => {
            let description = format!("The whole body, as {label}");
            return whole(media, json!({ "type": "string", "description": description }));
        }
        Media::File(_) => return whole(media, json!({ "type": "file" })),
        Media::Json if is_binary => {
            return whole(Media::File(BYTES.into()), json!({ "type": "file" }));
        }
        _ => {}
    }
    let is_flat = matches!(media, Media::Form | Media::Multipart);
    let source =
        Source { schema: &content["schema"], examples: &document.examples(content), is_flat };
    let schema = converter.convert("body", source)?;
    let fields = Input::each_of(&schema, Place::Field);
    if is_flat {
        if fields.is_empty() && is_required && !schema.contains_key("properties") {
            return cannot("its form lists no fields");
        }
        let in_form = |field: Input| {
            let encoding = &content["encoding"][&field.key];
            in_form(field, encoding, &media, false)
        };
        let inputs = files_last(fields.into_iter().map(in_form).collect());
        return Ok(Body { media, inputs });
    }
    if media == Media::JsonPatch && !may_be(&schema, "array") {
        let is_change = fields.iter().any(|field| field.key == "op");
        let change = if is_change { schema.into() } else { json!({ "type": "object" }) };
        let description = "A JSON Patch: a list of changes, each with `op`, `path` and any `value`";
        return whole(
            media,
            json!({ "type": "array", "items": change, "description": description }),
        );
    }
    match can_split(&schema, &fields, others) {
        true => Ok(Body { media, inputs: fields }),
        false => whole(media, schema.into()),
    }
}

/// Swagger lists the fields of a form among the parameters.
fn from_fields<'a>(
    document: &'a Document,
    fields: &[&'a Value],
    consumes: impl Iterator<Item = &'a str>,
    has_no_body: bool,
    converter: &mut Converter<'a>,
) -> Converted<Body> {
    let is_multipart = fields.iter().any(|field| field["type"] == "file")
        || Media::choose(consumes.filter(|it| it.contains("form")))
            .is_ok_and(|(it, _)| it == Media::Multipart);
    let media = if is_multipart { Media::Multipart } else { Media::Form };
    let mut inputs = Vec::new();
    for field in fields {
        let (key, is_required) = (field["name"].text(), parameters::is_required(field));
        let schema = parameters::schema(field, document, converter);
        if let Some(schema) = unless_optional(schema, key, is_required, converter)? {
            // As a browser sends such a form.
            let place = if has_no_body { Place::Query } else { Place::Field };
            inputs.push(in_form(
                Input { place, key: key.into(), schema, is_required },
                field,
                &media,
                true,
            ));
        }
    }
    Ok(Body { media, inputs: files_last(inputs) })
}

/// Whether a parameter for each property loses nothing.
fn can_split(schema: &Keywords, fields: &[Input], others: &[Input]) -> bool {
    let survives = |(keyword, value): (&String, &Value)| {
        is_among("type description format properties required", keyword)
            || keyword == "additionalProperties" && value == false
    };
    let has_twin = |(at, field): (usize, &Input)| {
        others.iter().chain(&fields[..at]).any(|it| it.is_twin(field))
    };
    schema.contains_key("properties")
        && !may_be(schema, "array")
        && schema.iter().all(survives)
        && fields.len() + others.len() <= MOST_INPUTS
        && !fields.iter().enumerate().any(has_twin)
}

/// `encoding` is what the description says of how the field is written.
fn in_form(field: Input, encoding: &Value, media: &Media, is_swagger: bool) -> Input {
    let is_list = may_be(&field.schema, "array");
    if *media == Media::Multipart && is_file(&field.schema) {
        let kind = match is_list {
            true => json!({ "type": "array", "items": { "type": "file" } }),
            false => json!({ "type": "file" }),
        };
        let mut schema = kind.as_object().cloned().unwrap_or_default();
        schema.extend(field.schema.into_iter().filter(|(keyword, _)| keyword == "description"));
        return Input { schema, ..field };
    }
    let is_untyped = branches(&field.schema).iter().any(|it| !it.contains_key("type"));
    let style = match (list_style(encoding, is_swagger), media) {
        _ if encoding["contentType"].text().contains("json") => Some("json"),
        ("indexed", _) | ("repeated", Media::Multipart) => None,
        _ if is_nested(&field.schema) || is_untyped => Some("json"),
        (style, _) => is_list.then_some(style),
    };
    field.styled(style)
}

fn is_file(schema: &Keywords) -> bool {
    branches(schema).into_iter().any(|it| {
        it.get("format").is_some_and(|format| format == "binary")
            || it.get("items").and_then(Value::as_object).is_some_and(is_file)
    })
}

/// Some servers read no field that comes after a file.
fn files_last(mut inputs: Vec<Input>) -> Vec<Input> {
    inputs.sort_by_key(|it| {
        may_be(&it.schema, "file")
            || it.schema.get("items").is_some_and(|items| items["type"] == "file")
    });
    inputs
}
