//! An operation's `capture`: a field of the API's answer that goes into the vault.

use std::time::Duration;

use super::node::Node;
use super::{Fields, Severity};
use crate::model::{Host, SecretName};

#[derive(Clone)]
pub struct Capture {
    pub field: Fields,
    pub secret: SecretName,
    pub domains: Vec<Host>,
    pub ttl: Option<Duration>,
    pub in_memory: bool,
}

impl Capture {
    /// One table, or a list of them.
    pub(super) fn read_all(node: &Node) -> Option<Vec<Self>> {
        Some(node.one_or_many().iter().filter_map(Self::read).collect())
    }

    fn read(node: &Node) -> Option<Self> {
        let table = node.table(&["field", "secret", "domain", "ttl", "scope"])?;
        let field = table.require("field", "\"token\"").and_then(|node| {
            let mut field = Fields::default();
            field.add(node.text()?.trim()).then_some(field).or_else(|| {
                node.fail("`field` is names joined by dots", "for example: \"data.token\"")
            })
        });
        let secret = table
            .require("secret", "\"NAME\"")
            .and_then(|node| node.parse("write the name alone, with no braces"));
        let domains = table.require("domain", "\"api.example.com\"").map(|node| {
            node.one_or_many()
                .iter()
                .filter_map(|node| node.parse("name the host that may receive the secret"))
                .inspect(|domain: &Host| {
                    if let Some(warning) = domain.coverage_warning() {
                        node.report(Severity::Warning, warning, "change `domain`");
                    }
                })
                .collect()
        });
        let ttl = table.read("ttl", Node::duration);
        let in_memory = table
            .read("scope", |node| node.choice(&[("vault", false), ("memory", true)]))
            .unwrap_or(false);
        Some(Self { field: field?, secret: secret?, domains: domains?, ttl, in_memory })
    }
}
