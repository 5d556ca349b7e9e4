//! `enigmagent vault backup`, `restore` and `recover`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};

use super::context::{Access, Context, unexpected};
use super::keys::NO_PASSPHRASE;
use super::output::{counted, joined, say};
use super::{import, init};
use crate::clock::Clock;
use crate::custody::vault::{LARGEST, Reinstated, Sealed, Tokens, Vault};
use crate::operator::{self, Command, Recovered, Release, Reply, Source};
use crate::sys::{Key, Lock};

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
    #[command(flatten)]
    tokens: KeepTokens,
}

#[derive(clap::Args)]
pub struct Recover {
    #[command(flatten)]
    tokens: KeepTokens,
    /// After a loss of state.db: let every limit start empty, and not used up
    #[arg(long)]
    refill_limits: bool,
    /// After a loss of state.db: take any idempotency key as new, so that a retry is sent again
    #[arg(long)]
    forget_keys: bool,
}

#[derive(clap::Args)]
struct KeepTokens {
    /// Let every token in the copy work, even one that may have been revoked since it was made
    #[arg(long)]
    keep_tokens: bool,
}

pub fn backup(context: &mut Context, path: &Path) -> anyhow::Result<()> {
    // A running daemon may have the only whole copy.
    context.accept_backup_key();
    let Reply::Backup { file: text, state_error } = context.order(Command::Backup)? else {
        return Err(unexpected());
    };
    Sealed::parse(text.clone().into_bytes())?.open(&context.key()?)?;
    let mut file = (File::options().write(true).create_new(true).mode(0o600).open(path))
        .with_context(|| {
            format!("cannot create {}; a backup never replaces a file", path.display())
        })?;
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written
        .inspect_err(|_| drop(std::fs::remove_file(path)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    say!(
        "Wrote {}. It takes the passphrase as it is now; `vault restore --home DIR` on a spare folder tests that.",
        path.display()
    );
    if let Some(error) = state_error {
        say!("warning: it has no taints, suspensions or spending: {error}");
    }
    Ok(())
}

impl Restore {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let copies = [Sealed::parse(import::read(&self.file, LARGEST)?.to_vec())?];
        if context.is_in_cluster() {
            bail!(
                "this host is in a cluster, which would go on without the backup; restore it in an empty home, or after `enigmagent cluster leave`, and make a cluster of that"
            );
        }
        let key_file = context.keys.take_key_file();
        let key = key_of(&copies, context)?;
        let [copy] = copies;
        let carries_state = copy.open(&key)?.state.is_some_and(|state| !state.is_lost);

        let had_machine_key =
            Vault::read(&context.layout.vault()).is_ok_and(|old| old.header().has_machine_slot());
        let is_new_host = !context.layout.vault().exists();
        let is_service = init::prepare(&context.layout)?;
        reinstate(context, (&copy, Source::Backup), &key, &self.tokens, stopped(context)?)?;
        if !carries_state {
            say!(
                "This backup has no taints, suspensions or spending. Those known on this host still hold."
            );
        }
        if is_new_host {
            say!(
                "A backup has no idempotency keys, so calls with one are refused for 24 hours. If no agent will retry an earlier call, `enigmagent vault recover --forget-keys` ends that."
            );
            init::enable(&context.layout);
        }
        say!(
            "The passphrase is now the one that the backup was made with. If you had retired that, run `enigmagent vault passwd`."
        );
        if key_file.is_some() || is_service && (had_machine_key || is_new_host) {
            context.set_key(Some(key));
            context.add_machine_key(key_file.as_deref())?;
        } else if had_machine_key {
            say!("A backup has no machine key; `enigmagent vault machine-key add` puts it back.");
        }
        Ok(())
    }
}

impl Recover {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let Self { tokens, refill_limits, forget_keys } = self;
        let was_vault_whole = recover_vault(context, &tokens)?;
        let command = Command::RecoverState(Release { refill_limits, forget_keys });
        let Reply::Recovered(recovered) = context.order(command)? else { return Err(unexpected()) };
        if let Some(Recovered { cause, suspended, kept, has_undone_changes }) = &recovered {
            let in_cluster = context.is_in_cluster();
            let new = if in_cluster { "state for the whole cluster" } else { "state.db" };
            say!("{cause}. A new {new} has begun, which assumes the worst:");
            if *has_undone_changes {
                say!(
                    "- The vault is this host's, since it had a change that was lost. That undoes what other hosts have changed since. Find that with `audit tail` there, and do it again."
                );
            } else if in_cluster {
                say!(
                    "- The vault is the database's, unless this host had a change that was lost there. Check `agent list` and `secret list` for changes that were lost."
                );
            }
            say!(
                "- Every agent is tainted, and has no trust. `enigmagent agent untaint NAME` clears one."
            );
            if !suspended.is_empty() {
                say!(
                    "- These may have been suspended, and now are: {}. `enigmagent agent resume NAME` ends that.",
                    joined(suspended)
                );
            }
            say!("- Held calls, their results, child tokens and signed messages are gone.");
            if !refill_limits {
                say!(
                    "- Every limit is used up for the length of its `per`. Run this with --refill-limits to end that."
                );
            }
            if !forget_keys {
                say!(
                    "- Calls with an idempotency key are refused for 24 hours, since any may be a retry. Run this with --forget-keys to end that."
                );
            }
            kept.iter().for_each(|path| say!("Kept what it replaced as {}.", path.display()));
        }
        if refill_limits {
            say!("Spending that was lost no longer counts against any limit.");
        }
        if forget_keys {
            say!("Idempotency keys that were lost count as new.");
        }
        if was_vault_whole && recovered.is_none() && !refill_limits && !forget_keys {
            say!("The vault and the state are whole and current, so nothing was changed.");
        }
        Ok(())
    }
}

