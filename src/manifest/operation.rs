//! An `[operations.NAME]` table: one request that an agent may cause.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, header};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::node::{Node, Table};
use super::schema::Schemas;
use super::service::ServiceDraft;
use super::template::{Place, Scope};
use super::{
    Capture, Header, Param, Part, Returns, SecretUse, Segment, Service, Severity, Template,
    headers, path, placement,
};
use crate::model::{OperationName, SecretName, closest};

/// An operation, merged with what its service gives it. Every parameter has its place.
pub struct Operation {
    pub name: OperationName,
    pub description: String,
    pub service: Arc<Service>,
    pub params: Vec<Param>,
    pub method: Method,
    pub path: Vec<Segment>,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Header)>,
    pub body: Option<Template>,
    pub encoding: Encoding,
    pub returns: Returns,
    pub captures: Vec<Capture>,
    pub timeout: Duration,
    pub max_response: usize,
    /// Every secret that a call sends, once for each host that gets it.
    pub secrets: Vec<SecretUse>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Form,
}

/// The parts of a request that both a service and an operation can describe.
#[derive(Clone, Default)]
pub struct Shape {
    pub path: Vec<Segment>,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Header)>,
    pub body: Option<Template>,
    pub encoding: Option<Encoding>,
    pub timeout: Option<Duration>,
    pub max_response: Option<usize>,
}

const KEYS: &[&str] = &[
    "service",
    "request",
    "description",
    "params",
    "headers",
    "query",
    "body",
    "encoding",
    "returns",
    "capture",
    "timeout",
    "max_response",
];

const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE \
                       PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH";

impl Operation {
    /// The JSON Schema of the arguments as a whole.
    pub fn input_schema(&self) -> Value {
        let properties: Map<_, _> =
            self.params.iter().map(|p| (p.name.clone(), p.schema.json().clone())).collect();
        let required: Vec<_> =
            self.params.iter().filter(|p| p.is_required()).map(|p| &p.name).collect();
        json!({
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        })
    }
}

impl Shape {
    pub(super) fn read(table: &Table, scope: &mut Scope) -> Self {
        let encodings = [("json", Encoding::Json), ("form", Encoding::Form)];
        Self {
            path: Vec::new(),
            query: Template::entries(&table.entries("query"), Place::Url, scope),
            headers: headers::read(&table.entries("headers"), scope),
            body: table.read("body", |node| Template::read(node, Place::Body, scope)),
            encoding: table.read("encoding", |node| node.choice(&encodings)),
            timeout: table.read("timeout", Node::duration),
            max_response: table.read("max_response", Node::size),
        }
    }

    /// Whether the secret is still in the request, now that the operation has overridden parts.
    fn sends(&self, name: &SecretName) -> bool {
        let mut is_it = |template: &Template| matches!(template, Template::Text(text) if text.secrets().any(|found| found == name));
        let in_segment = |segment: &Segment| {
            matches!(segment, Segment::Mixed(parts)
                if parts.iter().any(|part| matches!(part, Part::Secret(found) if found == name)))
        };
        let in_header = |(_, header): &(HeaderName, Header)| matches!(header, Header::Secret(text) if text.secrets().any(|found| found == name));
        self.path.iter().any(in_segment)
            || self.headers.iter().any(in_header)
            || self
                .query
                .iter()
                .map(|(_, value)| value)
                .chain(&self.body)
                .any(|v| v.any(&mut is_it))
    }

    /// Adds the headers that every request has unless the operator chose otherwise.
    fn add_usual_headers(&mut self, node: &Node) {
        let (label, mark) = match self.encoding.unwrap_or_default() {
            Encoding::Json => ("application/json", "json"),
            Encoding::Form => ("application/x-www-form-urlencoded", "x-www-form-urlencoded"),
        };
        let content = self.body.as_ref().map(|_| (header::CONTENT_TYPE, label));
        let agent = (header::USER_AGENT, concat!("enigmagent/", env!("CARGO_PKG_VERSION")));
        for (name, value) in [agent, (header::ACCEPT, "*/*")].into_iter().chain(content) {
            match self.headers.iter().find(|(set, _)| *set == name) {
                None => self.headers.push((name, Header::Fixed(HeaderValue::from_static(value)))),
                Some((_, Header::Fixed(set)))
                    if name == header::CONTENT_TYPE
                        && !set.to_str().is_ok_and(|set| set.to_lowercase().contains(mark)) =>
                {
                    node.error(
                        format!("the body is sent as {label}, and Content-Type says otherwise"),
                        "remove the header, and choose with encoding = \"json\" or \"form\"",
                    );
                }
                Some(_) => {}
            }
        }
    }
}

/// Compiles an operation, and adds the secrets that it mentions to `mentioned`.
pub fn read(
    node: &Node,
    services: &BTreeMap<&str, ServiceDraft>,
    schemas: &mut Schemas,
    mentioned: &mut Vec<SecretUse>,
) -> Option<Operation> {
    compile(&node.table(KEYS)?, services, schemas, mentioned)
}

