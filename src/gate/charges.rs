//! What a call costs under each limit that applies to it.

use std::sync::Arc;

use crate::manifest::{Amount, Limit};
use crate::model::{Code, Refusal};
use crate::request::Draft;

/// Each limit comes once. The daemon's own calls have none, or an agent could use one up to keep
/// the operator from being told.
pub fn of<'a>(draft: &Draft<'a>) -> Result<Vec<(&'a Limit, Amount)>, Refusal> {
    let agent = &draft.caller().agent().name;
    let charge = |limit: &'a Arc<Limit>| {
        let amount = match &limit.sum {
            None => Some(Amount::ONE),
            Some(sum) => {
                sum.evaluate(draft.named_arguments(), |_| None).as_ref().and_then(Amount::of)
            }
        };
        let why = "cannot count this call, and so denies it; its amount must be a number, and not negative";
        Ok((&**limit, amount.ok_or_else(|| Code::DeniedByRule.by(&limit.scope.name, why))?))
    };
    let limits = draft.operation().guard.limits.iter();
    limits
        .filter(|limit| !draft.caller().is_daemon() && limit.scope.has_agent(agent))
        .map(charge)
        .collect()
}
