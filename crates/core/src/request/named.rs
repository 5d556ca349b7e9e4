//! From a call by name to a [`Draft`]: the daemon composes the request from the arguments.

use http::{HeaderName, HeaderValue};
use serde_json::Map;

use super::arguments::Arguments;
use super::form::{self, Place};
use super::protocol::git::Push;
use super::protocol::graphql::Graphql;
use super::{
    Draft, Escape, LONGEST_URL_OR_HEADER, Payload, Wire, body, content, invalid, json, path,
};
use crate::identity::Granted;
use crate::manifest::{Encoding, Header, Manifest, Operation, Protocol, Template};
use crate::model::Refusal;

impl<'a> Draft<'a> {
    pub fn new(
        granted: Granted<'a>,
        arguments: &[u8],
        manifest: &'a Manifest,
    ) -> Result<Box<Self>, Refusal> {
        if !granted.operation().is_called_by_name() {
            return Err(invalid("only an SDK can make this call, by its passthrough route".into()));
        }
        Self::of_arguments(granted, arguments, manifest)
    }

    /// The same even for an operation that only an SDK can call, so that `selftest` can try it.
    pub fn of_arguments(
        granted: Granted<'a>,
        arguments: &[u8],
        manifest: &'a Manifest,
    ) -> Result<Box<Self>, Refusal> {
        let (caller, operation, limits) = (granted.caller(), granted.operation(), &manifest.listen);
        let arguments = Arguments::check(&operation.params, json::parse(arguments, limits)?)?;

        let target = target(operation, &arguments)?;

        // A form repeats a key for every value under it, so it can be many times larger.
        let mut body = Wire::with_limit(limits.max_request.saturating_mul(16).max(1 << 20));
        let mut headers = header_arguments(operation, &arguments)?;
        match (&operation.body, operation.encoding) {
            (Some(Template::Table(fields)), Encoding::Multipart) => {
                let label = content::write_multipart(fields, &arguments, &mut body)?;
                headers.push((http::header::CONTENT_TYPE, label));
            }
            (Some(Template::Argument(index)), Encoding::Raw) => {
                content::write_raw(*index, &arguments, &mut body)?;
            }
            (Some(Template::Table(fields)), Encoding::Form) => {
                form::write(
                    fields.iter().map(|(key, value)| (key, value)),
                    &arguments,
                    Place::Body,
                    &mut body,
                )?;
            }
            (Some(template), _) => body::write_json(template, &arguments, &mut body),
            (None, _) => {}
        }

        let draft = Self {
            push: (operation.protocol() == Some(Protocol::GitPush)).then(Push::default),
            graphql: operation.graphql().map(|allowed| Graphql::taken_by(allowed).into()),
            ..Self::plain(
                (caller, manifest),
                operation,
                arguments,
                target,
                headers,
                Payload::Built(body),
            )
        };
        Box::new(draft).finish()
    }
}

/// The path and query of an operation that has no argument in them.
pub fn fixed_target(operation: &Operation) -> Result<Wire<'_>, Refusal> {
    target(operation, &Arguments::check(&[], Map::new())?)
}

fn target<'a>(operation: &'a Operation, arguments: &Arguments) -> Result<Wire<'a>, Refusal> {
    let mut target = Wire::with_limit(LONGEST_URL_OR_HEADER);
    path::write(&operation.path, arguments, Escape::Percent, &mut target)?;
    form::write(
        operation.query.iter().map(|(key, value)| (key, value)),
        arguments,
        Place::Query,
        &mut target,
    )?;
    target.check_size().map(|()| target)
}

pub(super) fn header_arguments(
    operation: &Operation,
    arguments: &Arguments,
) -> Result<Vec<(HeaderName, HeaderValue)>, Refusal> {
    let mut headers = Vec::new();
    for (name, header) in &operation.headers {
        let Header::Argument(index) = header else { continue };
        let Some(text) = arguments.text(*index, "a header")? else { continue };
        let is_plain =
            text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
        match HeaderValue::from_str(&text) {
            Ok(value) if is_plain && text.len() <= LONGEST_URL_OR_HEADER => {
                headers.push((name.clone(), value))
            }
            _ => {
                return Err(arguments.refuse(
                    *index,
                    "goes into a header, so it must be printable ASCII with no space at either \
                     end, and at most 32 KiB",
                ));
            }
        }
    }
    Ok(headers)
}
