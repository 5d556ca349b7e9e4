//! A service's `meter` and `prices`: how its answers report usage, and what that costs.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::node::{Node, Table};
use crate::model::{Host, Reported};

/// The largest that the providers' current models have, rounded up.
pub const USUAL_CONTEXT: u64 = 1_100_000;
/// The smallest that they have.
pub const USUAL_MAX_OUTPUT: u64 = 16_384;
/// These cost no more than the listed price.
const USUAL_TIERS: [&str; 8] = [
    "auto",
    "default",
    "flex",
    "global",
    "not_available",
    "standard",
    "standard_only",
    "unspecified",
];
/// Both Anthropic and OpenAI ask so many times the input price for a write to the cache, and for one
/// that is kept for long.
const CACHE_WRITE: f64 = 1.25;
const LONG_CACHE_WRITE: f64 = 2.0;

pub struct Meter {
    pub provider: Provider,
    /// Many APIs with OpenAI's format ignore `max_completion_tokens`.
    pub needs_max_tokens: bool,
    prices: BTreeMap<String, Arc<Price>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    OpenAi,
    Gemini,
}

/// In dollars for a million tokens.
pub struct Price {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
    audio: f64,
    long: Option<LongPrompt>,
    /// What each multiplies the price by.
    tiers: BTreeMap<String, f64>,
    pub context: u64,
    pub max_output: u64,
}

/// The prices of a whole call whose prompt has `over` so many tokens.
struct LongPrompt {
    over: u64,
    input: f64,
    output: f64,
}

impl Meter {
    pub(super) fn read(table: &Table, host: &Host) -> Option<Self> {
        let providers = [
            ("anthropic", Provider::Anthropic),
            ("openai", Provider::OpenAi),
            ("gemini", Provider::Gemini),
        ];
        let settings = ["prices", "output_limit"].into_iter().filter_map(|key| table.get(key));
        for node in settings.filter(|_| table.get("meter").is_none()) {
            node.error(
                format!("`{}` needs a `meter`", node.key),
                "add meter = \"openai\", \"anthropic\" or \"gemini\"",
            );
        }
        let provider = table.read("meter", |node| node.choice(&providers))?;
        let price = |node: &Node| Some((node.key.to_owned(), Arc::new(Price::read(node)?)));
        let host = host.as_str();
        let is_openais = host == "api.openai.com"
            || [".api.openai.com", ".openai.azure.com"].iter().any(|end| host.ends_with(end));
        let names = [("max_tokens", true), ("max_completion_tokens", false)];
        let needs_max_tokens =
            table.read("output_limit", |node| node.choice(&names)).unwrap_or(!is_openais);
        Some(Self {
            provider,
            needs_max_tokens,
            prices: table.entries("prices").iter().filter_map(price).collect(),
        })
    }

    /// A name with a date at its end has the price of the name without, unless it has its own.
    pub fn price(&self, model: &str) -> Option<&Arc<Price>> {
        static DATE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("-[0-9]{4}-?[0-9]{2}-?[0-9]{2}$").expect("it is valid"));
        self.prices.get(model).or_else(|| self.prices.get(&*DATE.replace(model, "")))
    }
}

impl Price {
    fn read(node: &Node) -> Option<Self> {
        let table = node.table(&[
            "input",
            "output",
            "cache_read",
            "cache_write",
            "audio",
            "long",
            "tiers",
            "context",
            "max_output",
        ])?;
        let rates = |table: &Table| {
            let [input, output] =
                ["input", "output"].map(|key| table.require(key, "3.0").and_then(|it| rate(&it)));
            input.zip(output)
        };
        let count = |node: &Node| node.count(1 << 30).map(|count| count as u64);
        let long = table.read("long", |node| {
            let table = node.table(&["over", "input", "output"])?;
            let (over, (input, output)) =
                (count(&table.require("over", "200000")?)?, rates(&table)?);
            Some(LongPrompt { over, input, output })
        });
        let tier = |node: &Node| Some((node.key.to_lowercase(), rate(node)?));
        let (input, output) = rates(&table)?;
        if long.as_ref().is_some_and(|long| long.input < input || long.output < output) {
            node.error("a long prompt cannot cost less than a short one", "correct `long`");
        }
        let context = table.read("context", count).unwrap_or(USUAL_CONTEXT);
        if long.as_ref().is_some_and(|long| long.over >= context) {
            node.error(
                "a long prompt would not fit in `context`",
                "raise `context`, or remove `long`",
            );
        }
        Some(Self {
            input,
            output,
            cache_read: table.read("cache_read", rate).unwrap_or(input),
            cache_write: table.read("cache_write", rate).unwrap_or(input * CACHE_WRITE),
            audio: table.read("audio", rate).unwrap_or(input),
            long,
            tiers: table.entries("tiers").iter().filter_map(tier).collect(),
            context,
            max_output: table.read("max_output", count).unwrap_or(USUAL_MAX_OUTPUT),
        })
    }

    /// `None` if that tier has no price.
    pub fn factor(&self, tier: &str) -> Option<f64> {
        let tier = tier.to_lowercase();
        self.tiers.get(&tier).copied().or(USUAL_TIERS.contains(&tier.as_str()).then_some(1.0))
    }

    /// In dollars, at the usual tier.
    pub fn of(&self, Reported { tokens, long_cache_write, audio, .. }: &Reported) -> f64 {
        let more = |count: &u64, rate: f64, usual: f64| *count as f64 * (rate - usual).max(0.0);
        let prompt = tokens.input as f64 * self.input
            + tokens.cache_read as f64 * self.cache_read
            + tokens.cache_write as f64 * self.cache_write
            + more(long_cache_write, self.input * LONG_CACHE_WRITE, self.cache_write)
            + more(audio, self.audio, self.input);
        self.with_output(prompt, tokens.prompt(), tokens.output)
    }

    /// The most that so many tokens can cost, however the prompt is cached.
    pub fn at_most(
        &self,
        [prompt, output]: [u64; 2],
        is_cached_long: bool,
        has_media: bool,
    ) -> f64 {
        let write =
            self.cache_write.max(if is_cached_long { self.input * LONG_CACHE_WRITE } else { 0.0 });
        let sound = if has_media { (self.audio - self.input).max(0.0) } else { 0.0 };
        let dearest = self.input.max(self.cache_read).max(write) + sound;
        self.with_output(prompt as f64 * dearest, prompt, output)
    }

    /// The prices of the cache rise in step with that of input.
    fn with_output(&self, prompt_cost: f64, prompt: u64, output: u64) -> f64 {
        let (rise, rate) = match self.long.as_ref().filter(|long| prompt > long.over) {
            Some(long) if self.input > 0.0 => (long.input / self.input, long.output),
            _ => (1.0, self.output),
        };
        (prompt_cost * rise + output as f64 * rate) / 1e6
    }
}

fn rate(node: &Node) -> Option<f64> {
    let number = node.json()?.as_f64().filter(|number| (0.0..1e9).contains(number));
    number.or_else(|| {
        node.fail(format!("`{}` must be a number, and not negative", node.key), "for example: 3.75")
    })
}
