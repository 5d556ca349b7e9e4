//! What an agent is told of an operation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::manifest::{Effect, Operation};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Described {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
    pub effect: Effect,
    /// A rule may hold a call of it for an approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_ask: bool,
    /// The method and path that an SDK reaches it by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passthrough: Option<String>,
    /// It cannot be called by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passthrough_only: bool,
}

impl Described {
    pub fn of(operation: &Operation) -> Self {
        let Operation { method, service, .. } = operation;
        Self {
            name: operation.name.to_string(),
            description: operation.description.clone(),
            input_schema: operation.input_schema(),
            effect: operation.effect,
            passthrough_only: !operation.is_called_by_name(),
            may_ask: operation.may_ask(),
            passthrough: (operation.passthrough.as_ref())
                .map(|own| format!("{method} /proxy/{}{}", service.name, own.written)),
        }
    }

    pub fn all(operations: &[Arc<Operation>]) -> Vec<Self> {
        operations.iter().map(|operation| Self::of(operation)).collect()
    }
}
