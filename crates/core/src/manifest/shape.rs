//! The parts of a request that both a service and an operation can describe.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, header};

use super::node::{Node, Table};
use super::passthrough::Forward;
use super::place::Place;
use super::template::Scope;
use super::{FailureTest, Header, Part, Segment, Template, headers};
use crate::model::SecretName;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Form,
    Multipart,
    /// Content such as a file, in which no field is looked for.
    Raw,
}

impl Encoding {
    pub fn label(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
            Self::Multipart => "multipart/form-data",
            Self::Raw => "application/octet-stream",
        }
    }
}

#[derive(Clone, Default)]
pub struct Shape {
    pub path: Vec<Segment>,
    pub query: Vec<(String, Template)>,
    pub headers: Vec<(HeaderName, Header)>,
    pub body: Option<Template>,
    pub encoding: Option<Encoding>,
    pub timeout: Option<Duration>,
    /// `timeout` again, but never the default from `[egress]`.
    pub silence: Option<Duration>,
    pub max_response: Option<usize>,
    pub forward: Forward,
    pub failures: Option<Arc<[FailureTest]>>,
}

impl Shape {
    /// `encoding` is the table's own, or one of them if it lists several.
    pub(super) fn read(table: &Table, encoding: Option<Node>, scope: &mut Scope) -> Self {
        let encodings = [
            ("json", Encoding::Json),
            ("form", Encoding::Form),
            ("multipart", Encoding::Multipart),
            ("raw", Encoding::Raw),
        ];
        let timeout = table.read("timeout", Node::duration);
        Self {
            path: Vec::new(),
            query: Template::entries(&table.entries("query"), Place::Url, scope),
            headers: headers::read(&table.entries("headers"), scope),
            body: table.read("body", |node| Template::read(node, Place::Body, scope)),
            encoding: encoding.and_then(|node| node.choice(&encodings)),
            timeout,
            silence: timeout,
            forward: Forward::read(table),
            failures: table.read("failure", FailureTest::read_all),
            max_response: table.read("max_response", Node::size),
        }
    }

    /// Whether the secret is still in the request, now that the operation has overridden parts.
    pub(super) fn sends(&self, name: &SecretName) -> bool {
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
    pub(super) fn add_usual_headers(&mut self, node: &Node) {
        let label = self.encoding.unwrap_or_default().label();
        let mark = label.rsplit('/').next().unwrap_or(label);
        let content = self.body.as_ref().map(|_| (header::CONTENT_TYPE, label));
        let agent = (header::USER_AGENT, concat!("enigmagent/", env!("CARGO_PKG_VERSION")));
        for (name, value) in [agent, (header::ACCEPT, "*/*")].into_iter().chain(content) {
            match self.headers.iter().find(|(set, _)| *set == name) {
                None => self.headers.push((name, Header::Usual(HeaderValue::from_static(value)))),
                Some((_, Header::Fixed(set)))
                    if name == header::CONTENT_TYPE
                        && self.encoding != Some(Encoding::Raw)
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
