//! `vault restore` and `vault recover`, which replace the vault and so need the daemon stopped.

use super::OperatorError;
use crate::audit::{self, Action, Event, Log};
use crate::custody::vault::{Reinstated, Replacement, Sealed, Tokens, Vault};
use crate::model::Visit;
use crate::sys::{Key, Layout, Lock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// It may be from another host, or of another vault than the one here.
    Backup,
    /// What was in the vault's folder, so the log here must be its own.
    Remains,
}

/// Verifies `copy`, and makes it the vault. Also says whether another vault's log was set aside.
pub fn reinstate(
    layout: &Layout,
    (copy, source): (&Sealed, Source),
    key: &Key,
    tokens: Tokens,
    lock: &Lock,
) -> Result<(Reinstated, bool), OperatorError> {
    let content = copy.open(key)?;
    let suffix = format!(".replaced-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
    let is_backup = source == Source::Backup;
    let was_foreign =
        is_backup && audit::set_aside_if_foreign(layout, &content.audit_key, &suffix)?;
    let is_new_here = was_foreign || is_backup && Vault::check_absent(&layout.vault()).is_ok();

    // Re-anchoring the vault must not also pass off a log that has been cut.
    let log = Log::open(layout)?;
    log.set_key(
        &content.audit_key,
        (!is_new_here).then_some(if is_backup { 1 } else { copy.header().audit }),
    )?;
    let (revision, keep_tokens) = (copy.header().revision, tokens == Tokens::All);
    let action = if is_new_here {
        Action::MoveIn { revision, keep_tokens }
    } else {
        Action::Reinstate { revision, keep_tokens }
    };
    log.write(&Event::Operator { visit: &Visit::local(), action: &action })?;
    log.sync()?;
    let replacement =
        Replacement { copy, content, key, tokens, audit: log.checkpointed(), suffix: &suffix };
    Ok((Vault::reinstate(layout, replacement, lock)?, was_foreign))
}