pub fn compile(
    table: &Table,
    services: &BTreeMap<&str, ServiceDraft>,
    schemas: &mut Schemas,
    mentioned: &mut Vec<SecretUse>,
) -> Option<Operation> {
    let node = &table.node;
    let name = (node.key.parse::<OperationName>())
        .map_err(|why| node.error(why.to_string(), "for example: [operations.create_issue]"));
    let captures = table.read("capture", Capture::read_all).unwrap_or_default();
    let description = table.read("description", Node::text).unwrap_or_default().trim().to_owned();
    let returns = table.read("returns", Returns::read).unwrap_or_default();
    let param_nodes = table.entries("params");
    let params: Vec<Param> = param_nodes.iter().map(|node| Param::read(node, schemas)).collect();
    let draft = table.require("service", "\"NAME\"").and_then(|node| find_service(&node, services));

    let mut scope = Scope { params: &params, ..Scope::default() };
    let mut own = Shape::read(table, &mut scope);
    let request = table.require("request", "\"GET /path\"");
    let method = request.and_then(|node| request_line(&node, &mut own, &mut scope));

    let (draft, service) = draft.and_then(|draft| Some((draft, draft.service.clone()?)))?;
    let own_secrets = std::mem::take(&mut scope.mentions).bound_for(&service.endpoint.host);
    mentioned.extend(own_secrets.iter().cloned());
    for param in params
        .iter()
        .filter(|param| own_secrets.iter().any(|secret| secret.name.as_str() == param.name))
    {
        let name = &param.name;
        node.report(
            Severity::Warning,
            format!("{{{{{name}}}}} names a secret, and not the parameter"),
            format!("an argument takes one brace: {{{name}}}"),
        );
    }
    let method = method?;
    let mut shape = placement::merge(&draft.shape, own, &method, table);
    placement::check_collisions(&shape, node);
    placement::place_arguments(&mut shape, &method, &scope, &param_nodes);
    if service.login.is_some()
        && shape.headers.iter().any(|(name, _)| name == header::AUTHORIZATION)
    {
        node.error("both `auth` and a header set Authorization", "keep one of them");
    }
    shape.add_usual_headers(node);
    let secrets = needed(draft.secrets.iter().cloned().chain(own_secrets), &shape, &service);

    Some(Operation {
        name: name.ok()?,
        description,
        service,
        method,
        path: shape.path,
        query: shape.query,
        headers: shape.headers,
        body: shape.body,
        encoding: shape.encoding.unwrap_or_default(),
        returns,
        captures,
        timeout: shape.timeout?,
        max_response: shape.max_response?,
        secrets,
        params,
    })
}

fn find_service<'a>(
    node: &Node,
    all: &'a BTreeMap<&str, ServiceDraft>,
) -> Option<&'a ServiceDraft> {
    let name = node.text()?.trim();
    all.get(name).or_else(|| {
        let hint = match closest(name, all.keys().copied()) {
            Some(known) => format!("did you mean \"{known}\"?"),
            None => format!("add a [services.{name}] table with its url"),
        };
        node.fail(format!("there is no service `{name}`"), hint)
    })
}

/// Reads `METHOD /path?query` into `shape`, and returns the method.
fn request_line(node: &Node, shape: &mut Shape, scope: &mut Scope) -> Option<Method> {
    let words: Vec<&str> = node.text()?.split_whitespace().collect();
    let (method, target) = match words[..] {
        [method, target] if target.starts_with('/') && !target.contains('#') => (method, target),
        _ => {
            return node.fail(
                "`request` must be a method and a path that begins with /",
                "for example: \"GET /user\"; the host comes from the service, and a space is %20",
            );
        }
    };
    let (written_path, query) = target.split_once('?').unwrap_or((target, ""));
    // A lone slash stands for the service's own URL, as a webhook or a GraphQL endpoint needs.
    shape.path = path::read(if written_path == "/" { "" } else { written_path }, node, scope);
    let decode = |text: &str| match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
        Ok(decoded) => Some(decoded.into_owned()),
        Err(_) => node
            .fail("the query is not UTF-8 once it is decoded", "write its characters as they are"),
    };
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = match pair.split_once('=') {
            Some((key, value)) => {
                (key, Template::from_text(&decode(value)?, node, Place::Url, scope))
            }
            None => (pair, Some(Template::Fixed(Value::Null))),
        };
        shape.query.extend(decode(key).zip(value));
    }
    let method = method.to_uppercase();
    match METHODS.split_whitespace().find(|known| *known == method) {
        Some(known) => known.parse().ok(),
        None => node.fail("`request` has an unknown method", format!("use one of {METHODS}")),
    }
}

/// The mentions that are really sent, one for each secret and host.
fn needed(
    all: impl Iterator<Item = SecretUse>,
    shape: &Shape,
    service: &Service,
) -> Vec<SecretUse> {
    let proxy_login = service.proxy.as_ref().and_then(|proxy| proxy.login.as_ref());
    let in_login = |name: &SecretName| {
        service
            .login
            .iter()
            .chain(proxy_login)
            .flat_map(|login| login.0.secrets())
            .any(|n| n == name)
    };
    let mut needed: Vec<SecretUse> = Vec::new();
    for mention in all.filter(|mention| shape.sends(&mention.name) || in_login(&mention.name)) {
        match needed.iter_mut().find(|seen| seen.name == mention.name && seen.host == mention.host)
        {
            Some(seen) => seen.in_header_or_url |= mention.in_header_or_url,
            None => needed.push(mention),
        }
    }
    needed
}
