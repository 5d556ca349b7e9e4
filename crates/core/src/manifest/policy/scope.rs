//! Whom and what a rule or a limit is for.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::expression::Target;
use crate::manifest::Location;
use crate::manifest::node::{Node, Table};
use crate::model::{AgentName, closest};

pub struct Scope {
    /// Its `name`, or else its kind and number. Agents are told it.
    pub name: Arc<str>,
    pub at: Location,
    /// With none, it is for every agent.
    pub agents: Vec<WildMatch>,
    pub operations: Vec<WildMatch>,
}

impl Scope {
    /// A glob that matches no operation is an error: a misspelt one would protect nothing.
    pub(super) fn read(table: &Table, unnamed: String, all: &[Target]) -> Option<Self> {
        let name = table.read("name", Node::text).map(str::trim).filter(|name| !name.is_empty());
        let glob = |node: &Node| Some(WildMatch::new(node.text()?.trim()));
        let matching = |node: &Node| {
            let found = glob(node)?;
            if all.iter().any(|(name, _)| found.matches(name)) {
                return Some(found);
            }
            let near = closest(&found.to_string(), all.iter().map(|(name, _)| *name));
            let hint = near.map_or("* stands for any characters, and ? for one".into(), |near| {
                format!("did you mean \"{near}\"?")
            });
            node.fail("this matches no operation", hint)
        };
        Some(Self {
            name: name.map_or(unnamed, str::to_owned).into(),
            at: table.node.at(),
            agents: table.get("agents").map(listed).iter().flatten().filter_map(glob).collect(),
            operations: listed(table.require("operations", "[\"refund\"]")?)
                .iter()
                .filter_map(matching)
                .collect(),
        })
    }

    pub fn has_agent(&self, agent: &AgentName) -> bool {
        self.agents.is_empty() || self.agents.iter().any(|glob| glob.matches(agent.as_str()))
    }

    pub(super) fn has_operation(&self, name: &str) -> bool {
        self.operations.iter().any(|glob| glob.matches(name))
    }

    pub(super) fn among<'a>(&self, all: &[Target<'a>]) -> Vec<Target<'a>> {
        all.iter().copied().filter(|(name, _)| self.has_operation(name)).collect()
    }
}

fn listed(node: Node) -> Vec<Node> {
    let items = node.one_or_many();
    if items.is_empty() {
        node.error(
            format!("`{}` is empty, so this would apply to nothing", node.key),
            "\"*\" stands for all",
        );
    }
    items
}
