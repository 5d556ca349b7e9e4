//! Where each part of a request ends up. No argument may replace a value that the operator fixed.

use http::Method;
use http::header::CONTENT_TYPE;

use super::node::{Node, Table};
use super::place::Place;
use super::shape::Shape;
use super::template::Scope;
use super::{Encoding, Header, Param, Severity, Template, headers};

/// Whether arguments that nothing places go to the body, rather than to the query.
pub fn takes_body(method: &Method) -> bool {
    ![Method::GET, Method::HEAD, Method::DELETE, Method::TRACE].contains(method)
}

/// An operation's request on top of its service's. The operation's own values win.
pub fn merge(service: &Shape, own: Shape, method: &Method, table: &Table) -> Shape {
    let node = |key| table.get(key).unwrap_or(table.node);
    let mut merged = service.clone();
    merged.path.extend(own.path);
    overlay(&mut merged.query, own.query, &node("query"));
    for (name, value) in own.headers {
        let fixed = merged.headers.iter().position(|(set, _)| *set == name);
        if fixed.map(|at| merged.headers.remove(at)).is_some()
            && matches!(value, Header::Argument(_))
        {
            replaces_fixed(&node("headers"), name.as_str());
        }
        merged.headers.push((name, value));
    }
    merged.body = match (merged.body, own.body) {
        (Some(Template::Table(mut shared)), Some(Template::Table(own))) => {
            overlay(&mut shared, own, &node("body"));
            Some(Template::Table(shared))
        }
        (Some(_), Some(_)) => {
            node("body").fail("this `body` cannot be merged with its service's", "make both tables")
        }
        (shared, own) => own.or(shared.filter(|_| takes_body(method))),
    };
    merged.encoding = own.encoding.or(merged.encoding);
    merged.timeout = own.timeout.or(merged.timeout);
    merged.silence = own.silence.or(merged.silence);
    merged.failures = own.failures.or(merged.failures);
    merged.forward.extend(own.forward);
    merged.max_response = own.max_response.or(merged.max_response);

    match &merged.body {
        Some(_) if forbids_body(method) => {
            node("body").error(format!("a {method} request has no body"), "use `query`");
        }
        None | Some(Template::Table(_)) => {}
        Some(_) if matches!(merged.encoding, Some(Encoding::Form | Encoding::Multipart)) => {
            node("body")
                .error("a form's `body` must be a table", "for example: { name = \"{name}\" }");
        }
        Some(Template::Text(_)) => node("body").error(
            "`body` is a string, which would be sent in quotes",
            "write it as a table, such as { name = \"value\" }",
        ),
        Some(_) => {}
    }
    merged
}

fn forbids_body(method: &Method) -> bool {
    !takes_body(method) && method != Method::DELETE
}

fn overlay(shared: &mut Vec<(String, Template)>, own: Vec<(String, Template)>, node: &Node) {
    let mut added = Vec::new();
    for (key, value) in own {
        let same = shared.iter().position(|(set, _)| *set == key).map(|at| shared.remove(at).1);
        let value = match (same, value) {
            (Some(Template::Table(mut inner)), Template::Table(own)) => {
                overlay(&mut inner, own, node);
                Template::Table(inner)
            }
            (same, value) => {
                let clashes = same.is_some() || shared.iter().any(|(set, _)| alike(set, &key));
                if clashes && value.has_argument() {
                    replaces_fixed(node, &key);
                }
                value
            }
        };
        added.push((key, value));
    }
    shared.extend(added);
}

