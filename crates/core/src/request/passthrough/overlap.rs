//! The other operations that a finished request falls under. Their rules, limits and bounds apply
//! to it too, whoever holds them, so that no operation is a way around another.
//!
//! A route is *narrowest* if no other that fits lies within it. The request must then be one that
//! an operation of that route would send. An operation on a broader route, or on the sender's own,
//! counts only if the request has its fixed values, and may be meant for it.

use std::borrow::Cow;
use std::sync::Arc;

use super::reading::{Fault, Finished, Reading, mentions};
use crate::manifest::{
    Field, Guard, Header, Home, Manifest, Operation, Paths, Route, Segment, Template, is_routine,
};
use crate::model::{Code, Refusal};
use crate::request::route::{self, fit, is_near, is_within};
use crate::request::{Draft, Overlap, misspelt_path};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Narrowest,
    /// The sender's own route, or another spelling of it.
    Shared,
    Broader,
}

impl<'a> Draft<'a> {
    pub(in crate::request) fn with_overlaps(mut self: Box<Self>) -> Result<Box<Self>, Refusal> {
        if !(self.caller.is_daemon() || self.operation.is_alone()) {
            self.overlaps = find(&self, self.manifest)?;
        }
        Ok(self)
    }
}

fn find<'a>(draft: &Draft<'a>, manifest: &'a Manifest) -> Result<Vec<Overlap<'a>>, Refusal> {
    let (sender, target) = (&**draft.operation(), draft.target.with_names());
    let target = String::from_utf8_lossy(&target);
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let segments = route::segments(path).unwrap_or_default();
    let near = |segments: &[Cow<str>]| -> Vec<&'a Route> {
        let is_concerned = |route: &&Route| {
            others(route, sender).next().is_some() && is_near(&route[0].path, segments)
        };
        manifest.routes.near(sender, segments).filter(is_concerned).collect()
    };

    let routes = near(&segments);
    let is_guarded = |route: &Route| others(route, sender).any(|other| is_guarded(other));
    let fits = |route: &Route| fit(&route[0].path, &segments).is_some();
    let decoded = (sender.paths() == Paths::Any).then(|| route::decode_again(&segments)).flatten();
    let misread = route::split_again(&segments).into_iter().chain(decoded);
    for pieces in misread {
        // Its rules would be asked about other arguments than the API may act on.
        let differs = |route: &Route| {
            sender.paths() == Paths::Any
                && !route.has(sender)
                && fit(&route[0].path, &pieces) != fit(&route[0].path, &segments)
        };
        if near(&pieces).into_iter().any(|it| is_guarded(it) && (!fits(it) || differs(it))) {
            return Err(misspelt_path());
        }
    }
    if routes.is_empty() {
        return Ok(Vec::new());
    }

    let fitting = routes.iter().filter(|route| fits(route)).map(|route| &route[0].path[..]);
    let fitting: Vec<&[Segment]> = fitting.chain([&sender.path[..]]).collect();
    let (mut request, mut all) = (None, Vec::new());
    for route in routes {
        let path = &route[0].path;
        let has_within = |is_it: &dyn Fn(&[Segment]) -> bool| {
            fitting.iter().any(|other| is_within(other, path) && is_it(other))
        };
        let relation = if has_within(&|other| !is_within(path, other)) {
            Relation::Broader
        } else if route.has(sender) || !fits(route) && has_within(&|_| true) {
            Relation::Shared
        } else if fits(route) {
            Relation::Narrowest
        } else if is_guarded(route) {
            return Err(misspelt_path());
        } else {
            continue;
        };
        if relation == Relation::Narrowest
            && others(route, sender).any(|it| is_exclusive(it, sender))
        {
            return Err(Code::OperationNotAllowed.because(
                "this request can be made only through the operation that is written for its route",
            ));
        }
        let read = |other: &'a Arc<Operation>| {
            let request =
                request.get_or_insert_with(|| Finished::of(draft, query, &manifest.listen));
            request.read(other, &fit(&other.path, &segments).unwrap_or_default())
        };
        // A call by name is within its own bounds, so on its route only further checks count.
        let candidates = match relation == Relation::Shared && sender.passthrough.is_none() {
            true => route.stricter_than(&sender.guard).collect(),
            false => Vec::from_iter(route.iter()),
        };
        let readings = (candidates.into_iter())
            .filter(|other| is_other(other, sender) && can_matter(other, sender, relation))
            .filter(|other| is_about(draft, other))
            .map(read);
        let mut readings: Vec<_> = readings.collect::<Result<_, _>>().map_err(explained)?;
        let chosen = if relation == Relation::Narrowest {
            readings.retain(|reading| has_checks(reading.operation) || !reading.is_other_route());
            on_narrowest(readings)
        } else if readings.iter().any(|one| has_checks(one.operation) && one.is_misspelt()) {
            return Err(misspelt_path());
        } else {
            on_wider(readings, sender, relation)
        };
        all.extend(chosen.map_err(explained)?);
    }
    Ok(all)
}

