//! The outside classifier that judges untrusted answers.

use serde_json::{Map, Value};

use super::Expression;
use super::settings::InternalCall;
use crate::manifest::Operation;
use crate::manifest::node::Node;

/// An operation that judges the data of every `untrusted` one.
pub struct Classifier {
    pub internal_call: InternalCall,
    when: Expression,
}

impl Classifier {
    pub(super) fn read(node: Node, all: &[Operation]) -> Option<Self> {
        let table = node.table(&["operation", "params", "when"])?;
        let (internal_call, operation) =
            InternalCall::read(&table, all, &[("{text}", "Some text.")])?;
        if !internal_call.mentions("{text}") {
            node.error("no parameter takes the text", "for example: params.input = \"{text}\"");
        }
        if !operation.returns.has_data() {
            node.error(
                format!("{} returns no data to judge by", operation.name),
                "give it `returns`, such as [\"score\"]",
            );
        }
        let when = table.require("when", "\"data.score > 0.9\"")?;
        let expression = Expression::read(&when, &["data"])?;
        expression.check_params(&when, &[("the answer", &[])]);
        Some(Self { internal_call, when: expression })
    }

    /// Whether its answer says that the text is an injection. `None` if it says neither.
    pub fn accuses(&self, data: &Value) -> Option<bool> {
        let none = Map::new();
        let arguments = none.iter().map(|(name, value)| (name.as_str(), value));
        self.when.evaluate(arguments, |_| Some(data.clone()))?.as_bool()
    }
}
