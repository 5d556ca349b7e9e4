//! The `[taint]` table, which sets up the built-in rule for agents that have read untrusted text.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Rule, Scope, Verdict};
use crate::manifest::node::Node;
use crate::manifest::{Effect, Location, Operation, Vouches};

pub struct Taint {
    /// `None` if the operator leaves it to their own rules. The gate knows when it holds.
    pub rule: Option<Rule>,
    /// The values that every task knows.
    pub known: Arc<BTreeSet<String>>,
    /// The groups whose vouched fields could give back what an agent has written.
    pub vouching_groups: BTreeSet<Arc<str>>,
}

impl Taint {
    /// Whether this is the built-in rule, and not one of the operator's.
    pub fn has_rule(&self, rule: &Rule) -> bool {
        self.rule.as_ref().is_some_and(|own| std::ptr::eq(own, rule))
    }

    /// `at` stands for the place of a table that is not there.
    pub(super) fn read(node: Option<Node>, at: Location, operations: &[Operation]) -> Self {
        let table = node.and_then(|node| node.table(&["verdict", "known"]));
        let verdicts =
            [("ask", Some(Verdict::Ask)), ("deny", Some(Verdict::Deny)), ("allow", None)];
        let verdict = table.as_ref().and_then(|it| it.read("verdict", |it| it.choice(&verdicts)));
        let value = |node: &Node| match node.json()? {
            serde_json::Value::Number(number) if !number.is_f64() => Some(number.to_string()),
            _ => node.text().map(|text| text.trim().to_owned()),
        };
        let scope = Scope {
            name: "taint".into(),
            at: node.map_or(at, |node| node.at()),
            agents: Vec::new(),
            operations: Vec::new(),
        };
        let vouching =
            operations.iter().filter(|it| it.labels.vouches.iter().any(Vouches::may_be_written));
        Self {
            rule: (verdict.unwrap_or(Some(Verdict::Ask))).map(|verdict| Rule {
                scope,
                when: None,
                verdict,
            }),
            known: Arc::new(table.iter().flat_map(|it| it.each("known", value)).collect()),
            vouching_groups: vouching.map(|it| it.service.group.clone()).collect(),
        }
    }

    /// Notes each operation of which the rule could hold a call.
    pub(super) fn note_asking(&self, operations: &[Operation]) {
        let asks = self.rule.as_ref().is_some_and(|rule| rule.verdict == Verdict::Ask);
        if asks && operations.iter().any(|it| it.guard.is_untrusted) {
            let concerned =
                operations.iter().filter(|it| it.effect != Effect::Read || it.has_targets());
            concerned.for_each(Operation::note_asking);
        }
    }
}
