//! A rule, and the part of the policy that concerns one operation.

use std::sync::Arc;
use std::time::Duration;

use super::expression::{Expression, Target};
use super::limit::Limit;
use super::scope::Scope;
use crate::manifest::node::{Node, Table};
use crate::manifest::{Effect, Param};
use crate::scan::{Kind, Kinds};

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

impl Rule {
    pub(super) fn read(node: &Node, number: usize, all: &[Target]) -> Option<Self> {
        let table =
            node.table(&["name", "description", "operations", "agents", "when", "verdict"])?;
        table.read("description", Node::text);
        let scope = Scope::read(&table, format!("rule {number}"), all);
        let when = table.read("when", |node| {
            let when = Expression::read(node, &["agent", "operation", "risk", "git", "graphql"])?;
            when.check_params(node, &scope.as_ref()?.among(all));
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

    pub(in crate::manifest) fn read(table: &Table, effect: Effect, params: &[Param]) -> Self {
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
            redact: kinds(table, "redact"),
            refuse: kinds(table, "refuse"),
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

/// A list of kinds, or "all".
fn kinds(table: &Table, key: &str) -> Kinds {
    let one = |node: &Node| match node.text()?.trim() {
        word if word.eq_ignore_ascii_case("all") => Some(Kind::ALL.to_vec()),
        _ => node.parse("for example: [\"email\", \"card\"], or \"all\"").map(|kind| vec![kind]),
    };
    let Some(node) = table.get(key) else { return Kinds::NONE };
    node.one_or_many().iter().filter_map(one).flatten().collect()
}
