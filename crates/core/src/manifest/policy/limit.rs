//! A `[[limits]]` table: so many calls, or so much of something, in any stretch of time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::expression::{Expression, Target};
use super::scope::Scope;
use crate::manifest::node::Node;

pub struct Limit {
    pub scope: Scope,
    /// With none, each call counts as one.
    pub sum: Option<Expression>,
    /// If `sum` is what a model has used.
    pub usage: Option<Unit>,
    pub max: Amount,
    pub per: Duration,
    /// All its agents draw on one budget.
    pub is_shared: bool,
    /// Its name, or else its terms. No two limits may have the same.
    pub identity: Arc<str>,
    pub terms: Arc<LimitTerms>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Dollars,
    Tokens,
}

/// All that decides what a limit counts. It is stored, to tell which limit an edited one replaces.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LimitTerms {
    pub name: Option<Arc<str>>,
    pub operations: BTreeSet<String>,
    pub agents: BTreeSet<String>,
    pub sum: Option<String>,
    /// In milliseconds.
    pub per: i64,
    pub is_shared: bool,
}

impl LimitTerms {
    /// `None` for the identity of a limit that has a name.
    pub fn of_identity(identity: &str) -> Option<Self> {
        let ([operations, agents], sum, per, is_shared) = serde_json::from_str(identity).ok()?;
        Some(Self { name: None, operations, agents, sum, per, is_shared })
    }

    pub fn identity(&self) -> Arc<str> {
        let Self { name, operations, agents, sum, per, is_shared } = self;
        let unnamed = || json!([[operations, agents], sum, per, is_shared]);
        name.as_ref().map_or_else(unnamed, |name| json!([name])).to_string().into()
    }
}

/// In billionths, so that sums of decimals are exact.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(pub u128);

impl Limit {
    pub(super) fn read(node: &Node, number: usize, all: &[Target]) -> Option<Self> {
        let table = node.table(&[
            "name",
            "description",
            "operations",
            "agents",
            "sum",
            "max",
            "per",
            "shared",
        ])?;
        table.read("description", Node::text);
        let scope = Scope::read(&table, format!("limit {number}"), all);
        let mut usage = None;
        let sum = table.read("sum", |node| {
            let sum = Expression::read(node, &["usage"])?;
            match sum.text.as_str() {
                "usage.dollars" => usage = Some(Unit::Dollars),
                "usage.tokens" => usage = Some(Unit::Tokens),
                _ if sum.reads_variable("usage") => node.error(
                    "`usage` can only be summed as it is",
                    "write \"usage.dollars\" or \"usage.tokens\"",
                ),
                _ => sum.check_params(node, &scope.as_ref()?.among(all)),
            }
            Some(sum)
        });
        let max = table.require("max", "100").and_then(|node| {
            Amount::of(&node.json()?).or_else(|| {
                node.fail(
                    "`max` must be a number, and not negative",
                    "for example: 100, with no quotes",
                )
            })
        });
        let per = table.require("per", "\"1d\"").and_then(|node| node.duration());
        let is_shared = table.read("shared", Node::flag).unwrap_or(false);
        let (scope, per) = (scope?, per?);
        let [operations, agents] = [&scope.operations, &scope.agents]
            .map(|globs| globs.iter().map(ToString::to_string).collect());
        let terms = Arc::new(LimitTerms {
            name: table.get("name").map(|_| scope.name.clone()),
            operations,
            agents,
            sum: sum.as_ref().map(|sum| sum.text.replace(' ', "")),
            per: per.as_millis() as i64,
            is_shared,
        });
        Some(Self {
            scope,
            sum,
            usage,
            max: max?,
            per,
            is_shared,
            identity: terms.identity(),
            terms,
        })
    }
}

impl Amount {
    pub const ONE: Self = Self(1_000_000_000);

    /// `None` unless it is a number from 0 to 2^64. No amount above zero is rounded to zero.
    pub fn of(value: &Value) -> Option<Self> {
        if let Some(whole) = value.as_u64() {
            return Some(Self(u128::from(whole) * Self::ONE.0));
        }
        let number = value.as_f64().filter(|number| (0.0..=u64::MAX as f64).contains(number))?;
        let fraction = (number.fract() * Self::ONE.0 as f64).round() as u128;
        Some(Self((number as u128 * Self::ONE.0 + fraction).max((number > 0.0).into())))
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = format!("{}.{:09}", self.0 / Self::ONE.0, self.0 % Self::ONE.0);
        f.write_str(digits.trim_end_matches('0').trim_end_matches('.'))
    }
}
