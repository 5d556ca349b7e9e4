//! Changes that time makes.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Applied, Editor};
use crate::audit::Action;
use crate::custody::vault::{Content, Effect, Entry, Version};
use crate::identity::Agent;
use crate::operator::Reply;

impl Editor<'_> {
    /// Wipes every value whose time has passed. A secret stays, unusable, while its previous value
    /// can still be brought back.
    pub fn expire_secrets(&mut self) -> Applied {
        let (mut secrets, mut effect, clock) = (Vec::new(), Effect::None, &self.content.clock);
        self.content.secrets.retain(|name, entry| {
            if !entry.versions().any(|version| version.is_due_for_wiping(clock)) {
                return true;
            }
            secrets.push(name.clone());
            if entry.versions().any(|version| !version.in_memory) {
                effect = Effect::Retires;
            }
            entry.previous.take_if(|old| old.has_lapsed() || old.is_due_for_wiping(clock));
            if entry.current.is_due_for_wiping(clock) {
                let in_memory = entry.current.in_memory;
                entry.current = Version { in_memory, ..entry.current.lapsed(clock) };
            }
            !entry.current.has_lapsed() || entry.previous.is_some()
        });
        Applied { action: Action::SecretExpire { secrets }, reply: Reply::Done, effect }
    }

    /// Moves back each deadline that was set while the clock was ahead.
    pub fn correct_times(&mut self) {
        let clock = &self.content.clock;
        let correct = |set: &mut Timestamp, deadline: Option<&mut Timestamp>| {
            if let Some((deadline, by)) = deadline.zip(clock.correction(*set)) {
                (*set, *deadline) = (*set - by, *deadline - by);
            }
        };
        for Entry { current, previous, .. } in self.content.secrets.values_mut() {
            for Version { updated, binding, .. } in std::iter::once(current).chain(previous) {
                correct(updated, binding.expires.as_mut());
            }
        }
        for agent in self.content.agents.values_mut() {
            let Agent { issued, pass, temporary_grants, .. } = Arc::make_mut(agent);
            correct(issued, pass.expires.as_mut());
            for grant in temporary_grants {
                grant.since.iter_mut().for_each(|since| correct(since, Some(&mut grant.until)));
            }
        }
    }
}

/// Whether [`Editor::correct_times`] has anything to do.
pub fn has_false_times(content: &Content) -> bool {
    let versions = content.secrets.values().flat_map(Entry::versions);
    let of_secrets = versions.filter_map(|it| it.binding.expires.and(Some(it.updated)));
    let of_agents = content.agents.values().flat_map(|agent| {
        let of_grants = agent.temporary_grants.iter().filter_map(|grant| grant.since);
        of_grants.chain(agent.pass.expires.and(Some(agent.issued)))
    });
    of_secrets.chain(of_agents).any(|set| content.clock.correction(set).is_some())
}
