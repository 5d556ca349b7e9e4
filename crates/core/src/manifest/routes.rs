//! Every operation by its origin, method and path, to find those that one request could fall under.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use http::Method;
use percent_encoding::percent_decode_str;

use super::{Guard, Operation, Part, Paths, Segment};

#[derive(Default)]
pub struct RouteIndex {
    /// For each service, by its `index`, the first one that has its origin.
    origins: HashMap<usize, usize>,
    roots: HashMap<(usize, Method), Node>,
    routes: Vec<Route>,
}

/// The operations whose paths differ only in the names of their arguments. There is at least one.
#[derive(Default)]
pub struct Route {
    operations: Vec<Arc<Operation>>,
    addresses: HashSet<usize>,
    /// The same operations, in groups that have the same checks.
    by_checks: Vec<Vec<Arc<Operation>>>,
}

#[derive(Default)]
struct Node {
    by_key: HashMap<String, Node>,
    /// For a segment with an argument or a secret.
    any: Option<Box<Node>>,
    /// The positions of the routes that end here, and of those that take all further segments.
    ending: Vec<usize>,
    open: Vec<usize>,
}

/// One segment of what is looked up.
#[derive(Clone)]
enum Step<'a> {
    Key(Cow<'a, str>),
    Any,
    Rest,
}

impl RouteIndex {
    pub(super) fn new(operations: &[Arc<Operation>]) -> Self {
        let mut index = Self::default();
        let (mut first_at, mut positions) = (HashMap::default(), HashMap::default());
        for operation in operations {
            let service = &operation.service;
            let origin = *first_at.entry(service.endpoint.origin()).or_insert(service.index);
            index.origins.insert(service.index, origin);
            let root = (origin, operation.method.clone());
            let position =
                positions.entry((root.clone(), pattern(&operation.path))).or_insert_with(|| {
                    index
                        .roots
                        .entry(root)
                        .or_default()
                        .add(&steps(&operation.path), index.routes.len());
                    index.routes.push(Route::default());
                    index.routes.len() - 1
                });
            index.routes[*position].add(operation);
        }
        index.spread_asking();
        index.note_lone_operations();
        index
    }

    /// The routes that some server could take a request of this operation for, and perhaps a few more.
    pub fn near(
        &self,
        operation: &Operation,
        segments: &[Cow<str>],
    ) -> impl Iterator<Item = &Route> + use<'_> {
        let segments = segments.strip_suffix(&["".into()]).unwrap_or(segments);
        let steps: Vec<_> = segments.iter().map(|text| Step::Key(key(text))).collect();
        self.find(operation, &steps).into_iter().map(|position| &self.routes[position])
    }

    fn find(&self, operation: &Operation, steps: &[Step]) -> Vec<usize> {
        let (origin, mut found) = (self.origins.get(&operation.service.index), Vec::new());
        // Most servers answer a HEAD by their GET, and nobody has chosen these paths one by one.
        let get = (operation.method == Method::HEAD && operation.paths() == Paths::Any)
            .then_some(Method::GET);
        for method in [operation.method.clone()].into_iter().chain(get) {
            let root = origin.and_then(|origin| self.roots.get(&(*origin, method)));
            root.inspect(|root| root.find(steps, &mut found));
        }
        found
    }

    /// Most operations have a plain, fixed path that is near no other, and their calls need no search.
    fn note_lone_operations(&self) {
        let is_plain = |segment: &Segment| matches!(segment, Segment::Fixed(text) if !text.contains(['%', '\\', ';']));
        for route in &self.routes {
            if let [only] = &route[..]
                && only.passthrough.is_none()
                && only.path.iter().all(is_plain)
                && self.find(only, &steps(&only.path)).len() == 1
            {
                only.note_alone();
            }
        }
    }

    /// An operation may be held by the rules of any that it overlaps.
    fn spread_asking(&self) {
        let asking = self.routes.iter().filter(|route| route.iter().any(|one| one.guard.asks()));
        let mut is_reached = vec![false; self.routes.len()];
        for route in asking {
            for position in self.find(&route[0], &steps(&route[0].path)) {
                is_reached[position] |=
                    !differ_in_text(&route[0].path, &self.routes[position][0].path);
            }
        }
        let reached = self.routes.iter().zip(is_reached).filter(|(_, is_reached)| *is_reached);
        reached.flat_map(|(route, _)| route.iter()).for_each(|operation| operation.note_asking());
    }
}

