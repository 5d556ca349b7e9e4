//! From an agent's arguments to a [`Draft`]: the whole request, but for its credentials. No I/O.

mod arguments;
mod body;
mod content;
mod facts;
mod form;
mod json;
mod metered;
mod named;
mod passthrough;
mod path;
pub mod protocol;
mod quoted;
mod redirect;
mod route;
mod shown;
mod targets;
mod traversal;
mod wire;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

pub use metered::Cost;
pub use named::fixed_target;
pub use passthrough::{Content, Destination, PassthroughRequest, Routes, operations_for};
pub use quoted::unquoted;
pub use shown::Shown;
pub use targets::{Aim, scalars};
pub use traversal::is_plain_path;
pub use wire::{Escape, RESERVED, Wire};

use crate::identity::Caller;
use crate::manifest::{Header, Limit, Manifest, Operation, Param, Rule};
use crate::model::{Code, Refusal};
use crate::scan::Kinds;
use arguments::Arguments;
use named::header_arguments;
use protocol::git::Push;
use protocol::graphql::Graphql;

/// Servers refuse far shorter ones.
const LONGEST_URL_OR_HEADER: usize = 32 << 10;

/// A granted operation, with arguments that its schema accepts, each in its place. It comes boxed,
/// since every step of the pipeline hands it on.
pub struct Draft<'a> {
    caller: &'a Caller<'a>,
    manifest: &'a Manifest,
    /// One spelling of the granted operation.
    operation: &'a Arc<Operation>,
    arguments: Arguments<'a>,
    target: Wire<'a>,
    headers: Vec<(HeaderName, HeaderValue)>,
    body: Payload<'a>,
    is_websocket: bool,
    is_for_real_url: bool,
    /// An SDK has sent more than its operation's parameters and fixed values.
    has_other_fields: bool,
    /// If its operation speaks that protocol.
    push: Option<Push>,
    graphql: Option<Box<Graphql>>,
    cost: Cost,
    /// The daemon has asked for the usage, and the client has not.
    hides_usage: bool,
    overlaps: Vec<Overlap<'a>>,
}

/// Another operation that a request falls under.
struct Overlap<'a> {
    operation: &'a Operation,
    /// As that operation reads the request.
    arguments: Arguments<'a>,
    /// No route describes the request more exactly.
    is_narrowest: bool,
}

/// An operation whose rules and limits apply to a request: its own, or one that it falls under.
#[derive(Clone, Copy)]
pub struct Match<'d, 'a> {
    pub operation: &'a Operation,
    arguments: &'d Arguments<'a>,
    /// If the sender describes the request better, a rule or limit on both goes by the sender alone.
    deferring_to: Option<&'a Operation>,
}

pub enum Payload<'a> {
    Built(Wire<'a>),
    /// An SDK's body, as it came.
    Given(Bytes),
    /// An SDK's body, which is passed on as it arrives.
    Streamed,
}

impl<'a> Draft<'a> {
    /// A request that speaks no protocol on top of HTTP.
    fn plain(
        (caller, manifest): (&'a Caller<'a>, &'a Manifest),
        operation: &'a Arc<Operation>,
        arguments: Arguments<'a>,
        target: Wire<'a>,
        headers: Vec<(HeaderName, HeaderValue)>,
        body: Payload<'a>,
    ) -> Self {
        Self {
            caller,
            manifest,
            operation,
            arguments,
            target,
            headers,
            body,
            is_websocket: false,
            is_for_real_url: false,
            has_other_fields: false,
            push: None,
            graphql: None,
            cost: Cost::None,
            hides_usage: false,
            overlaps: Vec::new(),
        }
    }

    /// The last step of every draft.
    fn finish(self: Box<Self>) -> Result<Box<Self>, Refusal> {
        let mut draft = self.with_overlaps()?;
        draft.read_cost().map(|()| draft)
    }

    pub fn caller(&self) -> &'a Caller<'a> {
        self.caller
    }

    pub fn manifest(&self) -> &'a Manifest {
        self.manifest
    }

