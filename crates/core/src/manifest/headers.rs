//! The `headers` table of a service or an operation.

use http::{HeaderName, HeaderValue};

use super::node::Node;
use super::place::Place;
use super::template::Scope;
use super::{Severity, Template, Text};

#[derive(Clone)]
pub enum Header {
    Fixed(HeaderValue),
    /// The daemon's own choice, which an SDK's replaces.
    Usual(HeaderValue),
    Secret(Text),
    /// The argument for the parameter at this position.
    Argument(usize),
}

/// These say where a request goes or how it is framed, which is the daemon's business.
pub const RESERVED: &[&str] = &[
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn read(nodes: &[Node], scope: &mut Scope) -> Vec<(HeaderName, Header)> {
    let mut headers: Vec<(HeaderName, Header)> = Vec::new();
    for node in nodes {
        let (Some(name), Some(value)) = (name(node.key, node), value(node, scope)) else {
            continue;
        };
        if headers.iter().any(|(earlier, _)| *earlier == name) {
            node.error(format!("the header `{name}` is set twice"), "header names ignore case");
        }
        if name == http::header::AUTHORIZATION && matches!(value, Header::Fixed(_)) {
            node.report(
                Severity::Warning,
                "this header names no secret, so its value is neither encrypted nor scrubbed",
                "store the key with `enigmagent secret set NAME`, and write {{NAME}} here",
            );
        }
        headers.push((name, value));
    }
    headers
}

/// The name of a header that a manifest may set.
pub fn name(text: &str, node: &Node) -> Option<HeaderName> {
    match text.trim().parse::<HeaderName>() {
        Ok(name) if RESERVED.contains(&name.as_str()) => {
            node.fail(format!("the daemon sets `{name}` itself"), "remove this header")
        }
        Ok(name) => Some(name),
        Err(_) => node.fail("this is not a header name", "use letters, digits and hyphens"),
    }
}

fn value(node: &Node, scope: &mut Scope) -> Option<Header> {
    let text = match Template::from_text(node.text()?.trim(), node, Place::Header, scope)? {
        Template::Argument(index) => return Some(Header::Argument(index)),
        Template::Text(text) => text,
        Template::Fixed(_) | Template::List(_) | Template::Table(_) => return None,
    };
    let Ok(fixed) = HeaderValue::try_from(text.literals().into_bytes()) else {
        return node.fail("a header cannot hold a control character", "keep the value on one line");
    };
    Some(if text.secrets().next().is_some() { Header::Secret(text) } else { Header::Fixed(fixed) })
}
