//! From a passthrough request to a [`Draft`].
//!
//! The path is written anew from its checked arguments. The query and body go on as they came,
//! unless the operator's values have to join them. So whatever the daemon and the API could read
//! differently is refused.

mod findings;
mod format;
mod graphql;
mod headers;
mod inflate;
mod multipart;
mod object;
mod overlap;
mod pairs;
mod reading;
mod routes;
mod text;
mod verbatim;

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use serde_json::Map;

pub(super) use format::Format;
pub(super) use multipart::files;
pub(super) use object::members;
pub use routes::{Routes, operations_for};
pub(super) use text::add_exact;

use super::arguments::Arguments;
use super::form::Place;
use super::protocol::git::{self, Push};
use super::route::PathArguments;
use super::{
    Draft, Escape, LONGEST_URL_OR_HEADER, Payload, Wire, header_arguments, invalid, path,
    unread_body,
};
use crate::identity::Granted;
use crate::manifest::{
    Encoding, Home, Manifest, OVERRIDE_HEADERS, Operation, Passthrough, Paths, Protocol, Treatment,
};
use crate::model::{Code, Refusal};
use findings::Findings;
use multipart::Multipart;
use pairs::Pairs;

/// A request that a client has composed. Nothing in it has been checked.
#[derive(Clone, Copy)]
pub struct PassthroughRequest<'a> {
    pub method: &'a Method,
    pub destination: Destination<'a>,
    /// Empty, or from its first slash.
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub content: Content<'a>,
    pub is_websocket: bool,
}

#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// It came to `/proxy/SERVICE/PATH`.
    Service(&'a str),
    /// It came to a real URL, through the proxy of `enigmagent run`.
    Origin(&'a str),
    /// The same, and an answer of the operation `by` has handed that URL out.
    HandedOut { origin: &'a str, by: &'a str },
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    None,
    /// There is a body, and all but its start has yet to arrive. Mostly that start is empty.
    Unread(&'a [u8]),
    Whole(&'a Bytes),
}

impl From<Content<'_>> for Payload<'_> {
    fn from(content: Content) -> Self {
        match content {
            Content::None => Self::Given(Bytes::new()),
            Content::Unread(_) => Self::Streamed,
            Content::Whole(bytes) => Self::Given(bytes.clone()),
        }
    }
}

impl<'a> PassthroughRequest<'a> {
    /// The names in its query.
    pub fn query_names(&self) -> impl Iterator<Item = String> {
        pairs::keys(self.query.as_bytes())
    }

    /// The commands in its body, if that is a git push.
    pub fn push(&self) -> Result<Push, Refusal> {
        let (is_unread, body) = (matches!(self.content, Content::Unread(_)), self.body_so_far());
        if is_unread && (body.is_empty() || self.can_be_inflated()) {
            return Err(unread_body());
        }
        Ok(Push::parse(&self.plain_start(git::LONGEST_HEAD)?)?)
    }

    fn body_so_far(&self) -> &'a [u8] {
        match self.content {
            Content::None => &[],
            Content::Unread(start) => start,
            Content::Whole(bytes) => bytes,
        }
    }

    /// Every part that has arrived.
    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        [self.path.as_bytes(), self.query.as_bytes(), self.body_so_far()]
            .into_iter()
            .chain(self.headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]))
    }
}

