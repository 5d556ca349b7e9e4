//! Which of the caller's operations a passthrough request is for.

use std::borrow::Cow;
use std::sync::Arc;

use http::Method;
use percent_encoding::percent_decode_str;

use super::format::Format;
use super::{Content, Destination, PassthroughRequest};
use crate::identity::{Caller, Granted};
use crate::manifest::{Auth, Home, Manifest, Operation, Passthrough, Paths, Segment};
use crate::model::{Code, Refusal};
use crate::request::route::{self, PathArguments, fit, is_near};
use crate::request::{Draft, invalid, misspelt_path};

/// The granted operations whose routes fit a request most narrowly. There is at least one.
///
/// A broader route is no fallback: it would undo the checks of the narrow one.
pub struct Routes<'a>(Vec<Route<'a>>);

struct Route<'a> {
    granted: Granted<'a>,
    spelling: Spelling<'a>,
    arguments: PathArguments,
}

/// One spelling of a passthrough operation.
#[derive(Clone, Copy)]
struct Spelling<'a> {
    operation: &'a Arc<Operation>,
    passthrough: &'a Passthrough,
    /// What the request's path must be. A real URL has the service's own path in it.
    path: &'a [Segment],
}

impl<'a> Routes<'a> {
    pub fn find(
        caller: &'a Caller,
        manifest: &'a Manifest,
        request: &PassthroughRequest,
    ) -> Result<Self, Refusal> {
        let mut segments = route::segments(request.path)
            .ok_or_else(|| invalid("the path is not UTF-8 once it is decoded".into()))?;
        let all = match request.destination {
            Destination::Service(name) => manifest.passthrough.get(name),
            Destination::Origin(origin) => manifest.origins.get(origin),
            Destination::HandedOut { origin, by } => {
                let granted = Granted::find(caller, manifest, by)?;
                return Self::of_storage(granted, origin, manifest, request, &segments);
            }
        };
        let all = all.into_iter().flatten().filter_map(|it| Spelling::of(it, request.destination));
        // Some SDKs take a model's base URL to end in /v1, and others add that themselves.
        if matches!(request.destination, Destination::Service(_))
            && !all.clone().any(|it| it.is_near(&segments))
        {
            let longer = [&["v1".into()], &segments[..]].concat();
            // The segments of a `{name*}` are checked by their place in the path as it came.
            let is_model = |it: Spelling| {
                it.operation.service.meter.is_some()
                    && !matches!(it.path.last(), Some(Segment::Rest(_)))
            };
            let near = Vec::from_iter(all.clone().filter(|it| it.is_near(&longer)));
            if !near.is_empty() && near.into_iter().all(is_model) {
                segments = longer;
            }
        }
        // The agent's routes and not a child's, or to give up a narrow one would be to escape it.
        let is_held = |it: &Spelling| caller.agent_holds(it.operation.name.as_str());
        // Nor does another spelling of its path, which many servers would take for the same.
        let is_near =
            |it: &Spelling| it.operation.method == request.method && it.is_near(&segments);
        let mut near: Vec<_> = all.clone().filter(is_near).filter(is_held).collect();
        let least = near.iter().map(|it| &it.passthrough.breadth).min();
        let narrowest = near.iter().filter(|it| Some(&it.passthrough.breadth) == least);
        // With their other spellings, such as the one with a final slash.
        let names = Vec::from_iter(narrowest.map(|it| &it.operation.name));
        near.retain(|it| names.contains(&&it.operation.name));
        let route = |spelling: &Spelling<'a>| {
            let arguments = spelling.fit(&segments)?;
            let granted = Granted::find(caller, manifest, spelling.operation.name.as_str()).ok()?;
            Some(Route { granted, spelling: *spelling, arguments })
        };
        let mut routes: Vec<Route> = near.iter().filter_map(route).collect();
        if routes.is_empty() {
            return Err(match near.iter().any(|it| it.fit(&segments).is_none()) {
                true => misspelt_path(),
                false => no_route(request, all.filter(is_held), &segments),
            });
        }
        if routes.len() > 1 {
            routes.sort_by_cached_key(|Route { spelling: it, .. }| {
                let has_other_encoding =
                    Format::of(it.operation, it.passthrough, request.headers).is_err();
                (it.operation.is_anonymous(), has_other_encoding, it.additions(request))
            });
        }
        Ok(Self(routes))
    }

    /// The grant is that of the operation which handed the URL out.
    fn of_storage(
        granted: Granted<'a>,
        origin: &str,
        manifest: &'a Manifest,
        request: &PassthroughRequest,
        segments: &[Cow<str>],
    ) -> Result<Self, Refusal> {
        let is_it = |it: &&Arc<Operation>| {
            it.method == request.method && it.service.endpoint.origin() == origin
        };
        let hosts = manifest.storage.get(&granted.operation().service.name);
        let found = hosts.into_iter().flatten().find(is_it).and_then(|operation| {
            let spelling = Spelling::of(operation, request.destination)?;
            Some(Route { arguments: spelling.fit(segments)?, spelling, granted })
        });
        found.map(|route| Self(vec![route])).ok_or_else(|| no_route(request, [], segments))
    }

    pub fn first(&self) -> &'a Operation {
        self.0[0].spelling.operation
    }

    pub fn checks_body(&self, request: &PassthroughRequest) -> bool {
        let checks = |Route { spelling: Spelling { operation, passthrough, .. }, .. }: &Route| {
            operation.service.auth.as_ref().is_some_and(Auth::signs_body)
                || passthrough.paths != Paths::HandedOut
                    && matches!(Format::of(operation, passthrough, request.headers), Ok(Some(_)))
        };
        !matches!(request.content, Content::None) && self.0.iter().any(checks)
    }

    /// For the first operation that accepts the request, or else the first one's refusal.
    pub fn draft(
        self,
        request: &PassthroughRequest,
        manifest: &'a Manifest,
    ) -> Result<Box<Draft<'a>>, Refusal> {
        let draft = |Route { granted, spelling, arguments }: Route<'a>| {
            let Spelling { operation, passthrough, .. } = spelling;
            spelling.check_rest(request.path)?;
            super::draft(granted, (operation, passthrough), arguments, request, manifest)
        };
        let mut routes = self.0.into_iter();
        let first = draft(routes.next().expect("there is at least one route"));
        let chosen = first
            .or_else(|refusal| routes.by_ref().find_map(|it| draft(it).ok()).ok_or(refusal))?;
        let sender = chosen.operation();
        let mut rivals = routes.filter(|it| is_other_account(sender, it.spelling.operation));
        if let Some(rival) = rivals.find_map(|it| draft(it).ok()) {
            let [one, other] = [sender, rival.operation()].map(|it| &it.service.name);
            return Err(invalid(format!(
                "the services {one} and {other} both take this URL, each with its own key; \
                 choose one with `enigmagent run --allow`, or use its base URL"
            )));
        }
        chosen.finish()
    }
}