/// Takes the newest of the vault and its rolling backup that opens. Returns whether the vault was
/// whole, which takes no stop of the daemon.
fn recover_vault(context: &mut Context, tokens: &KeepTokens) -> anyhow::Result<bool> {
    let folder = context.layout.vault();
    let mut copies = match (Vault::read(&folder), Vault::read_backup(&folder)) {
        (Err(error), Err(_)) => return Err(error).context(NOTHING_LEFT),
        (vault, backup) => [vault, backup].into_iter().flatten().collect::<Vec<_>>(),
    };
    copies.sort_by_key(|copy| std::cmp::Reverse(copy.header().revision));
    let key = key_of(&copies, context)?;
    context.set_key(Some(key.clone()));
    if Vault::check(&context.layout, &key).is_ok() {
        return Ok(true);
    }
    let lock = stopped(context)?;
    // A write may have got between the vault and its anchor.
    if Vault::open(&context.layout, key.clone(), Clock::default(), &lock).is_ok() {
        return Ok(true);
    }
    let copy = copies.iter().find(|copy| copy.open(&key).is_ok()).context(NOTHING_LEFT)?;
    reinstate(context, (copy, Source::Remains), &key, tokens, lock).map(|()| false)
}

const NOTHING_LEFT: &str =
    "neither the vault nor its rolling backup opens; use `enigmagent vault restore FILE`";

fn key_of(copies: &[Sealed], context: &mut Context) -> anyhow::Result<Key> {
    context.keys.open(copies, &context.layout, true)?.ok_or_else(|| anyhow!(NO_PASSPHRASE))
}

fn stopped(context: &Context) -> anyhow::Result<Lock> {
    let Access::Locked(lock) = context.access()? else {
        let is_systemd = context.layout.is_system && cfg!(target_os = "linux");
        let how =
            if is_systemd { " with `systemctl stop enigmagent.socket enigmagent`" } else { "" };
        bail!(
            "stop the daemon first{how}; if it is unlocked, `enigmagent vault backup FILE` saves what it holds"
        );
    };
    Ok(lock)
}

fn reinstate(
    context: &Context,
    copy: (&Sealed, Source),
    key: &Key,
    tokens: &KeepTokens,
    lock: Lock,
) -> anyhow::Result<()> {
    let tokens = if tokens.keep_tokens { Tokens::All } else { Tokens::Vouched };
    let (Reinstated { revision, secrets, disabled, kept }, is_log_new) =
        operator::reinstate(&context.layout, copy, key, tokens, &lock)?;
    say!(
        "Revision {revision}, with {}, is the vault again. Any change made after it is undone.",
        counted(secrets, "secret")
    );
    kept.iter().for_each(|path| say!("Kept what it replaced as {}.", path.display()));
    if is_log_new {
        say!("The audit log was another vault's. Its files were renamed, and a new log has begun.");
    }
    if !disabled.is_empty() {
        say!(
            "These agents' tokens may have been revoked since, so they no longer work: {}.\n\
             Check their grants; `enigmagent agent rotate NAME` gives each a new one.",
            joined(&disabled)
        );
    }
    Ok(())
}
