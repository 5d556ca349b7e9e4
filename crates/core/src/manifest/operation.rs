//! An `[operations.NAME]` table: one request that an agent may cause.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderName, Method};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::node::{Node, Table};
use super::place::Place;
use super::schema::Schemas;
use super::service::ServiceDraft;
use super::shape::Shape;
use super::template::Scope;
use super::{
    Capture, Effect, Encoding, FailureTest, Field, GraphqlFields, Guard, Header, Labels, Param,
    Passthrough, Paths, Protocol, Returns, SecretUse, Segment, Service, Severity, Template, Tool,
    path, placement,
};
use crate::model::{BuiltIn, Code, OperationName, Refusal, closest};

/// An operation, merged with what its service gives it. Every parameter has its place.
///
/// One that lists several requests or encodings is compiled once for each of these spellings.
pub struct Operation {
    pub name: OperationName,
    pub description: String,
    pub effect: Effect,
    pub guard: Guard,
    pub labels: Labels,
    pub passthrough: Option<Passthrough>,
    /// With one, the body is the `params` of a `tools/call` to an MCP server.
    pub tool: Option<Tool>,
    pub service: Arc<Service>,
    pub params: Vec<Param>,
    pub method: Method,
    pub path: Vec<Segment>,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Header)>,
    pub body: Option<Template>,
    pub encoding: Encoding,
    pub returns: Returns,
    pub returned_headers: Vec<HeaderName>,
    pub follows_redirects: bool,
    pub captures: Vec<Capture>,
    pub failures: Arc<[FailureTest]>,
    pub timeout: Duration,
    pub max_response: usize,
    /// Every secret that a call sends, once for each host that gets it.
    pub secrets: Vec<SecretUse>,
    fields: OnceLock<Vec<Field>>,
    /// These two are set as the manifest is loaded, once all routes are known.
    may_ask: AtomicBool,
    is_alone: AtomicBool,
}

const KEYS: &[&str] = &[
    "service",
    "request",
    "tool",
    "pinned",
    "description",
    "params",
    "headers",
    "query",
    "body",
    "encoding",
    "returns",
    "returns_headers",
    "follow_redirects",
    "capture",
    "failure",
    "timeout",
    "max_response",
    "effect",
    "risk",
    "untrusted",
    "private",
    "contained",
    "vouches",
    "redact",
    "refuse",
    "allow_decoys",
    "latency",
    "passthrough",
    "forward_headers",
    "drop_headers",
    "forward_query",
    "websocket",
    "protocol",
    "mutations",
    "forbid_fields",
    "input_fields",
];

const MOST_SPELLINGS: usize = 8;

const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE \
                       PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH";

impl Operation {
    pub fn is_called_by_name(&self) -> bool {
        self.passthrough.as_ref().is_none_or(|own| !own.is_only_way)
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.passthrough.as_ref()?.protocol
    }

    pub fn graphql(&self) -> Option<&GraphqlFields> {
        self.passthrough.as_ref()?.graphql.as_ref()
    }

    pub fn has_targets(&self) -> bool {
        self.params.iter().any(|param| param.target.is_some())
    }

    pub fn paths(&self) -> Paths {
        self.passthrough.as_ref().map_or(Paths::Declared, |own| own.paths)
    }

    /// Whether a rule could hold a call of it: its own, or one of an operation that it overlaps.
    pub fn may_ask(&self) -> bool {
        self.may_ask.load(Ordering::Relaxed)
    }

    /// Whether no request of it can fall under another operation.
    pub fn is_alone(&self) -> bool {
        self.is_alone.load(Ordering::Relaxed)
    }

    pub(super) fn note_alone(&self) {
        self.is_alone.store(true, Ordering::Relaxed);
    }

    pub(super) fn note_asking(&self) {
        self.may_ask.store(true, Ordering::Relaxed);
    }

    /// The names in its query and body, as far as they can be found in a finished request.
    pub fn fields(&self) -> &[Field] {
        self.fields.get_or_init(|| {
            let as_params =
                |body: &Template| Template::Table(vec![("params".into(), body.clone())]);
            let call = self.tool.as_ref().and(self.body.as_ref()).map(as_params);
            let mut fields = Field::all(&self.query, call.as_ref().or(self.body.as_ref()));
            fields.retain(|field| !field.hides_argument());
            fields
        })
    }

