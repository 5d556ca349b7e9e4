//! Replacing the manifest of a running daemon.

use std::sync::Arc;

use super::{Operator, OperatorError, Reply};
use crate::audit::Event;
use crate::manifest::{self, Loaded, Manifest, Problem};
use crate::model::Visit;

impl Operator {
    /// Reads the manifest again. Calls in flight keep the old one, and so does everyone if the
    /// new one cannot be used. There is no `visit` when a signal asks.
    pub fn reload(&mut self, visit: Option<&Visit>) -> Result<Reply, OperatorError> {
        let old = self.serving()?.broker.manifest();
        let (new, mut warnings) = self.read_manifest(&old).inspect_err(|error| {
            tracing::error!("{error}");
            let _ = self.audit.write(&Event::ReloadFailed { visit });
        })?;
        let changes = new.outline.changes_since(&old.outline);
        self.audit.write(&Event::Reload { visit, changes: &changes })?;
        self.audit.set_retention(new.retention);
        self.serving()?.publish(self.open.as_ref(), Arc::new(new));

        warnings.extend(self.unusable_secrets());
        warnings.iter().for_each(Problem::log);
        tracing::info!("reloaded the manifest, with {} changes", changes.len());
        Ok(Reply::Reloaded {
            changes,
            warnings: warnings.iter().map(ToString::to_string).collect(),
        })
    }

    fn read_manifest(&self, old: &Manifest) -> Result<(Manifest, Vec<Problem>), OperatorError> {
        let Loaded { manifest, problems, .. } = manifest::load(&self.layout);
        let new = manifest.ok_or_else(|| OperatorError::BadManifest(problems.to_string()))?;
        // Turning raw resolution off needs no restart: its door then refuses everything.
        if !new.listen.has_sockets_of(&old.listen)
            || new.resolve.is_some() && new.resolve != old.resolve
        {
            return Err(OperatorError::NeedsRestart);
        }
        Ok((new, problems.iter().cloned().collect()))
    }
}
