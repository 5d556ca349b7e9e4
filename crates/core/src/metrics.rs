//! Counts and timings for Prometheus. A label is only ever an operation's name or one of our codes.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelValue, LabelValueEncoder, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};

use crate::model::{Code, OperationName, Tokens, Usage};

const SECONDS: [f64; 13] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub struct Metrics {
    registry: Registry,
    calls: Family<CallLabels, Counter>,
    refusals: Family<[(&'static str, Code); 1], Counter>,
    tokens: Family<TokenLabels, Counter>,
    dollars: Family<[(&'static str, OperationName); 1], Counter<f64, AtomicU64>>,
    duration: Histogram,
    in_flight: Gauge,
    unlocked: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct CallLabels {
    operation: OperationName,
    status: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct TokenLabels {
    operation: OperationName,
    kind: &'static str,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("enigmagent"),
            calls: Family::default(),
            refusals: Family::default(),
            tokens: Family::default(),
            dollars: Family::default(),
            duration: Histogram::new(SECONDS),
            in_flight: Gauge::default(),
            unlocked: Gauge::default(),
        };
        let Self { registry, calls, refusals, tokens, dollars, duration, in_flight, unlocked } =
            &mut metrics;
        registry.register("calls", "Calls made, by the class of the API's status", calls.clone());
        registry.register("refusals", "Requests refused or failed, by code", refusals.clone());
        registry.register("model_tokens", "Tokens that models have used", tokens.clone());
        registry.register("model_dollars", "What models have cost", dollars.clone());
        let help = "From a call's audit record to its filtered result";
        registry.register_with_unit("call_duration", help, Unit::Seconds, duration.clone());
        registry.register("calls_in_flight", "Calls that wait for an API", in_flight.clone());
        registry.register("unlocked", "1 while the vault is unlocked", unlocked.clone());
        metrics
    }
}

impl Metrics {
    pub fn count_call(&self, operation: &OperationName, status: Option<u16>, took: Duration) {
        let status = match status {
            None => "none",
            Some(..300) => "2xx",
            Some(300..400) => "3xx",
            Some(400..500) => "4xx",
            Some(500..) => "5xx",
        };
        self.calls.get_or_create(&CallLabels { operation: operation.clone(), status }).inc();
        self.duration.observe(took.as_secs_f64());
    }

    pub fn count_usage(&self, operation: &OperationName, usage: &Usage) {
        let Tokens { input, cache_read, cache_write, output, .. } = usage.tokens;
        let kinds = ["input", "cache_read", "cache_write", "output"];
        for (kind, count) in kinds.into_iter().zip([input, cache_read, cache_write, output]) {
            self.tokens
                .get_or_create(&TokenLabels { operation: operation.clone(), kind })
                .inc_by(count);
        }
        let dollars = usage.dollars.unwrap_or(0.0);
        self.dollars.get_or_create(&[("operation", operation.clone())]).inc_by(dollars);
    }

    pub fn count_refusal(&self, code: Code) {
        self.refusals.get_or_create(&[("code", code)]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, in_flight: usize, is_unlocked: bool) -> String {
        self.in_flight.set(in_flight as i64);
        self.unlocked.set(is_unlocked.into());
        let mut out = String::new();
        text::encode(&mut out, &self.registry).expect("writing to a string cannot fail");
        out
    }
}

impl EncodeLabelValue for OperationName {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        self.as_str().encode(encoder)
    }
}

impl EncodeLabelValue for Code {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        self.name().encode(encoder)
    }
}
