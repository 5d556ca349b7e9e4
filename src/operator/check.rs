//! Holding a manifest against the vault. `check`, `reload` and a daemon that starts all run this.

use std::collections::HashMap;

use super::{AgentInfo, SecretInfo};
use crate::custody::vault::Unusable;
use crate::manifest::{Location, Manifest, Problem, SecretUse, Severity};
use crate::model::{closest, quotable};
use crate::selftest;

/// Each secret that cannot go where it is wanted, each name that no agent has, and each test of an
/// agent that fails. There is no `manifest` if it has errors of its own.
pub fn vault_problems<'a>(
    manifest: Option<&Manifest>,
    uses: impl IntoIterator<Item = &'a SecretUse>,
    secrets: &[SecretInfo],
    agents: &[AgentInfo],
) -> Vec<Problem> {
    let bindings: HashMap<_, _> = secrets.iter().map(|one| (&one.name, &one.binding)).collect();
    let secret_problem = |wanted: &SecretUse| {
        let Some(binding) = bindings.get(&wanted.name) else {
            return Unusable::Missing.problem(wanted);
        };
        if let Err(why) = binding.admits(wanted) {
            return why.problem(wanted);
        }
        let (name, store) = (&wanted.name, &binding.reference.as_ref()?.store);
        (!manifest?.stores.contains_key(store)).then(|| {
            let message = format!("the secret {name} is in a store that the manifest lacks");
            wanted.at.problem(Severity::Unusable, message, format!("add a [stores.{store}] table"))
        })
    };
    let of_agents = manifest.into_iter().flat_map(|manifest| agent_problems(manifest, agents));
    uses.into_iter().filter_map(secret_problem).chain(of_agents).collect()
}

/// Whether there is anything that only the vault can answer.
pub fn needs_vault(manifest: Option<&Manifest>, uses: &[SecretUse]) -> bool {
    !vault_problems(manifest, [], &[], &[]).is_empty() || !uses.is_empty()
}

/// A misspelt name would leave an agent without its rule.
fn agent_problems(
    manifest @ Manifest { policy, .. }: &Manifest,
    agents: &[AgentInfo],
) -> Vec<Problem> {
    let names = || agents.iter().map(|agent| &agent.name);
    let problem = |at: &Location, typed: &str, fault: &str| {
        let hint = match closest(typed, names().map(|name| name.as_str())) {
            Some(near) if near != typed => format!("did you mean \"{near}\"?"),
            _ => "add that agent, or correct or remove the name; `enigmagent agent list` shows the names".into(),
        };
        at.problem(Severity::Unusable, format!("\"{}\" {fault}", quotable(typed)), hint)
    };
    let mut found = Vec::new();
    for scope in policy.scopes() {
        for glob in scope.agents.iter().filter(|glob| glob.to_string() != "*") {
            if !names().any(|name| glob.matches(name.as_str())) {
                found.push(problem(&scope.at, &glob.to_string(), "matches no agent"));
            }
        }
    }
    for rule in &policy.rules {
        for test in rule.when.iter().flat_map(|when| when.name_tests()) {
            if !names().any(|name| rule.scope.has_agent(name) && test.passes(name)) {
                let fault =
                    "matches no agent that the rule is for, and `when` tests `agent.name` for it";
                found.push(problem(&rule.scope.at, &test.text, fault));
            }
        }
    }
    for (test, name) in policy.tests.iter().filter_map(|it| Some((it, it.agent.as_ref()?))) {
        found.extend(match agents.iter().find(|agent| agent.name == *name) {
            Some(agent) => selftest::policy::failure(test, Some(&agent.allow), manifest),
            None => Some(problem(&test.at, name.as_str(), "matches no agent")),
        });
    }
    found
}