fn on_narrowest<'a>(readings: Vec<Reading<'a>>) -> Result<Vec<Overlap<'a>>, Refusal> {
    let objections: Vec<_> = readings.iter().map(Reading::objection).collect();
    if objections.iter().all(Option::is_some) {
        let nearest =
            readings.iter().zip(objections).min_by_key(|(reading, _)| !reading.has_fixed_values());
        return nearest.and_then(|(_, objection)| objection).map_or(Ok(Vec::new()), Err);
    }
    // If the request has one operation's fixed values, it is not meant for those whose values it lacks.
    let accepted = readings.iter().zip(&objections).filter(|(_, objection)| objection.is_none());
    let has_exact = accepted.into_iter().any(|(reading, _)| reading.has_fixed_values());
    let applies = |(reading, objection): &(Reading, Option<Refusal>)| match objection {
        None => reading.has_fixed_values() || !has_exact,
        Some(_) => is_meant(reading, true) && !reading.faults().any(|fault| fault.is_choice()),
    };
    let overlap =
        |(reading, _): (Reading<'a>, _)| Overlap::new(reading.operation, reading.arguments, true);
    Ok(readings.into_iter().zip(objections).filter(applies).map(overlap).collect())
}

/// On a shared route, each operation's own bounds are the operator's word for it.
fn on_wider<'a>(
    mut readings: Vec<Reading<'a>>,
    sender: &Operation,
    relation: Relation,
) -> Result<Vec<Overlap<'a>>, Refusal> {
    let is_excused = |fault: &Fault| relation == Relation::Shared && fault.is_governed_by(sender);
    let is_distinct = relation == Relation::Broader || required(sender).next().is_some();
    readings.retain(|reading| {
        is_meant(reading, is_distinct)
            && !reading.faults().any(|fault| fault.is_choice() && is_excused(&fault))
    });
    let objection = |reading: &Reading| {
        reading.faults().find(|fault| !is_excused(fault)).map(|fault| fault.refusal)
    };
    if let Some(refusal) = readings
        .iter()
        .map(objection)
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.into_iter().next())
    {
        return Err(refusal);
    }
    readings.retain(|reading| !reading.faults().any(|fault| fault.is_choice()));
    let overlap = |Reading { operation, mut arguments, .. }| {
        arguments.fill_defaults();
        Overlap::new(operation, arguments, false)
    };
    Ok(readings.into_iter().map(overlap).collect())
}

/// To leave out some required arguments is no way around an operation. A request with none of them
/// is another kind of request, if one belongs in the query or the sender `is_distinct` anyway.
fn is_meant(reading: &Reading, is_distinct: bool) -> bool {
    let mut required = required(reading.operation).peekable();
    let is_in_body = |index| {
        let is_it =
            |field: &Field| matches!(field.template, Template::Argument(own) if own == index);
        reading.operation.fields().iter().any(|field| is_it(field) && field.home == Home::Body)
    };
    let has_its_arguments = required.peek().is_none()
        || required.clone().any(|index| reading.arguments.get(index).is_some())
        || !is_distinct && required.all(is_in_body);
    reading.has_fixed_values()
        && has_its_arguments
        && !reading.faults().any(|fault| fault.is_in_path())
}

