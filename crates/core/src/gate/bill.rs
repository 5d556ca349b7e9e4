//! What a call to a model may cost before it is made, and what it has cost afterwards.

use std::sync::Arc;

use crate::manifest::{Amount, Limit, Price, USUAL_CONTEXT, USUAL_MAX_OUTPUT, Unit};
use crate::model::{AgentName, Code, Refusal, Reported, Tokens, Usage};
use crate::request::protocol::prompt::{Api, Prompt};
use crate::request::{Cost, Draft};

pub struct Bill {
    agent: AgentName,
    prompt: Prompt,
    /// With the factor of the request's tiers.
    price: Option<(Arc<Price>, f64)>,
    most_input: u64,
    /// For each answer: what the request asks for, and what its limits have room for.
    asked: u64,
    pub max_output: u64,
}

impl Bill {
    /// `None` if the call runs no model. It is refused if one of `limits` could not count it.
    pub fn of(draft: &Draft, limits: &[(&Limit, Unit)]) -> Result<Option<Box<Self>>, Refusal> {
        let prompt = match (draft.cost(), limits.first()) {
            (Cost::Model(prompt), _) => prompt,
            (Cost::Unknown, Some((limit, _))) => {
                let why = "cannot count what this route costs, and so denies it";
                return Err(Code::DeniedByRule.by(&limit.scope.name, why));
            }
            _ => return Ok(None),
        };
        let listed = draft.meter().and_then(|meter| meter.price(&prompt.model));
        let price = priced(listed, prompt, &draft.operation().service.name);
        let in_dollars = limits.iter().find(|(_, unit)| *unit == Unit::Dollars);
        if let (Err(why), Some((limit, _))) = (&price, in_dollars) {
            return Err(Code::DeniedByRule.by(&limit.scope.name, why));
        }
        let context = listed.map_or(USUAL_CONTEXT, |price| price.context);
        let usual = listed.map_or(USUAL_MAX_OUTPUT, |price| price.max_output);
        let (most_input, asked) = match prompt.api {
            // The context is that of each text.
            Api::Embeddings => (prompt.most_tokens, 0),
            _ if prompt.has_media => (context, prompt.max_output.unwrap_or(usual)),
            _ => (prompt.most_tokens.min(context), prompt.max_output.unwrap_or(usual)),
        };
        let (agent, prompt) = (draft.caller().agent().name.clone(), prompt.without_settings());
        Ok(Some(
            Self { agent, prompt, price: price.ok(), most_input, asked, max_output: asked }.into(),
        ))
    }

    /// The most that it can cost.
    pub fn reserve(&self, unit: Unit) -> Amount {
        self.at_most(unit, self.max_output)
    }

    /// Sets the highest maximum that fits each room, or else the lowest that is of use.
    pub fn fit(&mut self, rooms: &[(Unit, Amount)]) {
        let fits = |output| rooms.iter().all(|(unit, room)| self.at_most(*unit, output) <= *room);
        let (mut low, mut high) = (self.prompt.least_output(self.asked), self.asked);
        while low < high {
            let middle = (low + high).div_ceil(2);
            if fits(middle) { low = middle } else { high = middle - 1 }
        }
        self.max_output = low;
    }

    /// With nothing `reported`, it has cost the most that it can.
    pub fn settle(self, reported: Option<&Reported>) -> Usage {
        let output = self.max_output * self.prompt.answers;
        let estimated = reported.is_none_or(|it| it.lacks_output);
        let reported = reported.cloned().map(|mut it| {
            it.tokens.output = if it.lacks_output { output } else { it.tokens.output };
            it
        });
        let (tokens, dollars) = match &reported {
            Some(reported) => (reported.tokens, reported.cost.or_else(|| self.dollars(reported))),
            None => (
                Tokens { input: self.most_input, output, ..Tokens::default() },
                self.most_dollars(output),
            ),
        };
        Usage {
            lowered_to: (self.max_output < self.asked).then_some(self.max_output),
            agent: self.agent,
            model: self.prompt.model,
            tokens,
            dollars: dollars.map(|dollars| (dollars * 1e9).round() / 1e9),
            estimated,
        }
    }

    fn dollars(&self, reported: &Reported) -> Option<f64> {
        let (price, asked) = self.price.as_ref()?;
        let served = reported.tier.as_deref().and_then(|tier| price.factor(tier));
        // OpenAI does not say for how long it keeps what it has written.
        let is_long = self.prompt.is_cached_long && self.prompt.api != Api::Messages;
        let long_cache_write =
            if is_long { reported.tokens.cache_write } else { reported.long_cache_write };
        Some(
            price.of(&Reported { long_cache_write, ..reported.clone() })
                * asked.max(served.unwrap_or(0.0)),
        )
    }

    fn most_dollars(&self, output: u64) -> Option<f64> {
        let ((price, factor), Prompt { is_cached_long, has_media, .. }) =
            (self.price.as_ref()?, &self.prompt);
        Some(price.at_most([self.most_input, output], *is_cached_long, *has_media) * factor)
    }

    fn at_most(&self, unit: Unit, max_output: u64) -> Amount {
        let output = max_output * self.prompt.answers;
        amount(unit, self.most_input + output, self.most_dollars(output))
    }
}

pub fn amount(unit: Unit, tokens: u64, dollars: Option<f64>) -> Amount {
    match unit {
        Unit::Tokens => Amount(u128::from(tokens) * Amount::ONE.0),
        Unit::Dollars => {
            Amount((dollars.unwrap_or(0.0).min(1e15) * Amount::ONE.0 as f64).round() as u128)
        }
    }
}

/// The error is the rest of a sentence that begins with a limit's name.
fn priced(
    listed: Option<&Arc<Price>>,
    Prompt { model, tiers, .. }: &Prompt,
    service: &str,
) -> Result<(Arc<Price>, f64), String> {
    let price = listed.ok_or_else(|| {
        format!(
            "counts dollars, and {model} has no price; the operator can add \
             prices.\"{model}\" = {{ input = …, output = … }} to [services.{service}], in dollars for a million tokens"
        )
    })?;
    let factor = |tier: &String| {
        price.factor(tier).ok_or_else(|| {
            format!(
                "counts dollars, and the tier {tier} has no price; the operator can add \
                 tiers.\"{tier}\" = FACTOR to the prices of {model} in [services.{service}]"
            )
        })
    };
    Ok((price.clone(), tiers.iter().map(factor).product::<Result<_, _>>()?))
}
