//! Whether a read by name may follow a redirect. The gate has not seen where that leads, so it must
//! be nowhere that the agent has chosen, or that the manifest has another word on.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::route::{self, fit};
use super::{Draft, is_plain_path, passthrough};
use crate::identity::Granted;
use crate::manifest::{Effect, Operation, Param, Part, Returns, Segment, alike};

impl Draft<'_> {
    /// Within the service, and so with its credential. `from` is the path that was sent.
    pub fn may_follow(&self, from: &str, path: &str) -> bool {
        if path.trim_end_matches('/') == from.trim_end_matches('/') {
            return true;
        }
        // No route could be recognised behind a secret's value.
        let is_secret = |part: &Part| matches!(part, Part::Secret(_));
        let has_secret =
            |it: &Segment| matches!(it, Segment::Mixed(parts) if parts.iter().any(is_secret));
        let segments = route::segments(path).filter(|_| is_plain_path(path));
        !self.operation.path.iter().any(has_secret)
            && segments.is_some_and(|segments| {
                let base = &self.operation.path[..self.operation.service.depth];
                segments.get(..base.len()).is_some_and(|start| fit(base, start).is_some())
                    && !self.may_have_chosen(&segments[base.len()..].join("/"))
                    && self.is_open(&segments)
            })
    }

    /// To a host that the service lists.
    pub fn may_leave_for(&self, path: &str) -> bool {
        route::segments(path).is_some_and(|segments| !self.may_have_chosen(&segments.join("/")))
    }

    /// Whether a server could take this key for one that the operation has in its query.
    pub fn governs_query(&self, key: &str) -> bool {
        self.operation.query.iter().any(|(own, _)| alike(own, key))
    }

    /// As with an open redirect. Any free text could be the target, in a spelling that only the API
    /// knows. An argument of the path may stay in it, but not be all of it.
    fn may_have_chosen(&self, path: &str) -> bool {
        let path = path.trim_matches('/').to_lowercase();
        let is_free = |param: &Param, value: &Value| {
            !(param.is_operators(value)
                || value.is_number()
                || value.is_boolean()
                || value.is_null())
        };
        self.operation.params.iter().enumerate().any(|(index, param)| {
            let is_in_path = self.operation.path.iter().any(|it| it.has_argument(index));
            match self.arguments.get(index).filter(|value| is_free(param, value)) {
                Some(Value::String(text)) if is_in_path => {
                    text.contains(['%', '\\', ':', ';', '?', '#'])
                        || text.contains("//")
                        || text.trim_matches('/').to_lowercase().ends_with(&path)
                }
                given => given.is_some(),
            }
        })
    }

    /// Whether the agent could have had the same from each operation that is written for this path.
    fn is_open(&self, segments: &[Cow<str>]) -> bool {
        let own = &**self.operation;
        let shows_no_more = |other: &Operation| match (&own.returns, &other.returns) {
            (_, Returns::Body | Returns::Text) | (Returns::Ok, _) => true,
            (Returns::Fields(ours), Returns::Fields(theirs)) => ours == theirs,
            (ours, theirs) => !ours.has_data() && !matches!(theirs, Returns::Ok),
        };
        let adds_nothing = |other: &Operation| {
            Granted::find(self.caller, self.manifest, other.name.as_str()).is_ok()
                && other.effect == Effect::Read
                && other.captures.is_empty()
                && !other.has_targets()
                && shows_no_more(other)
                && own.guard.includes(&other.guard)
                && other.guard.rules.iter().all(|rule| rule.when.is_none())
                && own.guard.redact.union(other.guard.redact) == own.guard.redact
                && (self.is_untrusted() || !other.guard.is_untrusted)
                && (self.is_private() || !other.labels.is_private)
        };
        let is_within_bounds = |other: &Operation| {
            let mut given = Map::new();
            fit(&other.path, segments).is_some_and(|found| {
                found.iter().all(|(index, text)| {
                    let param = &other.params[*index];
                    passthrough::add_exact(&mut given, param, text).is_ok()
                        && param.check(&given[&param.name]).is_ok()
                })
            })
        };
        let routes = self.manifest.routes.near(own, segments);
        let mut near = routes.filter(|route| route::is_near(&route[0].path, segments));
        near.all(|route| route.iter().all(|it| adds_nothing(it) && is_within_bounds(it)))
    }
}
