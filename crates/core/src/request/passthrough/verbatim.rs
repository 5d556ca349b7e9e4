//! Paths that go on as they came: any of an `open` service, and those that an answer has handed out.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::{Destination, PassthroughRequest, headers};
use crate::identity::Granted;
use crate::manifest::{Manifest, Operation, Passthrough};
use crate::model::Refusal;
use crate::request::arguments::Arguments;
use crate::request::route::PathArguments;
use crate::request::{Draft, Escape, LONGEST_URL_OR_HEADER, Wire, path, traversal};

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
    manifest: &'a Manifest,
) -> Result<Box<Draft<'a>>, Refusal> {
    let named =
        |(index, text): (usize, String)| (operation.params[index].name.clone(), text.into());
    let mut target = Wire::with_limit(LONGEST_URL_OR_HEADER);
    target.raw(request.path);
    if !request.query.is_empty() {
        target.raw("?");
        target.raw(request.query);
    }
    let arguments = Arguments::check(&operation.params, in_path.into_iter().map(named).collect())?;
    let headers = headers::forwarded(operation, passthrough, request, false)?;
    let body = request.content.into();
    Ok(Box::new(Draft {
        is_for_real_url: true,
        ..Draft::plain((granted.caller(), manifest), operation, arguments, target, headers, body)
    }))
}