impl Route {
    pub fn has(&self, operation: &Operation) -> bool {
        self.addresses.contains(&std::ptr::from_ref(operation).addr())
    }

    /// Those that have a check which `guard` lacks. The others take no time, however many they are.
    pub fn stricter_than<'a>(&'a self, guard: &Guard) -> impl Iterator<Item = &'a Arc<Operation>> {
        self.by_checks.iter().filter(|group| !guard.includes(&group[0].guard)).flatten()
    }

    fn add(&mut self, operation: &Arc<Operation>) {
        self.operations.push(operation.clone());
        self.addresses.insert(Arc::as_ptr(operation).addr());
        let is_same =
            |other: &Guard| other.includes(&operation.guard) && operation.guard.includes(other);
        match self.by_checks.iter_mut().find(|group| is_same(&group[0].guard)) {
            Some(group) => group.push(operation.clone()),
            None => self.by_checks.push(vec![operation.clone()]),
        }
    }
}

impl Deref for Route {
    type Target = [Arc<Operation>];

    fn deref(&self) -> &Self::Target {
        &self.operations
    }
}

impl Node {
    fn add(&mut self, steps: &[Step], position: usize) {
        match steps {
            [] => self.ending.push(position),
            [Step::Rest, ..] => self.open.push(position),
            [Step::Any, rest @ ..] => self.any.get_or_insert_default().add(rest, position),
            [Step::Key(key), rest @ ..] => {
                self.by_key.entry(key.to_string()).or_default().add(rest, position)
            }
        }
    }

    fn find(&self, steps: &[Step], found: &mut Vec<usize>) {
        let Some((step, rest)) = steps.split_first() else { return found.extend(&self.ending) };
        found.extend(&self.open);
        let mut descend = |child: &Self| {
            if let Step::Rest = step {
                child.find(steps, found);
            }
            child.find(rest, found);
        };
        match step {
            Step::Key(key) => self.by_key.get(&**key).into_iter().for_each(&mut descend),
            Step::Any | Step::Rest => self.by_key.values().for_each(&mut descend),
        }
        self.any.as_deref().into_iter().for_each(descend);
    }
}

fn steps(path: &[Segment]) -> Vec<Step<'static>> {
    let step = |segment: &Segment| match segment {
        Segment::Fixed(text) => {
            Step::Key(key(&percent_decode_str(text).decode_utf8_lossy()).into_owned().into())
        }
        Segment::Mixed(_) => Step::Any,
        Segment::Rest(_) => Step::Rest,
    };
    Segment::without_final_slash(path).iter().map(step).collect()
}

/// As `/chat.post` and `/chat.delete` do, although they have one key.
fn differ_in_text(one: &[Segment], other: &[Segment]) -> bool {
    one.iter().zip(other).any(|pair| match pair {
        (Segment::Fixed(a), Segment::Fixed(b)) => !percent_decode_str(a).eq(percent_decode_str(b)),
        _ => false,
    })
}

/// What is left of a segment without its letter case, its suffixes and `;a=b`.
fn key(segment: &str) -> Cow<'_, str> {
    let stem = &segment[..segment.find(['.', ';']).unwrap_or(segment.len())];
    if stem.contains(char::is_uppercase) { stem.to_lowercase().into() } else { stem.into() }
}

fn pattern(path: &[Segment]) -> String {
    let part = |part: &Part| match part {
        Part::Literal(text) => text.clone(),
        Part::Secret(name) => format!("{{{{{name}}}}}"),
        Part::Argument(_) => "{}".into(),
    };
    let segment = |segment: &Segment| match segment {
        Segment::Fixed(text) => format!("/{text}"),
        Segment::Mixed(parts) => format!("/{}", String::from_iter(parts.iter().map(part))),
        Segment::Rest(_) => "/{*}".into(),
    };
    path.iter().map(segment).collect()
}