/// The positions of an operation's required parameters, but for those in its path.
fn required(operation: &Operation) -> impl Iterator<Item = usize> + Clone {
    (0..operation.params.len()).filter(|&index| {
        operation.params[index].is_required()
            && !operation.path.iter().any(|segment| segment.has_argument(index))
    })
}

fn others<'a>(route: &'a Route, sender: &Operation) -> impl Iterator<Item = &'a Arc<Operation>> {
    route.iter().filter(move |other| is_other(other, sender))
}

/// Whether it is another operation of the same account. Two services at one origin are one account
/// if they have a secret in common, or have none.
fn is_other(other: &Operation, sender: &Operation) -> bool {
    let is_shared = |name| sender.secrets.iter().any(|own| own.name == name);
    other.name != sender.name
        && (other.service.index == sender.service.index
            || other.secrets.iter().any(|secret| is_shared(secret.name.clone()))
            || other.secrets.is_empty() && sender.secrets.is_empty())
}

/// Of the GraphQL operations on a route, each is about its own mutations, or else about queries.
fn is_about(draft: &Draft, other: &Operation) -> bool {
    let both = draft.graphql().zip(other.graphql());
    both.is_none_or(|(sent, own)| own.concerns(&sent.mutations))
}

/// Whether the daemon reads that operation's protocol, or keeps a part of its answer from the agent.
fn is_exclusive(other: &Operation, sender: &Operation) -> bool {
    other.protocol().is_some() || !other.captures.is_empty() && sender.returns.has_data()
}

fn has_checks(operation: &Operation) -> bool {
    let Guard { rules, limits, refuse, is_untrusted, .. } = &operation.guard;
    !(rules.is_empty() && limits.is_empty() && refuse.is_empty())
        || *is_untrusted
        || operation.labels.is_private
        || operation.has_targets()
}

fn is_guarded(operation: &Operation) -> bool {
    has_checks(operation)
        || operation.protocol().is_some()
        || !operation.captures.is_empty()
        || !(operation.params.is_empty() && operation.fields().is_empty())
}

/// This spares most calls the reading.
fn can_matter(other: &Operation, sender: &Operation, relation: Relation) -> bool {
    let has_bounds = || {
        (0..other.params.len())
            .any(|index| !other.path.iter().any(|segment| segment.has_argument(index)))
    };
    let adds_checks = || !sender.guard.includes(&other.guard);
    match relation {
        Relation::Narrowest => true,
        Relation::Broader => adds_checks() || has_bounds(),
        Relation::Shared => {
            (adds_checks() || sender.passthrough.is_some() && has_bounds())
                && !differs_in_fixed_values(other, sender)
        }
    }
}

/// Whether the sender fixes a value that the other fixes differently, or has no word for.
fn differs_in_fixed_values(other: &Operation, sender: &Operation) -> bool {
    let field_differs =
        |own: &Field| match other.fields().iter().find(|field| field.keys == own.keys) {
            Some(field) => field.is_fixed() && field.template.constant() != own.template.constant(),
            None => !mentions(other, own),
        };
    let header_differs = |(name, header): &(_, Header)| {
        matches!(header, Header::Fixed(_))
            && !is_routine(name)
            && other.headers.iter().all(|(set, _)| set != name)
    };
    sender.fields().iter().filter(|own| own.is_fixed()).any(field_differs)
        || sender.headers.iter().any(header_differs)
}

/// The other operation is not named, since the agent may not hold it.
fn explained(refusal: Refusal) -> Refusal {
    if refusal.code == Code::BrokerBusy {
        return refusal;
    }
    let why = format!(
        "this request also falls under another operation, whose checks apply: {}",
        refusal.message
    );
    refusal.code.because(why)
}