    pub fn operation(&self) -> &'a Arc<Operation> {
        self.operation
    }

    /// Its own operation comes first.
    pub fn matches(&self) -> impl Iterator<Item = Match<'_, 'a>> {
        let own =
            Match { operation: self.operation, arguments: &self.arguments, deferring_to: None };
        let others =
            self.overlaps.iter().map(|Overlap { operation, arguments, is_narrowest }| Match {
                operation,
                arguments,
                deferring_to: (!is_narrowest).then_some(&**self.operation),
            });
        std::iter::once(own).chain(others)
    }

    /// Those of its matches that describe it best, whose labels count.
    pub fn closest_matches(&self) -> impl Iterator<Item = Match<'_, 'a>> {
        self.matches().filter(|found| found.deferring_to.is_none())
    }

    /// Whether its answer may hold text that an outsider wrote.
    pub fn is_untrusted(&self) -> bool {
        self.answer_is(|operation| operation.guard.is_untrusted)
    }

    /// Whether its answer must stay with its service's group.
    pub fn is_private(&self) -> bool {
        self.answer_is(|operation| operation.labels.is_private)
    }

    fn answer_is(&self, says_so: impl Fn(&Operation) -> bool) -> bool {
        says_so(self.operation)
            || self.operation.returns.has_data()
                && self.closest_matches().any(|found| says_so(found.operation))
    }

    /// The kinds of data that it may not hold.
    pub fn refused_kinds(&self) -> Kinds {
        self.matches().map(|found| found.operation.guard.refuse).fold(Kinds::NONE, Kinds::union)
    }

    /// The path and query.
    pub fn target(&self) -> &Wire<'a> {
        &self.target
    }

    /// The headers that come from arguments, or from an SDK.
    pub fn headers(&self) -> &[(HeaderName, HeaderValue)] {
        &self.headers
    }

    /// The values of one header, whoever set it, unless it has a secret.
    pub fn header_values(&self, name: HeaderName) -> impl Iterator<Item = &HeaderValue> {
        self.plain_headers().filter(move |(set, _)| **set == name).map(|(_, value)| value)
    }

    fn all_headers(&self) -> HeaderMap {
        self.plain_headers().map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Every header but those with a secret.
    pub fn plain_headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        let set = self.operation.headers.iter().filter_map(|(name, header)| match header {
            Header::Fixed(value) => Some((name, value)),
            Header::Usual(value) if self.headers.iter().all(|(own, _)| own != name) => {
                Some((name, value))
            }
            _ => None,
        });
        set.chain(self.headers.iter().map(|(name, value)| (name, value)))
    }

    pub fn body(&self) -> &Payload<'a> {
        &self.body
    }

    /// With the names of its secrets in place of their values. `None` if it has yet to arrive.
    fn body_with_names(&self) -> Option<Cow<'_, [u8]>> {
        match &self.body {
            Payload::Built(wire) => Some(wire.with_names()),
            Payload::Given(bytes) => Some(bytes[..].into()),
            Payload::Streamed => None,
        }
    }

    /// With the names of its secrets in place of their values.
    pub fn url(&self) -> String {
        self.operation.service.endpoint.origin()
            + &String::from_utf8_lossy(&self.target.with_names())
    }

    fn is_compressed(&self) -> bool {
        let mut encodings = self.header_values(http::header::CONTENT_ENCODING);
        encodings.any(|name| !name.as_bytes().eq_ignore_ascii_case(b"identity"))
    }

    /// That of a call by name, if a file has been decoded into it.
    pub fn body_with_files(&self) -> Option<Cow<'_, [u8]>> {
        let has_file = self.arguments.iter().any(|(param, _)| param.schema.takes_files());
        has_file.then(|| self.body_with_names()).flatten()
    }

    /// All that the arguments do not show: an SDK's target, headers and body, or a decoded file.
    pub fn other_parts(&self) -> Result<Vec<Cow<'_, [u8]>>, Refusal> {
        if self.operation.passthrough.is_none() {
            return Ok(Vec::from_iter(self.body_with_files()));
        }
        if self.is_compressed() {
            return Err(invalid(
                "this operation checks its body, so that cannot be compressed".into(),
            ));
        }
        let body = self.body_with_names().ok_or_else(unread_body)?;
        let headers = self.headers.iter().map(|(_, value)| value.as_bytes().into());
        Ok(headers.chain([self.target.with_names(), body]).collect())
    }

    /// About how many bytes it takes in memory, besides the body that it was made from.
    pub fn weight(&self) -> usize {
        self.matches().map(|found| found.arguments.weight()).sum::<usize>()
            + self.push.as_ref().map_or(0, Push::weight)
            + self.graphql.as_deref().map_or(0, Graphql::weight)
            + self.cost.weight()
            + if let Payload::Built(wire) = &self.body { 2 * wire.len() } else { 0 }
    }

    /// The same with that body.
    pub fn size(&self) -> usize {
        self.weight() + if let Payload::Given(bytes) = &self.body { bytes.len() } else { 0 }
    }

    /// The part of its weight which is its arguments.
    pub fn weight_of_arguments(&self) -> usize {
        self.arguments.weight()
    }

    pub fn is_websocket(&self) -> bool {
        self.is_websocket
    }

    /// Whether it came through the proxy of `enigmagent run`, as whatever follows it will.
    pub fn is_for_real_url(&self) -> bool {
        self.is_for_real_url
    }

    pub fn push(&self) -> Option<&Push> {
        self.push.as_ref()
    }

    pub fn graphql(&self) -> Option<&Graphql> {
        self.graphql.as_deref()
    }

    /// `owns` is asked about each ref of a push, by its name and its old id.
    pub fn mark_owned(&mut self, owns: impl Fn(&str, &str) -> bool) {
        let refs = self.push.iter_mut().flat_map(|push| &mut push.refs);
        refs.for_each(|it| it.owned = owns(&it.name, &it.old));
    }

    /// For `selftest`, whose pushes have no body.
    pub fn set_push(&mut self, push: Push) {
        self.push = Some(push);
    }

    /// For a push: the same however its remote is spelt.
    pub fn repository(&self) -> Option<String> {
        let url = self.push.as_ref().map(|_| self.url())?;
        let path = url.split('?').next()?;
        let path = path.strip_suffix("/git-receive-pack").unwrap_or(path);
        Some(path.strip_suffix(".git").unwrap_or(path).to_owned())
    }

    /// The arguments by name, with defaults filled in.
    pub fn arguments(&self) -> Map<String, Value> {
        self.arguments.iter().map(|(param, value)| (param.name.clone(), value.clone())).collect()
    }
}