/// A body that has been searched for the operator's names.
enum Searched<'a> {
    Json(&'a [u8]),
    Form(Pairs<'a>),
    Multipart(Multipart<'a>),
}

fn draft<'a>(
    granted: Granted<'a>,
    (operation, passthrough): (&'a Arc<Operation>, &'a Passthrough),
    in_path: PathArguments,
    request: &PassthroughRequest,
    manifest: &'a Manifest,
) -> Result<Box<Draft<'a>>, Refusal> {
    let limits = &manifest.listen;
    check_head(request, passthrough)?;
    if passthrough.paths == Paths::HandedOut {
        return verbatim::handed_out(granted, (operation, passthrough), in_path, request, manifest);
    }
    let graphql = passthrough
        .graphql
        .as_ref()
        .map(|allowed| graphql::read(request, operation, allowed, limits));
    let graphql = graphql.transpose()?.map(Box::new);
    let mut findings = Findings::new(&passthrough.fields);
    let query = Pairs::search(request.query.as_bytes(), Home::Query, &mut findings)?;
    let forward = &passthrough.forward;
    let is_allowed = |(key, value): &(&str, &[u8])| {
        graphql.is_some()
            || forward.has_query(key)
            || forward.has_any_query(key, value, request.method)
    };
    if let Some((key, _)) = query.others().find(|pair| !is_allowed(pair)) {
        return Err(refuse(
            key,
            "is not allowed in the query; the operator can list it in `forward_query`",
        ));
    }
    let body = search_body(operation, passthrough, request, &mut findings)?;
    let is_opaque = match request.content {
        Content::None => false,
        Content::Unread(_) => true,
        Content::Whole(bytes) => {
            !bytes.is_empty() && (body.is_none() || !passthrough.governs_body())
        }
    };

    let mut given = Map::new();
    for (index, text) in in_path.into_iter().chain(headers::arguments(operation, request.headers)?)
    {
        add_exact(&mut given, &operation.params[index], &text)?;
    }
    findings.add_arguments(&mut given, operation, limits)?;
    let arguments = Arguments::check(&operation.params, given)?;

    let mut target = Wire::with_limit(LONGEST_URL_OR_HEADER);
    match passthrough.paths {
        Paths::Declared => path::write(&operation.path, &arguments, Escape::Path, &mut target)?,
        _ => verbatim::write_path(operation, &arguments, request, &mut target)?,
    }
    query.write(
        &findings.missing(Home::Query, &arguments),
        &arguments,
        Place::Query,
        &mut target,
    )?;
    target.check_size()?;

    let missing = findings.missing(Home::Body, &arguments);
    let mut joined = Wire::with_limit(usize::MAX);
    let body = match (body.filter(|_| !missing.is_empty()), request.content) {
        (None, content) => content.into(),
        (Some(body), _) => {
            match body {
                Searched::Json(json) => object::write(json, operation, &arguments, &mut joined),
                Searched::Form(form) => form.write(&missing, &arguments, Place::Body, &mut joined),
                Searched::Multipart(parts) => parts.write(&missing, &arguments, &mut joined),
            }?;
            Payload::Built(joined)
        }
    };

    let forwarded =
        headers::forwarded(operation, passthrough, request, matches!(body, Payload::Built(_)))?;
    let is_unknown = |(name, _): &(_, _)| matches!(forward.treatment(name), Treatment::Unknown);
    let has_other_fields = is_opaque || findings.has_others() || forwarded.iter().any(is_unknown);
    let mut headers = [header_arguments(operation, &arguments)?, forwarded].concat();
    // Some servers read a POST that has no label as a form, which this one was not checked as.
    let is_labelled = request.headers.contains_key(CONTENT_TYPE)
        || operation.headers.iter().any(|(name, _)| name == CONTENT_TYPE);
    if !matches!(request.content, Content::None) && request.method == Method::POST && !is_labelled {
        headers.push((CONTENT_TYPE, HeaderValue::from_static("application/octet-stream")));
    }
    Ok(Box::new(Draft {
        is_websocket: request.is_websocket,
        has_other_fields,
        is_for_real_url: !matches!(request.destination, Destination::Service(_)),
        push: (operation.protocol() == Some(Protocol::GitPush))
            .then(|| request.push())
            .transpose()?,
        graphql,
        ..Draft::plain((granted.caller(), manifest), operation, arguments, target, headers, body)
    }))
}

fn check_head(request: &PassthroughRequest, passthrough: &Passthrough) -> Result<(), Refusal> {
    if let Some(name) = OVERRIDE_HEADERS.iter().find(|name| request.headers.contains_key(**name)) {
        return Err(refuse(name, "would have the API act on another request than this one"));
    }
    if request.method.is_safe()
        && request.method != Method::OPTIONS
        && request.method != "QUERY"
        && !matches!(request.content, Content::None)
    {
        return Err(invalid(format!("a {} request has no body", request.method)));
    }
    if request.is_websocket && !passthrough.websocket {
        let is_base_url = matches!(request.destination, Destination::Service(_));
        let code = if is_base_url { Code::OperationNotAllowed } else { Code::WebsocketNotAllowed };
        return Err(
            code.because("this route opens no WebSocket; the operator can set websocket = true")
        );
    }
    Ok(())
}

fn search_body<'a>(
    operation: &Operation,
    passthrough: &Passthrough,
    request: &PassthroughRequest<'a>,
    findings: &mut Findings<'_, 'a>,
) -> Result<Option<Searched<'a>>, Refusal> {
    let (format, bytes) = match (request.content, operation.encoding) {
        (Content::None, Encoding::Json) => return Ok(Some(Searched::Json(b"{}"))),
        (Content::None, Encoding::Form) => (Some(Format::Form), &[][..]),
        (Content::None, Encoding::Multipart) if operation.body.is_some() => {
            return Err(invalid("this route takes a multipart body".into()));
        }
        (Content::None, Encoding::Multipart | Encoding::Raw) => return Ok(None),
        (Content::Whole(bytes), _) => {
            (Format::of(operation, passthrough, request.headers)?, &bytes[..])
        }
        (Content::Unread(_), _) => {
            return match Format::of(operation, passthrough, request.headers)? {
                None => Ok(None),
                Some(_) => Err(unread_body()),
            };
        }
    };
    if let Some(Format::FreeJson) = format {
        request.search_inflated_keys(findings)?;
    }
    format.map(|format| search(&format, bytes, passthrough.governs_body(), findings)).transpose()
}

fn search<'a>(
    format: &Format,
    bytes: &'a [u8],
    must_be_object: bool,
    findings: &mut Findings<'_, 'a>,
) -> Result<Searched<'a>, Refusal> {
    match format {
        Format::Json => {
            object::search(bytes, must_be_object, findings).map(|()| Searched::Json(bytes))
        }
        Format::FreeJson => object::search_keys(bytes, findings).map(|()| Searched::Json(bytes)),
        Format::Form => Pairs::search(bytes, Home::Body, findings).map(Searched::Form),
        Format::Multipart(boundary) => {
            Multipart::search(bytes, boundary, findings).map(Searched::Multipart)
        }
    }
}

/// `name` may be the agent's own text.
fn refuse(name: &str, why: &str) -> Refusal {
    invalid(format!("`{}` {why}", super::for_message(name)))
}
