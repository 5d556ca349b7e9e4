//! `vault restore` and `vault recover`, which replace the vault and so need the daemon stopped.

use super::OperatorError;
use crate::audit::{self, Action, Event, Log};
use crate::custody::vault::{Reinstated, Sealed, Tokens, Vault};
use crate::model::Visit;
use crate::sys::{Key, Layout, Lock};

/// Verifies `copy`, and makes it the vault. Also says whether another vault's log was set aside.
pub fn reinstate(
    layout: &Layout,
    copy: &Sealed,
    key: &Key,
    tokens: Tokens,
    lock: &Lock,
) -> Result<(Reinstated, bool), OperatorError> {
    let content = copy.open(key)?;
    let suffix = format!(".replaced-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
    let is_log_new = audit::set_aside_if_foreign(layout, &content.audit_key, &suffix)?;
    let log = Log::open(layout)?;
    log.set_key(&content.audit_key, true)?;
    let action =
        Action::Reinstate { revision: copy.header().revision, keep_tokens: tokens == Tokens::All };
    log.write(&Event::Operator { visit: &Visit::local(), action: &action })?;
    log.sync()?;
    Ok((Vault::reinstate(layout, (copy, content), key, tokens, &suffix, lock)?, is_log_new))
}
