//! What narrows a grant: rules, limits, and what they know of an operation.

mod expression;
mod limit;
mod scope;
mod screen;
mod settings;

use std::sync::Arc;
use std::time::Duration;

pub use expression::Expression;
pub use limit::{Amount, Limit, LimitTerms};
pub use scope::Scope;
pub use screen::Classifier;
pub use settings::{Approvals, Burst, InternalCall};

use super::node::{Node, Table};
use super::{Effect, Operation, Param};
use crate::scan::Kinds;

pub struct Policy {
    pub rules: Vec<Arc<Rule>>,
    pub limits: Vec<Arc<Limit>>,
    pub approvals: Approvals,
    pub suspend: Option<Burst>,
    pub classifier: Option<Classifier>,
    /// Some expression loops over an agent's lists.
    pub has_loops: bool,
}

pub struct Rule {
    pub scope: Scope,
    /// With none, it always holds.
    pub when: Option<Expression>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ask,
    Deny,
}

/// The part of the policy that concerns one operation.
pub struct Guard {
    pub risk: Risk,
    /// Its answers may hold text that an outsider wrote.
    pub is_untrusted: bool,
    /// What is replaced in its answers.
    pub redact: Kinds,
    /// What its arguments may not hold.
    pub refuse: Kinds,
    /// A prompt has to reach its model, with any decoy that was planted in it.
    pub allows_decoys: bool,
    /// Every answer takes this long.
    pub latency: Option<Duration>,
    pub rules: Vec<Arc<Rule>>,
    pub limits: Vec<Arc<Limit>>,
}

pub enum Risk {
    Fixed(f64),
    Computed(Box<Expression>),
}

impl Policy {
    /// Also gives each operation its rules and limits.
    pub(super) fn read(
        [rules, limits]: [Vec<Node>; 2],
        [approvals, suspend, classifier]: [Option<Node>; 3],
        operations: &mut [Operation],
    ) -> Self {
        let mut policy = Self {
            rules: Vec::new(),
            limits: Vec::new(),
            approvals: Approvals::read(approvals, operations),
            suspend: suspend.and_then(Burst::read),
            classifier: classifier.and_then(|node| Classifier::read(node, operations)),
            has_loops: false,
        };
        policy.rules.extend(
            rules
                .iter()
                .zip(1..)
                .filter_map(|(node, n)| Rule::read(node, n, operations))
                .map(Arc::new),
        );
        for (node, number) in limits.iter().zip(1..) {
            let Some(limit) = Limit::read(node, number, operations) else { continue };
            if let Some(same) =
                policy.limits.iter().find(|earlier| earlier.identity == limit.identity)
            {
                node.error(
                    format!("this limit cannot be told from the one at {}", same.scope.at),
                    "give each a `name` of its own",
                );
            }
            policy.limits.push(Arc::new(limit));
        }
        let risks = operations.iter().filter_map(|operation| match &operation.guard.risk {
            Risk::Computed(expression) => Some(&**expression),
            Risk::Fixed(_) => None,
        });
        let conditions = policy.rules.iter().filter_map(|rule| rule.when.as_ref());
        let sums = policy.limits.iter().filter_map(|limit| limit.sum.as_ref());
        policy.has_loops = conditions.chain(sums).chain(risks).any(Expression::has_loop);
        for operation in operations {
            operation.guard.rules = policy
                .rules
                .iter()
                .filter(|rule| rule.scope.has_operation(operation))
                .cloned()
                .collect();
            operation.guard.limits = policy
                .limits
                .iter()
                .filter(|limit| limit.scope.has_operation(operation))
                .cloned()
                .collect();
        }
        policy
    }

    pub fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.rules
            .iter()
            .map(|rule| &rule.scope)
            .chain(self.limits.iter().map(|limit| &limit.scope))
    }
}

impl Rule {
    fn read(node: &Node, number: usize, all: &[Operation]) -> Option<Self> {
        let table =
            node.table(&["name", "description", "operations", "agents", "when", "verdict"])?;
        table.read("description", Node::text);
        let scope = Scope::read(&table, format!("rule {number}"), all);
        let when = table.read("when", |node| {
            let when = Expression::read(node, &["agent", "operation", "risk"])?;
            when.check_against(node, &scope.as_ref()?.among(all));
            Some(when)
        });
        let verdict = table
            .require("verdict", "\"ask\"")?
            .choice(&[("ask", Verdict::Ask), ("deny", Verdict::Deny)]);
        Some(Self { scope: scope?, when, verdict: verdict? })
    }
}

impl Guard {
    /// Whether it has all the rules, limits and refused kinds of another.
    pub fn includes(&self, other: &Self) -> bool {
        other.rules.iter().all(|rule| self.has_rule(rule))
            && other.limits.iter().all(|limit| self.has_limit(limit))
            && self.refuse.union(other.refuse) == self.refuse
    }

    pub fn has_rule(&self, rule: &Arc<Rule>) -> bool {
        self.rules.iter().any(|own| Arc::ptr_eq(own, rule))
    }

    pub fn has_limit(&self, limit: &Arc<Limit>) -> bool {
        self.limits.iter().any(|own| Arc::ptr_eq(own, limit))
    }

    pub fn asks(&self) -> bool {
        self.rules.iter().any(|rule| rule.verdict == Verdict::Ask)
    }

    pub(super) fn read(table: &Table, effect: Effect, params: &[Param]) -> Self {
        let is_passthrough =
            table.get("passthrough").is_some_and(|node| node.value.as_bool() != Some(false));
        if let Some(node) = table.get("redact").filter(|_| is_passthrough) {
            node.error(
                "an SDK gets the API's own bytes, so nothing can be redacted",
                "remove `redact`, or `passthrough`",
            );
        }
        let latency = table.read("latency", |node| match node.duration()? {
            _ if is_passthrough => node.fail(
                "a stream cannot be padded to a fixed time",
                "remove `latency`, or `passthrough`",
            ),
            _ if table.get("timeout").is_some() => {
                node.fail("`latency` is the timeout too", "remove `timeout`")
            }
            latency => Some(latency),
        });
        Self {
            risk: table.read("risk", |node| Risk::read(node, params)).unwrap_or(Risk::of(effect)),
            is_untrusted: table
                .read("untrusted", Node::flag)
                .unwrap_or(table.get("tool").is_some()),
            redact: screen::kinds(table, "redact"),
            refuse: screen::kinds(table, "refuse"),
            allows_decoys: table.read("allow_decoys", Node::flag).unwrap_or(false),
            latency,
            rules: Vec::new(),
            limits: Vec::new(),
        }
    }
}

impl Risk {
    pub const OF_WRITE: f64 = 5.0;
    pub const OF_DESTROY: f64 = 8.0;

    fn of(effect: Effect) -> Self {
        Self::Fixed(match effect {
            Effect::Read => 1.0,
            Effect::Write => Self::OF_WRITE,
            Effect::Destroy => Self::OF_DESTROY,
        })
    }

    fn read(node: &Node, params: &[Param]) -> Option<Self> {
        if node.value.is_str() {
            let expression = Expression::read(node, &[])?;
            expression.check_params(node, &[("this operation", params)]);
            return Some(Self::Computed(Box::new(expression)));
        }
        let number = node.json()?.as_f64().filter(|number| (0.0..=10.0).contains(number));
        number.map(Self::Fixed).or_else(|| {
            node.fail(
                "`risk` is a number from 0 to 10, or an expression",
                "for example: \"params.branch == 'main' ? 9 : 4\"",
            )
        })
    }
}
