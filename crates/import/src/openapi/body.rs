//! An operation's request body, as JSON or as a form.

use serde_json::Value;

use super::document::{Document, Lenient};
use super::parameters::{self, Input, Place, is_of_type, unless_optional};
use super::routes::Route;
use crate::convert::{Converted, Converter, Keywords, brief, cannot};

pub struct Body {
    pub media: Media,
    pub inputs: Vec<Input>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Media {
    Json,
    /// Such as `application/merge-patch+json`. It has no brace, and so can be a header's value.
    LabelledJson(String),
    Form,
}

/// `None` if the operation has no body.
pub fn read<'a>(
    document: &'a Document,
    route: &Route<'a>,
    declared: &[&'a Value],
    converter: &mut Converter<'a>,
) -> Converted<Option<Body>> {
    let body = if document.is_swagger {
        from_parameters(document, route, declared, converter)?
    } else if let Some(body) = route.operation.get("requestBody") {
        Some(from_request_body(document.follow(body)?, converter)?)
    } else {
        None
    };
    match body {
        Some(body) if matches!(route.method.as_str(), "GET" | "HEAD") => {
            let is_required = body.inputs.iter().any(|input| input.is_required);
            unless_optional(cannot("this method has no body"), "body", is_required, converter)
        }
        body => Ok(body),
    }
}

fn from_request_body<'a>(body: &'a Value, converter: &mut Converter<'a>) -> Converted<Body> {
    let (media, label) = Media::choose(body["content"].entries().map(|(label, _)| label))?;
    let content = &body["content"][label];
    let schema = match content.get("schema") {
        Some(schema) => converter.convert("body", schema)?,
        None => Keywords::new(),
    };
    let mut inputs = split(schema, body["required"] == true)?;
    if media == Media::Form {
        let is_bracketed = |key: &str| content["encoding"][key]["style"] == "deepObject";
        inputs = form_fields(inputs, is_bracketed, converter)?;
    }
    Ok(Body { media, inputs })
}

/// Swagger lists a body, or the fields of a form, among the parameters.
fn from_parameters<'a>(
    document: &'a Document,
    route: &Route<'a>,
    declared: &[&'a Value],
    converter: &mut Converter<'a>,
) -> Converted<Option<Body>> {
    let placed = |place| declared.iter().copied().filter(move |parameter| parameter["in"] == place);
    let consumes = route.operation.get("consumes").unwrap_or(&document.root["consumes"]).items();
    let labels = || consumes.iter().map(Value::text);
    if let Some(body) = placed("body").next() {
        let media = if consumes.is_empty() { Media::Json } else { Media::choose(labels())?.0 };
        let mut inputs =
            split(converter.convert("body", &body["schema"])?, body["required"] == true)?;
        if media == Media::Form {
            inputs = form_fields(inputs, |_| false, converter)?;
        }
        return Ok(Some(Body { media, inputs }));
    }
    if placed("formData").next().is_none() {
        return Ok(None);
    }
    if !consumes.is_empty() && !labels().any(|label| Media::read(label) == Some(Media::Form)) {
        return cannot(format!(
            "its body is {}, and neither JSON nor a plain form",
            brief(consumes[0].text())
        ));
    }
    let mut inputs = Vec::new();
    for field in placed("formData") {
        let (key, is_required) = (field["name"].text(), field["required"] == true);
        let schema =
            unless_optional(parameters::schema(field, converter), key, is_required, converter)?;
        inputs.extend(schema.map(|schema| Input {
            place: Place::Field,
            key: key.into(),
            schema,
            is_required,
        }));
    }
    Ok(Some(Body { media: Media::Form, inputs: form_fields(inputs, |_| false, converter)? }))
}

/// A parameter for each property if that loses no limit, and otherwise one for the whole body.
fn split(mut schema: Keywords, is_required: bool) -> Converted<Vec<Input>> {
    let survives = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "type" | "description" | "properties" | "required" => true,
        "additionalProperties" => value == false,
        _ => false,
    };
    if !(is_of_type(&schema, "object")
        && schema.contains_key("properties")
        && schema.iter().all(survives))
    {
        return Ok(vec![Input { place: Place::Body, key: "body".into(), schema, is_required }]);
    }
    let [required, properties] =
        ["required", "properties"].map(|key| schema.remove(key).unwrap_or_default());
    let is_allowed = |schema: &Value| schema.is_object() || schema == true;
    if let Some(name) = required.items().iter().find(|name| !is_allowed(&properties[name.text()])) {
        return cannot(format!("it needs `{}`, which has no usable schema", brief(name.text())));
    }
    let input = |(key, schema): (&str, &Value)| Input {
        place: Place::Field,
        key: key.to_owned(),
        schema: schema.as_object().cloned().unwrap_or_default(),
        is_required: required.items().iter().any(|name| name == key),
    };
    Ok(properties.entries().filter(|(_, schema)| is_allowed(schema)).map(input).collect())
}

/// A manifest writes a form's lists and objects with brackets, and in no other way.
fn form_fields(
    inputs: Vec<Input>,
    is_bracketed: impl Fn(&str) -> bool,
    converter: &mut Converter,
) -> Converted<Vec<Input>> {
    let mut kept = Vec::new();
    for input in inputs {
        let is_nested = ["array", "object"].iter().any(|kind| is_of_type(&input.schema, kind));
        if input.place == Place::Body {
            return cannot("its form is not a plain list of fields");
        } else if is_nested && !is_bracketed(&input.key) {
            let refused =
                cannot::<()>("a form's lists and objects can only be written with brackets");
            unless_optional(refused, &input.key, input.is_required, converter)?;
        } else {
            kept.push(input);
        }
    }
    Ok(kept)
}

impl Media {
    /// The best of those that the API takes, and how the description spells it.
    fn choose<'a>(labels: impl Iterator<Item = &'a str>) -> Converted<(Self, &'a str)> {
        let labels: Vec<&str> = labels.take(32).collect();
        match labels.iter().filter_map(|label| Some((Self::read(label)?, *label))).min() {
            Some(best) => Ok(best),
            None => {
                let first = brief(labels.first().unwrap_or(&"of no stated type"));
                cannot(format!("its body is {first}, and neither JSON nor a plain form"))
            }
        }
    }

    fn read(label: &str) -> Option<Self> {
        let label = brief(label).split(';').next()?.trim().to_lowercase();
        let is_plain = label.chars().all(|c| c.is_ascii_alphanumeric() || "/+.-_".contains(c));
        match label.as_str() {
            "application/json" | "application/*+json" | "*/*" => Some(Self::Json),
            "application/x-www-form-urlencoded" => Some(Self::Form),
            _ => (is_plain && label.ends_with("+json")).then_some(Self::LabelledJson(label)),
        }
    }
}