impl<'a> Overlap<'a> {
    fn new(operation: &'a Operation, arguments: Arguments<'a>, is_narrowest: bool) -> Self {
        Self { operation, arguments, is_narrowest }
    }
}

impl<'d, 'a> Match<'d, 'a> {
    pub fn arguments(self) -> impl Iterator<Item = (&'d str, &'d Value)> + Clone {
        self.arguments.iter().map(|(param, value)| (param.name.as_str(), value))
    }

    pub fn params(self) -> impl Iterator<Item = (&'d Param, &'d Value)> {
        self.arguments.iter()
    }

    pub fn rules(self) -> impl Iterator<Item = &'a Arc<Rule>> {
        let sender = self.deferring_to;
        self.operation
            .guard
            .rules
            .iter()
            .filter(move |rule| sender.is_none_or(|sender| !sender.guard.has_rule(rule)))
    }

    pub fn limits(self) -> impl Iterator<Item = &'a Arc<Limit>> {
        let sender = self.deferring_to;
        self.operation
            .guard
            .limits
            .iter()
            .filter(move |limit| sender.is_none_or(|sender| !sender.guard.has_limit(limit)))
    }
}

/// For a body that is needed whole, and was not read because nothing needed it a moment ago.
pub fn unread_body() -> Refusal {
    Code::BrokerBusy.because("the manifest has just changed; try again")
}

fn misspelt_path() -> Refusal {
    Code::OperationNotAllowed.because(
        "this path differs from a route's only in letter case, a suffix or a slash; write it as GET /operations does",
    )
}

fn invalid(message: String) -> Refusal {
    Code::InvalidArguments.because(message)
}

/// A name that the agent chose, fit to be put into a message.
fn for_message(name: &str) -> String {
    name.chars().take(64).flat_map(char::escape_default).collect()
}
