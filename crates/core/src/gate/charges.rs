//! What a call costs under each limit that applies to it.

use crate::manifest::{Amount, Limit, Unit};
use crate::model::{Code, Refusal};
use crate::request::{Draft, Match};

/// Each limit comes once, with the highest amount that any operation reads from the request. The
/// daemon's own calls have none, or an agent could use one up to keep the operator from being told.
pub fn of<'a>(draft: &Draft<'a>) -> Result<Vec<(&'a Limit, Amount)>, Refusal> {
    let mut charges: Vec<(&Limit, Amount)> = Vec::new();
    for (found, limit) in limits(draft).filter(|(_, limit)| limit.usage.is_none()) {
        let amount = match &limit.sum {
            // Or one request could hold any number of writes.
            None => Some(Amount(
                Amount::ONE.0 * draft.graphql().map_or(0, |it| it.mutations.len()).max(1) as u128,
            )),
            Some(sum) => sum.evaluate(found.arguments(), |_| None).as_ref().and_then(Amount::of),
        };
        let why = "cannot count this call, and so denies it; its amount must be a number, and not negative";
        let amount = amount.ok_or_else(|| Code::DeniedByRule.by(&limit.scope.name, why))?;
        match charges.iter_mut().find(|(earlier, _)| std::ptr::eq(*earlier, limit)) {
            Some((_, earlier)) => *earlier = amount.max(*earlier),
            None => charges.push((limit, amount)),
        }
    }
    Ok(charges)
}

/// The limits on what a model uses, which are not among those.
pub fn on_usage<'a>(draft: &Draft<'a>) -> Vec<(&'a Limit, Unit)> {
    let mut all: Vec<(&Limit, Unit)> = Vec::new();
    for (_, limit) in limits(draft) {
        let is_new = all.iter().all(|(earlier, _)| !std::ptr::eq(*earlier, limit));
        all.extend(limit.usage.filter(|_| is_new).map(|unit| (limit, unit)));
    }
    all
}

pub fn is_limited(draft: &Draft) -> bool {
    limits(draft).next().is_some()
}

fn limits<'d, 'a>(draft: &'d Draft<'a>) -> impl Iterator<Item = (Match<'d, 'a>, &'a Limit)> {
    let caller = draft.caller();
    let all = draft.matches().flat_map(|found| found.limits().map(move |limit| (found, &**limit)));
    all.filter(|(_, limit)| !caller.is_daemon() && limit.scope.has_agent(&caller.agent().name))
}
