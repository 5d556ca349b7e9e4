//! One `[operations.NAME]` table.

use http::Method;
use serde_json::{Value, json};

use super::Shared;
use super::body::{self, Body};
use super::document::Lenient;
use super::input::{Input, MOST_INPUTS, Place, unless_optional};
use super::media::Media;
use super::parameters;
use super::routes::Route;
use super::target::Target;
use crate::convert::writer::line;
use crate::convert::{
    Converted, Converter, Inexpressible, Labelled, cannot, guess_targets, param_name, written,
};
use crate::manifest::{alike, takes_body};

/// An input, and the name that agents give it by.
struct Param {
    name: String,
    input: Input,
}

/// No server takes a longer one.
const LONGEST_PATH: usize = 4096;

pub fn table<'a>(
    route: &Route<'a>,
    shared: &Shared<'a>,
    converter: &mut Converter<'a>,
) -> Converted<String> {
    converter.spend(route.path.len() + route.summary.len())?;
    if route.path.len() > LONGEST_PATH {
        return cannot("its path is too long");
    }
    let prefix = shared.server.prefix(shared.document, route)?;
    shared.auth.check_suffices(shared.document, route)?;
    let (mut inputs, media) = inputs(route, shared, converter)?;
    let target = Target::read(
        &format!("{prefix}/{}", route.path.strip_prefix('/').unwrap_or(route.path)),
        &mut inputs,
    )?;
    inputs.retain(|it| it.place != Place::Query || !shared.auth.supplies("query", &it.key));
    let method = route.method.parse::<Method>().unwrap_or(Method::POST);
    let labelled = inputs.iter_mut().map(|it| Labelled {
        name: &it.key,
        schema: &mut it.schema,
        is_required: it.is_required,
    });
    guess_targets(labelled.collect(), method.is_safe());
    let params = named(unambiguous(inputs, converter)?);

    let mut text = format!("[operations.{}]\n", route.name(shared.service));
    text += &line(&["service"], &json!(shared.service));
    if !route.summary.is_empty() {
        text += &line(&["description"], &json!(route.summary));
    }
    let name_of = |key: &str| {
        let own = params.iter().find(|it| it.input.place == Place::Path && it.input.key == key);
        own.map_or("", |it| &it.name)
    };
    text += &line(&["request"], &json!(format!("{method} {}", target.text(name_of))));
    let (encoding, label) = media.as_ref().map_or((None, None), Media::settings);
    text.extend(encoding.map(|it| line(&["encoding"], &json!(it))));
    text.extend(label.map(|it| line(&["headers", "Content-Type"], &json!(it))));
    if media.is_some()
        && !params.iter().any(|it| matches!(it.input.place, Place::Field | Place::Body))
        && takes_body(&method)
    {
        text += &line(&["body"], &json!({}));
    }
    let usual = if takes_body(&method) { Place::Field } else { Place::Query };
    text.extend(params.into_iter().map(|param| param.lines(usual)));
    text += &line(&["returns"], &shared.returns);
    if !matches!(shared.returns.as_str(), Some("status" | "ok")) {
        text.extend(has_link(route, shared).then(|| line(&["returns_headers"], &json!(["Link"]))));
        text += &line(&["untrusted"], &json!(true));
    }
    Ok(text)
}

/// All that the agent supplies, and how the body is sent if there is one.
fn inputs<'a>(
    route: &Route<'a>,
    shared: &Shared<'a>,
    converter: &mut Converter<'a>,
) -> Converted<(Vec<Input>, Option<Media>)> {
    let document = shared.document;
    let declared = parameters::declared(document, route)?;
    let mut inputs = Vec::new();
    for parameter in declared.iter().filter(|it| !parameters::is_set_elsewhere(it)) {
        let (key, is_required) = (parameter["name"].text(), parameters::is_required(parameter));
        let read = match shared.keys.has(parameter) {
            true => shared.auth.stands_in_for(document, parameter).map(|()| Vec::new()),
            false => parameters::read(parameter, document, converter),
        };
        inputs.extend(unless_optional(read, key, is_required, converter)?.into_iter().flatten());
    }
    let Some(Body { media, inputs: fields }) =
        body::read(document, route, &declared, &inputs, converter)?
    else {
        return Ok((inputs, None));
    };
    let is_form = matches!(media, Media::Form | Media::Multipart);
    for field in fields {
        let description = field.schema.get("description").unwrap_or(&Value::Null);
        let parameter = json!({ "in": "formData", "name": field.key, "description": description });
        if is_form && shared.keys.has(&parameter) {
            let supplied = shared.auth.stands_in_for(document, &parameter);
            unless_optional(supplied, &field.key, field.is_required, converter)?;
        } else {
            inputs.push(field);
        }
    }
    Ok((inputs, Some(media)))
}

/// Leaves out `_method`. Of two that a server could confuse, a required one stays.
fn unambiguous(inputs: Vec<Input>, converter: &mut Converter) -> Converted<Vec<Input>> {
    if inputs.len() > MOST_INPUTS {
        return Err(Inexpressible::TooLarge);
    }
    let mut kept: Vec<Input> = Vec::new();
    // The loader, too, compares each pair.
    converter.spend(inputs.len().pow(2) / 4)?;
    for mut input in inputs {
        if input.place != Place::Path && alike(&input.key, "_method") {
            let refused = cannot::<()>("it could change the method");
            unless_optional(refused, &input.key, input.is_required, converter)?;
            continue;
        }
        let Some(twin) = kept.iter_mut().find(|it| it.is_twin(&input)) else {
            kept.push(input);
            continue;
        };
        if input.is_required && !twin.is_required {
            std::mem::swap(twin, &mut input);
        }
        let refused = cannot::<()>("a server could take it for another of that name");
        unless_optional(refused, &input.key, input.is_required, converter)?;
    }
    Ok(kept)
}

/// Gives each input a name that is valid and its own.
fn named(inputs: Vec<Input>) -> Vec<Param> {
    let mut params: Vec<Param> = Vec::new();
    for input in inputs {
        let name = param_name(&input.key, |name| params.iter().all(|param| param.name != name));
        params.push(Param { name, input });
    }
    params
}

/// Whether an answer is paged by its Link header.
fn has_link(route: &Route, shared: &Shared) -> bool {
    let answer = shared.document.or_null(&route.operation["responses"]["200"]);
    answer["headers"].entries().any(|(name, _)| name.eq_ignore_ascii_case("link"))
}

impl Param {
    /// Its schema and, unless it goes to the `usual` place under its own name, where it goes.
    fn lines(self, usual: Place) -> String {
        let Self { name, input: Input { place, key, schema, is_required } } = self;
        let mut schema = written(schema);
        if !is_required {
            schema["optional"] = true.into();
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
        line(&["params", &name], &schema) + &placement
    }
}
