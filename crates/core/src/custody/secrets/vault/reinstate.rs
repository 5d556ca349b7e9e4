//! Making a copy the current vault on purpose: a backup, or what is left after an accident.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use super::anchor::{AgentMarks, Anchor, Mark};
use super::{
    BACKUP, CarriedState, Content, FILE, Header, LARGEST, Sealed, Vault, VaultError, format,
};
use crate::identity::Token;
use crate::model::AgentName;
use crate::sys::{Dir, Key, Layout, Lock};

/// Which of the copy's tokens go on working.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tokens {
    /// Those that the anchor shows to be in force still.
    Vouched,
    All,
}

pub struct Replacement<'a> {
    pub copy: &'a Sealed,
    /// What `copy` opened to under `key`.
    pub content: Content,
    pub key: &'a Key,
    pub tokens: Tokens,
    /// Agents that have been suspended since, and stay so.
    pub suspended: BTreeSet<AgentName>,
    /// How far the audit log's checkpoint has got.
    pub audit: u64,
    /// For the names of the files that it replaces.
    pub suffix: &'a str,
}

pub struct Reinstated {
    pub revision: u64,
    pub secrets: usize,
    /// Agents that need a new token.
    pub disabled: Vec<AgentName>,
    /// Where the replaced files are now.
    pub kept: Vec<PathBuf>,
}

impl Vault {
    /// The files that [`Self::reinstate`] has kept. They hold secrets that may be retired by now.
    pub fn replaced_files(layout: &Layout) -> Vec<PathBuf> {
        let names = Dir::open(&layout.vault()).and_then(|dir| dir.list()).unwrap_or_default();
        names
            .iter()
            .filter(|name| name.contains(".replaced-"))
            .map(|name| layout.vault().join(name))
            .collect()
    }

    pub fn reinstate(
        layout: &Layout,
        replacement: Replacement,
        _: &Lock,
    ) -> Result<Reinstated, VaultError> {
        let Replacement { copy, mut content, key, tokens, suspended, audit, suffix } = replacement;
        let (state, dir) = (Dir::open(&layout.state)?, Dir::create(&layout.vault())?);
        let old = Anchor::read(&state).ok();
        let marks = AgentMarks::new(&content);
        let mut disabled = Vec::new();
        for agent in content.agents.values_mut().filter(|_| tokens == Tokens::Vouched) {
            if !old.as_ref().is_some_and(|anchor| anchor.vouches_for(agent, &marks)) {
                let agent = Arc::make_mut(agent);
                (agent.pass.digest, agent.needs_token) = (Token::for_agent().digest(), true);
                disabled.push(agent.name.clone());
            }
        }

        for agent in content.agents.values_mut().filter(|agent| suspended.contains(&agent.name)) {
            Arc::make_mut(agent).suspended = true;
        }
        let agents = content.agents.values();
        let counters =
            agents.map(|it| (it.name.clone(), (it.clearances, it.resumptions))).collect();
        let carried = content.state.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        content.state = Some(Arc::new(CarriedState { counters, ..carried }));

        let mut kept = Vec::new();
        for name in [FILE, BACKUP] {
            match dir.read(name, LARGEST) {
                Ok(bytes) => dir.replace(&format!("{name}{suffix}"), &bytes)?,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => return Err(error.into()),
            }
            kept.push(dir.path(&format!("{name}{suffix}")));
        }

        let revision = copy
            .header()
            .revision
            .max(old.as_ref().map_or(0, |anchor| anchor.revision))
            .saturating_add(1);
        let bytes = format::seal(
            &Header::new(revision, audit, copy.header().slots.clone(), &content, key),
            &content,
            key,
        );
        let next = Anchor::of(Mark::of_file(&bytes, key), revision, &content);
        old.map_or_else(|| next.clone(), |old| old.or(&next)).write(&state)?;
        dir.replace(FILE, &bytes)?;
        dir.replace(BACKUP, &bytes)?;
        next.write(&state)?;
        Ok(Reinstated {
            revision: copy.header().revision,
            secrets: content.secrets.len(),
            disabled,
            kept,
        })
    }
}
