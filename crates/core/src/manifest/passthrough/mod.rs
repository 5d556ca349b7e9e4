//! `passthrough = true`: an operation whose request an SDK composes.

mod forward;
mod graphql;
mod selection;

use std::time::Duration;

use http::Method;

pub use forward::{Forward, KEY_HEADERS, OVERRIDE_HEADERS, SHORTEST_KEY, Treatment, is_routine};
pub use graphql::GraphqlFields;
pub use selection::Selected;

use super::node::{Node, Table};
use super::shape::Shape;
use super::{Encoding, Field, Header, Home, Param, Part, Segment, Template};

const SILENCE: Duration = Duration::from_secs(600);

pub struct Passthrough {
    /// What follows `/proxy/SERVICE`.
    pub route: Vec<Segment>,
    /// The same, as the manifest has it.
    pub written: String,
    /// For each segment of the whole path, how much it admits. Of the routes that fit a request,
    /// the least counts.
    pub breadth: Vec<u8>,
    pub paths: Paths,
    pub protocol: Option<Protocol>,
    pub graphql: Option<GraphqlFields>,
    pub fields: Vec<Field>,
    pub forward: Forward,
    pub websocket: bool,
    /// It cannot be called by name, and is no tool.
    pub is_only_way: bool,
    /// How long nothing may move in either direction.
    pub silence: Duration,
}

/// Which paths a route takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paths {
    /// Those that fit it. Each is written anew from its arguments.
    Declared,
    /// Any below its service's URL, which goes on as it came.
    Any,
    /// The very URL that an answer has handed out.
    HandedOut,
}

/// What an operation speaks on top of HTTP, where the daemon reads that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    GitPush,
    /// The batch request of git LFS.
    GitLfs,
    Graphql,
}

impl Passthrough {
    /// `shape` is the whole request, and `route` the part of its path that is written at `node`.
    pub(super) fn read(
        table: &Table,
        node: &Node,
        shape: &Shape,
        route: Vec<Segment>,
        method: &Method,
        params: &[Param],
    ) -> Option<Self> {
        if table.get("protocol").is_none_or(|node| node.value.as_str() != Some("graphql")) {
            for node in graphql::KEYS.iter().filter_map(|key| table.get(key)) {
                node.error(format!("`{}` is for GraphQL", node.key), "add protocol = \"graphql\"");
            }
        }
        let way = |node: &Node| match node.value.is_str() {
            true => node.choice(&[("only", Some(true))]),
            false => node.flag().map(|is_on| is_on.then_some(false)),
        };
        let Some(is_only_way) = table.read("passthrough", way).flatten() else {
            check_unused(table);
            return None;
        };
        let protocol = table.read("protocol", |node| {
            node.choice(&[
                ("git-push", Protocol::GitPush),
                ("git-lfs", Protocol::GitLfs),
                ("graphql", Protocol::Graphql),
            ])
        });
        if protocol == Some(Protocol::GitPush)
            && (shape.encoding, method) != (Some(Encoding::Raw), &Method::POST)
        {
            table.node.error(
                "a git push is a POST with a raw body",
                "use POST, and add encoding = \"raw\"",
            );
        }
        let graphql = (protocol == Some(Protocol::Graphql))
            .then(|| GraphqlFields::read(table, shape, method));
        let is_only_way = is_only_way || protocol.is_some() || needs_sdk(shape, method);
        if shape.encoding == Some(Encoding::Raw) && shape.body.is_some() {
            table.node.error(
                "a raw body has no fields",
                "give each parameter a place in the path, or in = \"query\"",
            );
        }
        let base = std::iter::repeat_n(0, shape.path.len() - route.len());
        let breadth = base.chain(route.iter().map(|segment| breadth(segment, node))).collect();
        if let Some(capture) = table.get("capture") {
            capture.error(
                "a passthrough answer is streamed, so nothing can be captured",
                "remove one of the two",
            );
        }

        if shape.body.as_ref().is_some_and(|body| body.entries_if_table().is_none()) {
            table.node.error(
                "the SDK's fields join `body`, so it must be a table",
                "write it as { name = \"value\" }",
            );
        }
        let mut fields = Field::all(&shape.query, shape.body.as_ref());
        for field in fields.iter().filter(|field| field.hides_argument()) {
            let key = &field.keys[field.keys.len() - 1];
            table.node.error(
                format!(
                    "`{key}` has an argument inside a list, where an SDK's value cannot be found"
                ),
                "declare the whole list as a parameter",
            );
        }
        let in_headers = shape.headers.iter().filter_map(|(_, header)| match header {
            Header::Argument(index) => Some(*index),
            _ => None,
        });
        for index in route.iter().filter_map(Segment::argument).chain(in_headers) {
            let keys = vec![params[index].name.clone()];
            fields.push(Field::new(Home::PathOrHeader, keys, Template::Argument(index)));
        }

        let websocket =
            method == Method::GET && table.read("websocket", Node::flag).unwrap_or(false);
        let (forward, silence) = (shape.forward.clone(), shape.silence.unwrap_or(SILENCE));
        let line = node.value.as_str().unwrap_or_default();
        let written = line
            .split_whitespace()
            .nth(1)
            .and_then(|target| target.split('?').next())
            .unwrap_or_default()
            .to_owned();
        Some(Self {
            route,
            written,
            breadth,
            paths: Paths::Declared,
            protocol,
            graphql,
            fields,
            forward,
            websocket,
            is_only_way,
            silence,
        })
    }

    /// For a route that is one `{path*}`. A request may then use that name as any other.
    pub(super) fn widen(&mut self, paths: Paths) {
        self.paths = paths;
        self.fields.retain(|field| field.home != Home::PathOrHeader);
    }

    /// Whether a body could say something that the operator has a word in. It must then be in the
    /// operation's own encoding, which is the only one that the API is known to read.
    pub fn governs_body(&self) -> bool {
        self.fields.iter().any(|field| match field.home {
            Home::Body => true,
            Home::Query => field.template.has_argument(),
            Home::PathOrHeader => false,
        })
    }
}

fn breadth(segment: &Segment, node: &Node) -> u8 {
    let parts = if let Segment::Mixed(parts) = segment { &parts[..] } else { &[] };
    if parts.iter().any(|part| matches!(part, Part::Secret(_))) {
        node.error(
            "an SDK would have to know the secret in this path",
            "move that part of the path into the service's `url`",
        );
    } else if parts.iter().filter(|part| matches!(part, Part::Argument(_))).count() > 1 {
        node.error(
            "a segment with two arguments could be split in more than one way",
            "use one argument, with a `pattern`",
        );
    }
    segment.breadth()
}

fn needs_sdk(shape: &Shape, method: &Method) -> bool {
    matches!(shape.encoding, Some(Encoding::Multipart | Encoding::Raw)) && super::takes_body(method)
}

fn check_unused(table: &Table) {
    for node in ["forward_headers", "drop_headers", "forward_query", "websocket", "protocol"]
        .iter()
        .filter_map(|key| table.get(key))
    {
        node.error(
            format!("`{}` is for a passthrough operation", node.key),
            "add passthrough = true, or remove it",
        );
    }
}