impl<'a> Spelling<'a> {
    fn of(operation: &'a Arc<Operation>, destination: Destination) -> Option<Self> {
        let passthrough = operation.passthrough.as_ref()?;
        let is_base_url = matches!(destination, Destination::Service(_));
        let path = if is_base_url { &passthrough.route } else { &operation.path };
        Some(Self { operation, passthrough, path })
    }

    fn is_near(&self, segments: &[Cow<str>]) -> bool {
        is_near(self.path, segments)
            || self.passthrough.paths != Paths::Declared && self.fit(segments).is_some()
    }

    /// A route for any path also takes the service's own URL.
    fn fit(&self, segments: &[Cow<str>]) -> Option<PathArguments> {
        fit(self.path, segments).or_else(|| match (self.passthrough.paths, self.path) {
            (Paths::Any, [base @ .., Segment::Rest(index)]) => {
                fit(base, segments).map(|_| vec![(*index, String::new())])
            }
            _ => None,
        })
    }

    /// Refuses what servers split differently in the segments of a `{name*}`.
    fn check_rest(&self, path: &str) -> Result<(), Refusal> {
        let paths = self.passthrough.paths;
        if paths == Paths::HandedOut || !matches!(self.path.last(), Some(Segment::Rest(_))) {
            return Ok(());
        }
        let mut rest = path.split('/').skip(self.path.len()).map(percent_decode_str);
        // A server that drops `;a=b` would be left with an empty segment, and drop that too.
        if rest.clone().any(|mut bytes| bytes.next() == Some(b';')) {
            return Err(invalid("no segment of this path can begin with `;`".into()));
        }
        if paths == Paths::Declared && rest.any(|mut bytes| bytes.any(|byte| byte == b'/')) {
            return Err(invalid("this part of the path cannot have an encoded slash".into()));
        }
        Ok(())
    }

    /// How many fixed names it would add to the query. `GET /key` is not meant as `GET /key?acl`.
    fn additions(&self, request: &PassthroughRequest) -> usize {
        let fields = self.passthrough.fields.iter();
        let fixed = fields.filter(|it| it.home == Home::Query && !it.template.has_argument());
        fixed.filter(|field| !request.query_names().any(|key| key == field.name())).count()
    }
}

/// The operations whose routes fit a real URL most narrowly, whoever holds them.
pub fn operations_for<'a>(
    manifest: &'a Manifest,
    origin: &str,
    method: &Method,
    path: &str,
) -> Vec<&'a Operation> {
    let segments = route::segments(path).unwrap_or_default();
    let all = manifest.origins.get(origin).into_iter().flatten().filter(|it| it.method == method);
    let all = all.filter_map(|it| Spelling::of(it, Destination::Origin(origin)));
    let fitting = Vec::from_iter(all.filter(|it| it.fit(&segments).is_some()));
    let least = fitting.iter().map(|it| &it.passthrough.breadth).min();
    let narrowest = fitting.iter().filter(|it| Some(&it.passthrough.breadth) == least);
    narrowest.map(|it| &**it.operation).collect()
}

/// A real URL does not say which of two services is meant, as of a test and a live account.
fn is_other_account(one: &Operation, other: &Operation) -> bool {
    let names = |it: &'_ Operation| Vec::from_iter(it.secrets.iter().map(|used| used.name.clone()));
    one.service.index != other.service.index && !other.is_anonymous() && names(one) != names(other)
}

/// `held` are the agent's routes at the request's destination.
fn no_route<'a>(
    request: &PassthroughRequest,
    held: impl IntoIterator<Item = Spelling<'a>>,
    segments: &[Cow<str>],
) -> Refusal {
    const HELP: &str = "`enigmagent suggest` shows the operator how to allow it";
    let mut held = held.into_iter().peekable();
    let is_reached = held.peek().is_some();
    if request.is_websocket && held.any(|it| it.fit(segments).is_some()) {
        return Code::WebsocketNotAllowed.because("this path opens no WebSocket; use plain HTTP");
    }
    Code::OperationNotAllowed.because(match request.destination {
        Destination::Service(_) => "none of your passthrough operations has this service, method and path; GET /operations lists yours".into(),
        _ if is_reached => format!("none of your operations on this host has this method and path; {HELP}"),
        Destination::Origin(origin) | Destination::HandedOut { origin, .. } => {
            format!("{origin} is not among the hosts that you may reach; {HELP}")
        }
    })
}
