//! The part of a draft that concerns a `meter`.

use std::borrow::Cow;

use super::passthrough::members;
use super::protocol::prompt::{Api, Prompt, Route};
use super::protocol::usage::UsageReader;
use super::{Draft, Payload, Wire, arguments, json};
use crate::manifest::{Encoding, Field, Home, Meter, Template};
use crate::model::{Refusal, without_bom};

#[derive(Default)]
pub enum Cost {
    #[default]
    None,
    /// Its service has a meter, which cannot read this call.
    Unknown,
    Model(Box<Prompt>),
}

impl Cost {
    /// About how many bytes it takes in memory.
    pub(super) fn weight(&self) -> usize {
        let Self::Model(prompt) = self else { return 0 };
        prompt.settings().map(arguments::weight).sum()
    }
}

impl<'a> Draft<'a> {
    pub(super) fn read_cost(&mut self) -> Result<(), Refusal> {
        let limits = &self.manifest.listen;
        let Some(meter) = self.meter() else { return Ok(()) };
        let target = self.target.with_names();
        let target = String::from_utf8_lossy(&target);
        let path = target.split('?').next().unwrap_or_default();
        let body = self.body_bytes().filter(|_| self.operation.encoding == Encoding::Json);
        self.cost = match (Route::of(meter.provider, &self.operation.method, path), body) {
            _ if self.is_websocket => Cost::Unknown,
            (Route::Free, _) => Cost::None,
            (Route::Model(api), Some(body)) if !self.is_compressed() => {
                let reader = json::Reader::for_body(self.operation, limits);
                let parsed = members(without_bom(body))?.into_iter().map(|(key, text)| {
                    let parse = || reader.parse(text.get().as_bytes()).map(Cow::Owned);
                    let value =
                        self.argument_at(&key).map_or_else(parse, |it| Ok(Cow::Borrowed(it)));
                    Ok((key, value?))
                });
                let parsed = parsed.collect::<Result<Vec<_>, Refusal>>()?;
                let mut prompt = Prompt::read(api, path, &parsed, body.len())?;
                if api == Api::Chat && meter.needs_max_tokens {
                    prompt.bound_also("max_tokens");
                }
                Cost::Model(prompt.into())
            }
            _ => Cost::Unknown,
        };
        Ok(())
    }

    /// Its own service's, or that of an operation that it falls under.
    pub fn meter(&self) -> Option<&'a Meter> {
        self.matches().find_map(|found| found.operation.service.meter.as_ref())
    }

    pub fn cost(&self) -> &Cost {
        &self.cost
    }

    /// Has a model keep to this maximum, and report its usage.
    pub fn bound_output(&mut self, max_output: u64) {
        let (Cost::Model(prompt), Some(body)) = (&self.cost, self.body_bytes()) else { return };
        let (given, mut splices) = (members(without_bom(body)).unwrap_or_default(), Vec::new());
        let inside = body.iter().position(|byte| *byte == b'{').map_or(0, |at| at + 1);
        for (key, value) in prompt.edits(max_output) {
            let old = given.iter().find(|(name, _)| *name == key).map(|(_, text)| text.get());
            splices.push(match old {
                Some(old) => {
                    let start = old.as_ptr().addr() - body.as_ptr().addr();
                    (start..start + old.len(), value.to_string())
                }
                None => (inside..inside, format!("{}:{value},", serde_json::json!(key))),
            });
        }
        self.hides_usage = prompt.lacks_usage;
        if let (Payload::Given(bytes), false) = (&self.body, splices.is_empty()) {
            let mut copy = Wire::with_limit(usize::MAX);
            copy.raw(bytes);
            self.body = Payload::Built(copy);
        }
        splices.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        if let Payload::Built(wire) = &mut self.body {
            splices.into_iter().for_each(|(range, text)| wire.splice(range, &text));
        }
    }

    pub fn usage_reader(&self) -> Option<Box<UsageReader>> {
        let Cost::Model(prompt) = &self.cost else { return None };
        Some(UsageReader::new(prompt.api, self.hides_usage).into())
    }

    /// With nothing where its secrets go.
    fn body_bytes(&self) -> Option<&[u8]> {
        match &self.body {
            Payload::Built(wire) => Some(wire.without_secrets()),
            Payload::Given(bytes) => Some(bytes),
            Payload::Streamed => None,
        }
    }

    /// The argument that is this member of the body, and so has been parsed already.
    fn argument_at(&self, key: &str) -> Option<&serde_json::Value> {
        let is_it = |field: &&Field| field.home == Home::Body && field.keys == [key];
        match self.operation.fields().iter().find(is_it)?.template {
            Template::Argument(index) => self.arguments.get(index),
            _ => None,
        }
    }
}
