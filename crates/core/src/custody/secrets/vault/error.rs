//! Why the vault cannot be opened or written.

use std::path::PathBuf;

use crate::store::StoreError;
use crate::sys::FileError;

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("there is no vault in {}; run `enigmagent init`, or choose one with --home", .0.display())]
    Missing(PathBuf),
    #[error("there is a vault in {} already, and nothing was changed", .0.display())]
    Exists(PathBuf),
    #[error("{} has lost its vault.json; `enigmagent vault recover` uses the backup there", .0.display())]
    OnlyBackup(PathBuf),
    #[error("vault_authentication_failed: {0}")]
    AuthenticationFailed(&'static str),
    #[error(
        "vault_rolled_back: the vault is refused, because {0}; put the right files back, or accept \
         this one with `enigmagent vault recover`"
    )]
    RolledBack(&'static str),
    #[error(
        "vault_conflict: the vault's file was changed by something else, so nothing was written; \
         put the right file back, or stop the daemon and run `enigmagent vault recover`"
    )]
    Conflict,
    #[error("the vault would be larger than its limit of 256 MiB, so nothing was written")]
    Full,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Store(#[from] StoreError),
}