    /// Whether its requests carry no credential, so that they can do nothing in the operator's name.
    pub fn is_anonymous(&self) -> bool {
        let Service { auth, client_certificate, endpoint, .. } = &*self.service;
        auth.is_none()
            && client_certificate.is_none()
            && self.secrets.iter().all(|secret| secret.host != endpoint.host)
            && self.headers.iter().all(|(name, _)| !super::KEY_HEADERS.contains(&name.as_str()))
    }

    /// Where both status and timing are hidden, an API must not be able to signal through the way
    /// in which it fails.
    pub fn hides_failures(&self) -> bool {
        matches!(self.returns, Returns::Ok) && self.guard.latency.is_some()
    }

    /// What the agent is told of a failure.
    pub fn told(&self, failure: Refusal) -> Refusal {
        if !self.hides_failures() {
            return failure;
        }
        Refusal {
            sent: true,
            ..Code::OperationFailed.because("the call failed; the audit log has the cause")
        }
    }

    /// The JSON Schema of the arguments as a whole.
    pub fn input_schema(&self) -> Value {
        // One that is declared only to forbid it to SDKs is, to a call by name, like any unknown one.
        let is_offered = |p: &&Param| p.is_required() || p.schema.json()["not"] != json!({});
        let properties: Map<_, _> = self
            .params
            .iter()
            .filter(is_offered)
            .map(|p| (p.name.clone(), p.schema.json().clone()))
            .collect();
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

/// Compiles each spelling of an operation, and adds the secrets that it mentions to `mentioned`.
/// The first is the one that a call by name sends.
pub fn read(
    node: &Node,
    services: &BTreeMap<&str, ServiceDraft>,
    schemas: &mut Schemas,
    mentioned: &mut Vec<SecretUse>,
) -> Vec<Operation> {
    let Some(table) = node.table(KEYS) else { return Vec::new() };
    let [requests, encodings] = ["request", "encoding"].map(|key| match table.get(key) {
        None => vec![None],
        Some(node) if !(1..=MOST_SPELLINGS).contains(&node.one_or_many().len()) => {
            node.error(
                format!("`{key}` may list 1 to {MOST_SPELLINGS} spellings"),
                "write each that the API takes",
            );
            Vec::new()
        }
        Some(node) => node.one_or_many().into_iter().map(Some).collect(),
    });
    let mut all = Vec::new();
    for request in &requests {
        for encoding in &encodings {
            all.extend(compile(&table, [*request, *encoding], services, schemas, mentioned));
        }
    }
    if all.iter().any(|spelling| spelling.effect != all[0].effect) {
        node.error(
            "the methods of its requests differ in their effect",
            "say what they all do, as in effect = \"read\", or make them two operations",
        );
    }
    all
}

pub fn compile(
    table: &Table,
    [request, encoding]: [Option<Node>; 2],
    services: &BTreeMap<&str, ServiceDraft>,
    schemas: &mut Schemas,
    mentioned: &mut Vec<SecretUse>,
) -> Option<Operation> {
    let node = &table.node;
    let name = (node.key.parse::<OperationName>())
        .map_err(|why| node.error(why.to_string(), "for example: [operations.create_issue]"));
    if node.key.to_lowercase().starts_with(BuiltIn::PREFIX) {
        node.error(
            "names that begin with `enigmagent_` are kept for the built-in tools",
            "rename it",
        );
    }
    let captures = table.read("capture", Capture::read_all).unwrap_or_default();
    let description = table.read("description", Node::text).unwrap_or_default().trim().to_owned();
    let returns = table.read("returns", Returns::read);
    let effect = table.read("effect", Effect::read);
    let param_nodes = table.entries("params");
    let params: Vec<Param> = param_nodes.iter().map(|node| Param::read(node, schemas)).collect();
    let draft = table.require("service", "\"NAME\"").and_then(|node| find_service(&node, services));

    let mut scope = Scope { params: &params, ..Scope::default() };
    let mut own = Shape::read(table, encoding, &mut scope);
    let tool = Tool::read(table, &params);
    let method = match table.get("tool") {
        Some(_) => Some(Tool::METHOD),
        None => (request.or_else(|| table.require("request", "\"GET /path\"")))
            .and_then(|node| request_line(&node, &mut own, &mut scope)),
    };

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
    let route = own.path.clone();
    let mut shape = placement::merge(&draft.shape, own, &method, table);
    placement::check_collisions(&shape, node);
    placement::place_arguments(&mut shape, &method, &scope, &param_nodes);
    for (name, _) in &shape.headers {
        if service.auth.as_ref().is_some_and(|auth| auth.sets(name)) {
            let name = heck::AsTrainCase(name.as_str());
            node.error(format!("both `auth` and a header set {name}"), "keep one of them");
        }
    }
    tool.iter().for_each(|tool| tool.wrap(&mut shape, draft.has_final_slash, node));
    let passthrough =
        Passthrough::read(table, &request.unwrap_or(*node), &shape, route, &method, &params);
    if passthrough.is_none() {
        placement::check_content(&shape, &params, node);
    }
    shape.add_usual_headers(node);
    let returns = if passthrough.is_some() {
        whole(table, returns, &service)
    } else {
        returns.unwrap_or_default()
    };
    let secrets = needed(draft.secrets.iter().cloned().chain(own_secrets), &shape, &service);

    let is_push = passthrough.as_ref().is_some_and(|it| it.protocol == Some(Protocol::GitPush));
    let effect = effect.unwrap_or(match passthrough.as_ref().and_then(|it| it.graphql.as_ref()) {
        Some(graphql) if graphql.mutations.is_empty() => Effect::Read,
        _ if captures.is_empty() && tool.is_none() && !is_push => Effect::of(&method),
        _ => Effect::Destroy,
    });
    let guard = Guard::read(table, effect, &params);
    let labels = Labels::read(table, &service, effect, &returns, passthrough.as_ref());
    let returned_headers = table.each("returns_headers", |node| returns.header(node));
    let is_plain_read = effect == Effect::Read && [Method::GET, Method::HEAD].contains(&method);
    let follows_redirects = table.read("follow_redirects", Node::flag).unwrap_or(true)
        && is_plain_read
        && captures.is_empty();
    // A little less, so that a call that is cut off has been wound up when its answer is due.
    let timeout =
        guard.latency.map(|latency| latency - (latency / 10).min(Duration::from_millis(20)));

    Some(Operation {
        name: name.ok()?,
        description,
        effect,
        guard,
        labels,
        passthrough,
        tool,
        service,
        method,
        path: shape.path,
        query: shape.query,
        headers: shape.headers,
        body: shape.body,
        encoding: shape.encoding.unwrap_or_default(),
        returns,
        returned_headers,
        follows_redirects,
        captures,
        failures: shape.failures.unwrap_or_default(),
        timeout: timeout.or(shape.timeout)?,
        max_response: shape.max_response?,
        secrets,
        params,
        fields: OnceLock::new(),
        may_ask: false.into(),
        is_alone: AtomicBool::new(false),
    })
}

/// What a passthrough operation returns when it is called by name.
fn whole(table: &Table, returns: Option<Returns>, service: &Service) -> Returns {
    if !matches!(returns, None | Some(Returns::Body | Returns::Text)) {
        let node = table.get("returns").unwrap_or(table.node);
        node.error(
            "an SDK gets the API's whole answer, whatever `returns` says",
            "remove `returns`, or `passthrough`",
        );
    }
    if !service.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        table.node.error(
            "the service's name becomes part of a URL",
            "name it with letters, digits, _ and -",
        );
    }
    returns.unwrap_or(Returns::Body)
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
    let is_own = |mention: &SecretUse| service.secrets.iter().any(|own| own.name == mention.name);
    let is_same = |one: &SecretUse, other: &SecretUse| {
        (&one.name, &one.host, one.role) == (&other.name, &other.host, other.role)
    };
    let mut needed: Vec<SecretUse> = Vec::new();
    for mention in all.filter(|mention| shape.sends(&mention.name) || is_own(mention)) {
        match needed.iter_mut().find(|seen| is_same(seen, &mention)) {
            Some(seen) => seen.in_header_or_url |= mention.in_header_or_url,
            None => needed.push(mention),
        }
    }
    needed
}
