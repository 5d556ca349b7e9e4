//! The `[approvals]` and `[suspend]` tables.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::manifest::Operation;
use crate::manifest::node::{Node, Table};
use crate::model::OperationName;

pub struct Approvals {
    pub expire_after: Duration,
    /// For each agent, with its children.
    pub max_pending: usize,
    /// How long MCP and passthrough wait, if the operator has said.
    pub wait: Option<Duration>,
    pub notify: Option<InternalCall>,
}

/// A call that the daemon makes of its own accord.
pub struct InternalCall {
    pub operation: OperationName,
    params: Map<String, Value>,
}

/// So many denials within this time suspend an agent.
#[derive(Clone, Copy)]
pub struct Burst {
    pub denials: usize,
    pub within: Duration,
}

impl Approvals {
    pub(super) fn read(node: Option<Node>, all: &[Operation]) -> Self {
        let table =
            node.and_then(|node| node.table(&["expire_after", "max_pending", "wait", "notify"]));
        let get = |key| table.as_ref().and_then(|table| table.get(key));
        Self {
            expire_after: get("expire_after")
                .and_then(|node| node.duration())
                .unwrap_or(Duration::from_secs(3600)),
            max_pending: get("max_pending").and_then(|node| node.count(1000)).unwrap_or(20),
            wait: get("wait").and_then(|node| node.duration()),
            notify: get("notify").and_then(|node| {
                let sample = [
                    ("{id}", "0123456789ab"),
                    ("{agent}", "agent"),
                    ("{operation}", "operation"),
                    ("{rule}", "rule"),
                ];
                Some(InternalCall::read(&node.table(&["operation", "params"])?, all, &sample)?.0)
            }),
        }
    }
}

impl InternalCall {
    /// `sample` has a value for each place that `params` may hold, to check them with.
    pub(super) fn read<'a>(
        table: &Table,
        all: &'a [Operation],
        sample: &[(&str, &str)],
    ) -> Option<(Self, &'a Operation)> {
        let named = table.require("operation", "\"NAME\"")?;
        let name = named.text()?.trim();
        let Some(operation) = all.iter().find(|operation| operation.name.as_str() == name) else {
            return named
                .fail("there is no such operation", "name one of those under [operations]");
        };
        if !operation.is_called_by_name() {
            return named
                .fail("only an SDK can make this call", "name an operation without `passthrough`");
        }
        let given = table.entries("params");
        for entry in given
            .iter()
            .filter(|entry| operation.params.iter().all(|param| param.name != entry.key))
        {
            entry.error(format!("{name} has no parameter `{}`", entry.key), "check its `params`");
        }
        let params =
            given.iter().filter_map(|entry| Some((entry.key.to_owned(), entry.json()?))).collect();
        let internal_call = Self { operation: operation.name.clone(), params };
        let sample = internal_call.arguments(sample);
        for param in &operation.params {
            let fault = match sample.get(&param.name) {
                Some(value) => param.schema.check(value).err(),
                None => param.is_required().then(|| " is required".to_owned()),
            };
            fault.into_iter().for_each(|fault| {
                table.node.error(
                    format!("in `{}`, `{}`{fault}", table.node.key, param.name),
                    "correct `params`",
                )
            });
        }
        Some((internal_call, operation))
    }

    pub(super) fn mentions(&self, place: &str) -> bool {
        self.arguments(&[(place, "")]) != self.arguments(&[])
    }

    /// Puts each value in its place, such as `{agent}`. Only the last may be an outsider's text.
    pub fn arguments(&self, values: &[(&str, &str)]) -> Value {
        fn fill(value: &Value, values: &[(&str, &str)]) -> Value {
            match value {
                Value::String(text) => values
                    .iter()
                    .fold(text.clone(), |text, (place, value)| text.replace(place, value))
                    .into(),
                Value::Array(items) => items.iter().map(|item| fill(item, values)).collect(),
                Value::Object(members) => members
                    .iter()
                    .map(|(key, member)| (key.clone(), fill(member, values)))
                    .collect(),
                other => other.clone(),
            }
        }
        fill(&self.params.clone().into(), values)
    }
}

impl Burst {
    pub(super) fn read(node: Node) -> Option<Self> {
        let table = node.table(&["denials", "within"])?;
        let denials = table.require("denials", "10").and_then(|node| node.count(10_000));
        Some(Self { within: table.require("within", "\"1m\"")?.duration()?, denials: denials? })
    }
}
