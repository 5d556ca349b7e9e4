//! `vault restore` and `vault recover`, which replace the vault and so need the daemon stopped.

use std::sync::Arc;

use super::OperatorError;
use crate::audit::{self, Action, Event, History, Log};
use crate::clock::Clock;
use crate::custody::vault::{Reinstated, Replacement, Sealed, Tokens, Vault};
use crate::model::RequestContext;
use crate::store::Store;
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
    let mut content = copy.open(key)?;
    let (suffix, clock) = (replaced_suffix(), open_clock(layout));
    let is_backup = source == Source::Backup;
    let was_foreign =
        is_backup && audit::set_aside_if_foreign(layout, &content.audit_key, &suffix)?;
    let is_new_here = was_foreign || is_backup && Vault::check_absent(&layout.vault()).is_ok();

    // Re-anchoring the vault must not also pass off a log that has been cut.
    let log = Log::open(layout, &clock)?;
    log.set_key(
        &content.audit_key,
        (!is_new_here).then_some(if is_backup { 1 } else { copy.header().audit }),
    )?;
    // Nor may it pass off a loss of the state, here or where the backup was made.
    let history = History::read(layout)?;
    let has_no_past = is_new_here && log.written().seq == 0;
    let predates_anchor = !copy.header().vouches_for_state()
        && history.generation == 0
        && !Vault::read(&layout.vault()).is_ok_and(|old| old.header().vouches_for_state());
    if predates_anchor || has_no_past && !content.state.as_ref().is_some_and(|state| state.is_lost)
    {
        Store::begin(layout, &content.audit_key, 0)?;
    }
    if has_no_past {
        Arc::make_mut(content.state.get_or_insert_default()).snapshot.lose_keys(clock.now());
    }
    let (revision, keep_tokens) = (copy.header().revision, tokens == Tokens::All);
    let action = if is_new_here {
        Action::MoveIn { revision, keep_tokens }
    } else {
        Action::Reinstate { revision, keep_tokens }
    };
    log.write(&Event::Operator { context: &RequestContext::local(), action: &action })?;
    log.sync()?;
    let _ = log.report_clock();
    let replacement = Replacement {
        copy,
        content,
        key,
        tokens,
        suspended: history.suspended,
        audit: log.checkpointed(),
        suffix: &suffix,
    };
    Ok((Vault::reinstate(layout, replacement, lock)?, was_foreign))
}

/// For the name of a file that is kept when another takes its place.
pub fn replaced_suffix() -> String {
    format!(".replaced-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"))
}

pub fn open_clock(layout: &Layout) -> Clock {
    Clock::open(&layout.state, audit::last_written(layout))
}
