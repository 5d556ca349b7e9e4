//! Which of the caller's operations a passthrough request is for.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::format::Format;
use super::{Content, PassthroughRequest, pairs};
use crate::identity::{Caller, Granted};
use crate::manifest::{Auth, Home, Manifest, Operation, Passthrough, Segment};
use crate::model::{Code, Refusal};
use crate::request::route::{self, PathArguments, fit, is_near};
use crate::request::{Draft, invalid, misspelt_path};

/// The granted operations whose routes fit a request most narrowly. There is at least one.
///
/// A broader route is no fallback: it would undo the checks of the narrow one.
pub struct Routes<'a>(Vec<Route<'a>>);

struct Route<'a> {
    granted: Granted<'a>,
    /// The spelling that fits.
    operation: &'a Arc<Operation>,
    passthrough: &'a Passthrough,
    arguments: PathArguments,
}

impl<'a> Routes<'a> {
    pub fn find(
        caller: &'a Caller,
        manifest: &'a Manifest,
        request: &PassthroughRequest,
    ) -> Result<Self, Refusal> {
        let segments = route::segments(request.path)
            .ok_or_else(|| invalid("the path is not UTF-8 once it is decoded".into()))?;
        // The agent's routes and not a child's, or to give up a narrow one would be to escape it.
        let of_agent = (manifest.passthrough.get(request.service).into_iter().flatten())
            .filter(|operation| {
                operation.method == request.method && caller.agent_holds(operation.name.as_str())
            })
            .filter_map(|operation| Some((operation, operation.passthrough.as_ref()?)));
        // Nor does another spelling of its path, which many servers would take for the same.
        let near: Vec<_> = of_agent.filter(|(_, own)| is_near(&own.route, &segments)).collect();
        let least = near.iter().map(|(_, own)| &own.breadth).min();
        let route = |(operation, passthrough): &(&'a Arc<Operation>, &'a Passthrough)| {
            let arguments = fit(&passthrough.route, &segments)?;
            let granted = Granted::find(caller, manifest, operation.name.as_str()).ok()?;
            Some(Route { granted, operation, passthrough, arguments })
        };
        let narrowest = near.iter().filter(|(_, own)| Some(&own.breadth) == least);
        let mut routes: Vec<Route> = narrowest.filter_map(route).collect();
        if routes.is_empty() {
            let is_misspelt = |(_, own): &(_, &Passthrough)| {
                Some(&own.breadth) == least && fit(&own.route, &segments).is_none()
            };
            if near.iter().any(is_misspelt) {
                return Err(misspelt_path());
            }
            return Err(Code::OperationNotAllowed.because(
                "none of your passthrough operations has this service, method and path; GET /operations lists yours",
            ));
        }
        if routes.len() > 1 {
            let has_other_encoding = |route: &Route| {
                Format::of(route.operation, route.passthrough, request.headers).is_err()
            };
            routes.sort_by_cached_key(|route| {
                (has_other_encoding(route), route.additions(request.query))
            });
        }
        Ok(Self(routes))
    }

    pub fn first(&self) -> &'a Operation {
        self.0[0].operation
    }

    pub fn checks_body(&self, request: &PassthroughRequest) -> bool {
        let checks = |route: &Route| {
            route.operation.service.auth.as_ref().is_some_and(Auth::signs_body)
                || matches!(
                    Format::of(route.operation, route.passthrough, request.headers),
                    Ok(Some(_))
                )
        };
        !matches!(request.content, Content::None) && self.0.iter().any(checks)
    }

    /// For the first operation that accepts the request, or else the first one's refusal.
    pub fn draft(
        self,
        request: &PassthroughRequest,
        manifest: &'a Manifest,
    ) -> Result<Box<Draft<'a>>, Refusal> {
        let mut drafts = self.0.into_iter().map(|route| {
            // To one server it separates two segments, and to another it does not.
            if matches!(route.passthrough.route.last(), Some(Segment::Rest(_))) {
                let rest = request.path.split('/').skip(route.passthrough.route.len());
                let mut rest = rest.map(percent_decode_str);
                // A server that drops `;a=b` would be left with an empty segment, and drop that too.
                if rest.clone().any(|mut bytes| bytes.next() == Some(b';')) {
                    return Err(invalid("no segment of this path can begin with `;`".into()));
                }
                if rest.any(|mut bytes| bytes.any(|byte| byte == b'/')) {
                    return Err(invalid(
                        "this part of the path cannot have an encoded slash".into(),
                    ));
                }
            }
            let Route { granted, operation, passthrough, arguments } = route;
            super::draft(granted, (operation, passthrough), arguments, request, &manifest.listen)
        });
        let first = drafts.next().expect("there is at least one route");
        first.or_else(|refusal| drafts.find_map(Result::ok).ok_or(refusal))?.with_overlaps(manifest)
    }
}

impl Route<'_> {
    /// How many fixed names it would add to the query. `GET /key` is not meant as `GET /key?acl`.
    fn additions(&self, query: &str) -> usize {
        let fixed = self
            .passthrough
            .fields
            .iter()
            .filter(|field| field.home == Home::Query && !field.template.has_argument());
        fixed.filter(|field| !pairs::keys(query.as_bytes()).any(|key| key == field.name())).count()
    }
}
