//! What narrows a grant: rules, limits, and what they know of an operation.

mod classifier;
mod expression;
mod guard;
mod limit;
mod scope;
mod settings;
mod taint;
mod test;

use std::sync::Arc;

pub use classifier::Classifier;
pub use expression::{Expression, IsKnown};
pub use guard::{Guard, Risk, Rule, Verdict};
pub use limit::{Amount, Limit, LimitTerms, Unit};
pub use scope::Scope;
pub use settings::{Approvals, Burst, InternalCall};
pub use taint::Taint;
pub use test::{Expect, PolicyTest, TestCall};

use super::node::Node;
use super::{Location, Operation, Protocol};

pub struct Policy {
    pub rules: Vec<Arc<Rule>>,
    pub limits: Vec<Arc<Limit>>,
    pub tests: Vec<PolicyTest>,
    pub taint: Taint,
    pub approvals: Approvals,
    pub suspend: Option<Burst>,
    pub classifier: Option<Classifier>,
    /// Some expression loops over an agent's lists.
    pub has_loops: bool,
}

impl Policy {
    /// Also gives each operation its rules and limits.
    pub(super) fn read(
        [rules, limits, tests]: [Vec<Node>; 3],
        [taint, approvals, suspend, classifier]: [Option<Node>; 4],
        main_file: Location,
        operations: &mut [Operation],
    ) -> Self {
        let mut policy = Self {
            rules: Vec::new(),
            limits: Vec::new(),
            tests: (tests.iter().zip(1..))
                .filter_map(|(node, number)| PolicyTest::read(node, number, operations))
                .collect(),
            taint: Taint::read(taint, main_file, operations),
            approvals: Approvals::read(approvals, operations),
            suspend: suspend.and_then(Burst::read),
            classifier: classifier.and_then(|node| Classifier::read(node, operations)),
            has_loops: false,
        };
        policy.taint.note_asking(operations);
        let all: Vec<_> =
            operations.iter().map(|one| (one.name.as_str(), &one.params[..])).collect();
        for (node, number) in rules.iter().zip(1..) {
            let Some(rule) = Rule::read(node, number, &all) else { continue };
            for (variable, protocol, name) in
                [("git", Protocol::GitPush, "git-push"), ("graphql", Protocol::Graphql, "graphql")]
            {
                let speaks_it = |it: &Operation| {
                    it.protocol() == Some(protocol) && rule.scope.has_operation(it.name.as_str())
                };
                if rule.when.as_ref().is_some_and(|it| it.reads_variable(variable))
                    && !operations.iter().any(speaks_it)
                {
                    node.error(
                        format!("`when` reads `{variable}`, and none of its operations has that protocol"),
                        format!("add protocol = \"{name}\" to the operation"),
                    );
                }
            }
            policy.rules.push(Arc::new(rule));
        }
        for (node, number) in limits.iter().zip(1..) {
            let Some(limit) = Limit::read(node, number, &all) else { continue };
            if let Some(same) =
                policy.limits.iter().find(|earlier| earlier.identity == limit.identity)
            {
                node.error(
                    format!("this limit cannot be told from the one at {}", same.scope.at),
                    "give each a `name` of its own",
                );
            }
            let is_metered = |it: &Operation| {
                it.service.meter.is_some() && limit.scope.has_operation(it.name.as_str())
            };
            if limit.usage.is_some() && !operations.iter().any(is_metered) {
                node.error(
                    "`sum` reads `usage`, and none of its operations is metered",
                    "add meter = \"openai\", \"anthropic\" or \"gemini\" to the service",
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
                .filter(|rule| rule.scope.has_operation(operation.name.as_str()))
                .cloned()
                .collect();
            operation.guard.limits = policy
                .limits
                .iter()
                .filter(|limit| limit.scope.has_operation(operation.name.as_str()))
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
