//! Replacing the manifest of a running daemon.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::open::Open;
use super::{Operator, OperatorError, Reply, vault_problems};
use crate::audit::Event;
use crate::manifest::{self, Loaded, Manifest, Problem, Severity};
use crate::model::RequestContext;
use crate::selftest;
use crate::sys::Key;

/// A manifest that `check` would pass, and what the operator should know of it.
struct Checked {
    manifest: Manifest,
    warnings: Vec<String>,
}

impl Operator {
    /// Reads the manifest again. Calls in flight keep the old one, and so does everyone if `check`
    /// would fail. A signal brings neither a key nor a request.
    pub fn reload(
        &mut self,
        order: Option<(&Key, &RequestContext)>,
    ) -> Result<Reply, OperatorError> {
        let (old, (key, context)) = (self.serving()?.broker.manifest(), order.unzip());
        let checked = self.read_manifest(&old, key).inspect_err(|error| {
            tracing::error!("{error}");
            let _ = self.audit.write(&Event::ReloadFailed { context });
        });
        let Checked { manifest: new, warnings } = checked?;
        let changes = new.outline.changes_since(&old.outline);
        self.audit.write(&Event::Reload { context, changes: &changes })?;
        self.audit.set_retention(new.retention);
        self.serving()?.publish(self.open.as_ref(), Arc::new(new));

        warnings.iter().flat_map(|text| text.lines()).for_each(|line| tracing::warn!("{line}"));
        tracing::info!("reloaded the manifest, with {} changes", changes.len());
        Ok(Reply::Reloaded { changes, warnings })
    }

    /// A daemon starts and unlocks in spite of these, or `agent rm` and a secret that expires could
    /// keep it from coming back.
    pub(super) fn log_vault_problems(&self) {
        let (Some(open), Some(serving)) = (&self.open, &self.serving) else { return };
        let manifest = serving.broker.manifest();
        let uses = manifest.secrets_by_service.iter().flatten();
        let found = vault_problems(Some(&manifest), uses, &open.secrets(), &open.agents());
        let failures = selftest::policy::failures(&manifest);
        BTreeSet::from_iter(found.into_iter().chain(failures)).iter().for_each(Problem::log);
    }

    fn read_manifest(
        &mut self,
        old: &Manifest,
        key: Option<&Key>,
    ) -> Result<Checked, OperatorError> {
        let loaded = manifest::load(&self.layout);
        let checked = match (key, &self.open) {
            (Some(key), _) => self.with_vault(key, |open| check(loaded, old, open)),
            (None, Some(open)) => check(loaded, old, open),
            (None, None) => Err(OperatorError::LockedReload),
        }?;
        let new = &checked.manifest;
        // Turning raw resolution off needs no restart: its door then refuses everything.
        if !new.listen.has_sockets_of(&old.listen)
            || new.resolve.is_some() && new.resolve != old.resolve
        {
            return Err(OperatorError::NeedsRestart);
        }
        Ok(checked)
    }
}

fn check(loaded: Loaded, old: &Manifest, open: &Open) -> Result<Checked, OperatorError> {
    let Loaded { manifest, mut problems, secrets } = loaded;
    problems.extend(vault_problems(manifest.as_ref(), &secrets, &open.secrets(), &open.agents()));
    problems.extend(manifest.iter().flat_map(selftest::policy::failures));
    let manifest = (manifest.filter(|_| problems.count(Severity::Unusable) == 0))
        .ok_or_else(|| OperatorError::BadManifest(problems.to_string()))?;
    let warnings =
        problems.iter().map(ToString::to_string).chain(gains(old, &manifest, open)).collect();
    Ok(Checked { manifest, warnings })
}

/// A glob covers operations that did not exist when it was granted.
fn gains(old: &Manifest, new: &Manifest, open: &Open) -> Vec<String> {
    let added = &new.operation_names() - &old.operation_names();
    let agents = open.vault.content().agents.values();
    let gained =
        agents.map(|agent| (&agent.name, Vec::from_iter(agent.held_among(&added, open.clock()))));
    (gained.filter(|(_, operations)| !operations.is_empty()))
        .map(|(agent, operations)| format!("The agent {agent} gains {}.", operations.join(", ")))
        .collect()
}
