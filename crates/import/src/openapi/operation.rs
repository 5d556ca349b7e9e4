//! One `[operations.NAME]` table.

use http::Method;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::body::{self, Body, Media};
use super::parameters::{self, Input, MOST_INPUTS, Place};
use super::routes::Route;
use super::{Shared, server};
use crate::convert::writer::line;
use crate::convert::{
    Converted, Converter, Inexpressible, Labelled, brief, cannot, guess_targets, param_name,
};

use crate::manifest::takes_body;

/// An input, and the name that agents give it by.
struct Param {
    name: String,
    input: Input,
}

pub fn table<'a>(
    route: &Route<'a>,
    shared: &Shared<'a>,
    converter: &mut Converter<'a>,
) -> Converted<String> {
    let document = shared.document;
    converter.spend(route.path.len() + route.summary.len())?;
    server::check_is_usual(document, route)?;
    shared.auth.check_suffices(document, route)?;
    let declared = parameters::declared(document, route)?;
    let mut inputs = parameters::inputs(&declared, shared, converter)?;
    let body = body::read(document, route, &declared, converter)?;
    let media = body.map(|Body { media, inputs: fields }| {
        inputs.extend(fields);
        media
    });
    // Some descriptions give every path the parameters of its siblings.
    inputs.retain(|input| {
        input.place != Place::Path || route.path.contains(&format!("{{{}}}", input.key))
    });
    let method = route.method.parse::<Method>().unwrap_or(Method::POST);
    let labelled = inputs.iter_mut().map(|it| Labelled {
        name: &it.key,
        schema: &mut it.schema,
        is_required: it.is_required,
    });
    guess_targets(labelled.collect(), method.is_safe());
    let params = named(inputs, converter)?;

    let mut text = format!("[operations.{}]\n", route.name(shared.service));
    text += &line(&["service"], &json!(shared.service));
    if !route.summary.is_empty() {
        text += &line(&["description"], &json!(route.summary));
    }
    text += &line(&["request"], &json!(format!("{} {}", route.method, path(route.path, &params)?)));
    match media {
        Some(Media::Form) => text += &line(&["encoding"], &json!("form")),
        Some(Media::LabelledJson(label)) => {
            text += &line(&["headers", "Content-Type"], &json!(label))
        }
        Some(Media::Json) | None => {}
    }
    let has_body = takes_body(&method);
    text.extend(
        params
            .into_iter()
            .map(|param| param.lines(if has_body { Place::Field } else { Place::Query })),
    );
    text += &line(&["returns"], &shared.returns);
    if !matches!(shared.returns.as_str(), Some("status" | "ok")) {
        text += &line(&["untrusted"], &json!(true));
    }
    Ok(text)
}

/// Gives each input a name that is valid and its own.
fn named(inputs: Vec<Input>, converter: &mut Converter) -> Converted<Vec<Param>> {
    if inputs.len() > MOST_INPUTS {
        return Err(Inexpressible::TooLarge);
    }
    let mut params: Vec<Param> = Vec::new();
    for input in inputs {
        let is_pooled = |input: &Input| matches!(input.place, Place::Query | Place::Field);
        let is_twin = |Param { input: other, .. }: &Param| {
            is_pooled(other) && other.key.eq_ignore_ascii_case(&input.key)
        };
        if is_pooled(&input) && params.iter().any(is_twin) {
            let refused = cannot::<()>("a server could take it for another of that name");
            parameters::unless_optional(refused, &input.key, input.is_required, converter)?;
            continue;
        }
        let name = param_name(&input.key, |name| params.iter().all(|param| param.name != name));
        params.push(Param { name, input });
    }
    Ok(params)
}

/// The only braces that come out are those put here, each pair around a parameter's own name.
fn path(template: &str, params: &[Param]) -> Converted<String> {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'{').add(b'}');
    if !template.starts_with('/') || template.contains(['?', '#']) {
        return cannot("its path does not begin with a slash, or has a query or a fragment");
    }
    let mut pieces = template.split('{');
    let mut path = utf8_percent_encode(pieces.next().unwrap_or_default(), UNSAFE).to_string();
    for piece in pieces {
        let Some((key, literal)) = piece.split_once('}') else {
            return cannot("its path has a brace that begins no parameter");
        };
        let is_it = |param: &&Param| param.input.place == Place::Path && param.input.key == key;
        let Some(Param { name, .. }) = params.iter().find(is_it) else {
            return cannot(format!("its path has `{}`, which it does not declare", brief(key)));
        };
        path += &format!("{{{name}}}{}", utf8_percent_encode(literal, UNSAFE));
    }
    Ok(path)
}

impl Param {
    /// Its schema and, unless it goes to the `usual` place under its own name, where it goes.
    fn lines(self, usual: Place) -> String {
        let Self { name, input: Input { place, key, mut schema, is_required } } = self;
        if !is_required {
            schema.insert("optional".into(), true.into());
        }
        let argument = json!(format!("{{{name}}}"));
        let placement = match place {
            Place::Path => String::new(),
            _ if place == usual && name == key => String::new(),
            Place::Query => line(&["query", &key], &argument),
            Place::Header => line(&["headers", &key], &argument),
            Place::Field => line(&["body", &key], &argument),
            Place::Body => line(&["body"], &argument),
        };
        line(&["params", &name], &Value::Object(schema)) + &placement
    }
}
