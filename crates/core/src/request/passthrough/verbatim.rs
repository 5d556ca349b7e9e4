//! Paths that go on as they came: any of an `open` service, and those that an answer has handed out.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde_json::Map;

use super::{Content, Destination, PassthroughRequest, headers};
use crate::identity::Granted;
use crate::manifest::{Operation, Passthrough};
use crate::model::Refusal;
use crate::request::arguments::Arguments;
use crate::request::route::PathArguments;
use crate::request::{Draft, Escape, LONGEST_URL_OR_HEADER, Payload, Wire, path, traversal};

/// npm's `@scope%2fname` is another path than `@scope/name`, so no escape is undone.
pub fn write_path<'a>(
    operation: &'a Operation,
    arguments: &Arguments,
    request: &PassthroughRequest,
    out: &mut Wire<'a>,
) -> Result<(), Refusal> {
    if !traversal::has_only_escapes(request.path) {
        return Err(arguments.refuse(0, "has a `%` that begins no escape; write it as %25"));
    }
    let base = &operation.path[..operation.path.len() - 1];
    let given = if let Destination::Service(_) = request.destination { 0 } else { base.len() };
    let mut rest = request.path.split('/').skip(1 + given).peekable();
    if !base.is_empty() || rest.peek().is_none() {
        path::write(base, arguments, Escape::Path, out)?;
    }
    while let Some(segment) = rest.next() {
        if !segment.is_empty() || rest.peek().is_some() {
            let text = percent_decode_str(segment).decode_utf8_lossy();
            traversal::check(&text).map_err(|why| arguments.refuse(0, why))?;
        }
        out.raw("/");
        out.raw(segment);
    }
    Ok(())
}

/// The API has chosen the URL, and its signature may cover every byte.
pub fn handed_out<'a>(
    granted: Granted<'a>,
    (operation, passthrough): (&'a Arc<Operation>, &'a Passthrough),
    in_path: PathArguments,
    request: &PassthroughRequest,
) -> Result<Box<Draft<'a>>, Refusal> {
    let named =
        |(index, text): (usize, String)| (operation.params[index].name.clone(), text.into());
    let mut target = Wire::with_limit(LONGEST_URL_OR_HEADER);
    target.raw(request.path);
    if !request.query.is_empty() {
        target.raw("?");
        target.raw(request.query);
    }
    Ok(Box::new(Draft {
        caller: granted.caller(),
        operation,
        arguments: Arguments::check(
            &operation.params,
            Map::from_iter(in_path.into_iter().map(named)),
        )?,
        target,
        headers: headers::forwarded(operation, passthrough, request, false)?,
        body: match request.content {
            Content::None => Payload::Given(Default::default()),
            Content::Unread(_) => Payload::Streamed,
            Content::Whole(bytes) => Payload::Given(bytes.clone()),
        },
        is_websocket: false,
        is_for_real_url: true,
        push: None,
        graphql: None,
        cost: Default::default(),
        hides_usage: false,
        overlaps: Vec::new(),
    }))
}
