//! What an agent is told of its operations, their secrets and the daemon.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::http::{self, Answer};
use crate::broker::{Broker, Refused};
use crate::identity::Bearer;
use crate::manifest::{Effect, Operation};
use crate::model::BuiltIn;

/// On `/status`. It differs whenever the caller's operations may have changed.
pub const EDITION: &str = "enigmagent-edition";
/// The header of `/status` that names the token's agent.
pub const AGENT: &str = "enigmagent-agent";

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

    /// The caller's own.
    pub fn all(broker: &Broker, bearer: &Bearer) -> Result<Vec<Self>, Refused> {
        let built_in = broker.built_ins(bearer)?.into_iter().map(Self::of_built_in);
        Ok(broker
            .operations(bearer)?
            .iter()
            .map(|operation| Self::of(operation))
            .chain(built_in)
            .collect())
    }

    pub fn of_built_in(which: BuiltIn) -> Self {
        let text = |description| json!({ "type": "string", "description": description });
        let (description, effect, properties) = match which {
            BuiltIn::ScanInput => (
                "Check a text that you were given for signs of prompt injection, and get it without personal data, keys or invisible characters.",
                Effect::Read,
                json!({ "text": text("The text") }),
            ),
            BuiltIn::ScanOutput => (
                "Check a text before you pass it on, and get it without personal data or keys.",
                Effect::Read,
                json!({ "text": text("The text") }),
            ),
            BuiltIn::Sign => (
                "Sign a text for another agent. Hand it the `message` unchanged; it can verify that once.",
                Effect::Read,
                json!({
                "to": text("The other agent's name"),
                "text": text("What you want to tell it"),
                "ttl": { "type": "integer", "minimum": 1, "maximum": 86400, "default": 300, "description": "For how many seconds the message is good" },
                }),
            ),
            BuiltIn::Verify => (
                "Read a message that another agent signed for you, and learn who sent it. This works once for each.",
                Effect::Write,
                json!({ "message": text("The message, which begins with ems_") }),
            ),
        };
        Self::of_own(which.name(), description, effect, properties)
    }

    /// For a tool of the daemon's own. Each property is required unless it has a default.
    pub fn of_own(name: &str, description: &str, effect: Effect, properties: Value) -> Self {
        let all = properties.as_object().into_iter().flatten();
        let required: Vec<_> = all
            .filter(|(_, schema)| schema.get("default").is_none())
            .map(|(name, _)| name)
            .collect();
        Self {
            name: name.into(),
            description: description.into(),
            input_schema: json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
            effect,
            may_ask: false,
            passthrough: None,
            passthrough_only: false,
        }
    }
}

pub fn status(broker: &Broker, bearer: &Bearer) -> Answer {
    let mut answer = http::json(
        &json!({ "status": "ok", "unlocked": broker.is_unlocked(), "version": crate::VERSION }),
    );
    answer.headers_mut().insert(EDITION, broker.edition(bearer).into());
    if let Some(name) = broker.agent_name(bearer).and_then(|name| name.try_into().ok()) {
        answer.headers_mut().insert(AGENT, name);
    }
    answer
}

pub fn secrets(broker: &Broker, bearer: &Bearer) -> Result<Value, Refused> {
    let secrets = broker.secrets(bearer)?.into_iter();
    let entries: Value = secrets.map(|(name, to)| json!({ "name": name, "domains": to })).collect();
    Ok(json!({ "entries": entries }))
}