/// Gives each parameter that no template names a place of its own.
pub fn place_arguments(shape: &mut Shape, method: &Method, scope: &Scope, nodes: &[Node]) {
    for (index, (param, node)) in scope.params.iter().zip(nodes).enumerate() {
        let name = &param.name;
        if scope.embedded.contains(&index) {
            node.report(
                Severity::Warning,
                format!("{{{name}}} stands inside a longer string, where it is sent as written"),
                format!("only a string that is exactly \"{{{name}}}\" becomes the argument"),
            );
        }
        if scope.placed.contains(&index) {
            if param.place.is_some() {
                node.error(format!("`{name}` is placed by {{{name}}} and by `in`"), "remove `in`");
            }
            continue;
        }
        let usual = if takes_body(method) { Place::Body } else { Place::Url };
        match param.place.unwrap_or(usual) {
            Place::Header => match headers::name(node.key, node) {
                Some(header) if shape.headers.iter().any(|(set, _)| *set == header) => {
                    replaces_fixed(node, name);
                }
                header => shape.headers.extend(header.map(|name| (name, Header::Argument(index)))),
            },
            _ if top_level(shape).any(|(key, _)| alike(key, name)) => replaces_fixed(node, name),
            Place::Url => shape.query.push((name.clone(), Template::Argument(index))),
            Place::Body if forbids_body(method) => {
                node.error(format!("a {method} request has no body"), "remove `in`");
            }
            Place::Body => match shape.body.get_or_insert(Template::Table(Vec::new())) {
                Template::Table(entries) => entries.push((name.clone(), Template::Argument(index))),
                _ => node.error(
                    format!("`{name}` has no place, because `body` is not a table"),
                    format!("write \"{{{name}}}\" where it belongs, or add in = \"query\""),
                ),
            },
        }
    }
}

/// Reports each argument that the operator placed under a key that the request has twice.
pub fn check_collisions(shape: &Shape, node: &Node) {
    for (position, (key, _)) in
        top_level(shape).enumerate().filter(|(_, (_, value))| value.has_argument())
    {
        if top_level(shape).enumerate().any(|(at, (other, _))| at != position && alike(key, other))
        {
            replaces_fixed(node, key);
        }
    }
}

/// Many servers pour query and body into one set of names.
fn top_level(shape: &Shape) -> impl Iterator<Item = &(String, Template)> {
    let in_body = match &shape.body {
        Some(Template::Table(entries)) => entries.as_slice(),
        _ => &[],
    };
    shape.query.iter().chain(in_body)
}

/// Whether a server could take one key for the other, or for a part of it. Some ignore letter
/// case, PHP reads a dot as an underscore, and `a[b]` lies inside `a`.
pub fn alike(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|key| key.to_lowercase().replace('.', "_") + "[");
    one.starts_with(&other) || other.starts_with(&one)
}

fn replaces_fixed(node: &Node, name: &str) {
    node.error(
        format!("an argument could replace `{name}`, which the request already sets"),
        "rename one of them; to let the agent override a value, make it the parameter's `default`",
    );
}

/// For an operation whose body the daemon composes.
pub fn check_content(shape: &Shape, params: &[Param], node: &Node) {
    let is_plain = |index: &usize| {
        let schema = &params[*index].schema;
        schema.json()["type"] == "string"
            || schema.takes_files() && schema.json()["type"] != "array"
    };
    let files_in_body = match (shape.encoding, &shape.body) {
        (Some(Encoding::Raw), Some(Template::Argument(index))) if is_plain(index) => vec![*index],
        (Some(Encoding::Raw), Some(_)) => {
            return node.error(
                "a raw body is one argument, which is a string or a file",
                "write body = \"{name}\", and place the other parameters with in = \"query\"",
            );
        }
        (Some(Encoding::Multipart), Some(body)) => {
            if body.has_secret() || shape.headers.iter().any(|(name, _)| name == CONTENT_TYPE) {
                node.error(
                    "a multipart body can hold no secret, and sets its own Content-Type",
                    "send the secret in a header or the query, and remove that header",
                );
            }
            let index =
                |(_, it): &(_, _)| if let Template::Argument(at) = it { Some(*at) } else { None };
            body.entries_if_table().unwrap_or_default().iter().filter_map(index).collect()
        }
        _ => Vec::new(),
    };
    for (_, param) in params
        .iter()
        .enumerate()
        .filter(|(index, param)| param.schema.takes_files() && !files_in_body.contains(index))
    {
        node.error(
            format!(
                "`{}` is a file, which must be a raw body or a field of a multipart one",
                param.name
            ),
            "set encoding = \"multipart\" or \"raw\"",
        );
    }
}
