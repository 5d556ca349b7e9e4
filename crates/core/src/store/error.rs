//! Why the store cannot be used.

use jiff::Timestamp;
use rusqlite::ErrorCode;

use super::FILE;
use crate::model::{Code, Refusal};
use crate::sys::FileError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{FILE} cannot be used: {0}")]
    Sqlite(rusqlite::Error),
    #[error("{FILE} could not be written; the daemon's log has the cause")]
    Unwritten,
    #[error("{FILE} is from a newer version of enigmagent; upgrade this one")]
    Newer,
    #[error(
        "state_lost: {0}, so taints, suspensions, spending, approvals and idempotency keys may be \
         lost; put the right files back, or run `enigmagent vault recover`"
    )]
    Lost(Loss),
    #[error("idempotency keys were lost, so an unknown one is refused until {0}")]
    KeysLost(Timestamp),
}

/// Why the file is not known to be the one that was last written.
#[derive(Clone, Copy, Debug, serde::Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    #[error("{FILE} is missing or empty")]
    Missing,
    #[error("{FILE} is damaged, or a row in it was changed or removed")]
    Damaged,
    #[error("{FILE} is older than the one last written here, or {FILE}-wal was lost or damaged")]
    Older,
    #[error("state-anchor.json is missing or damaged, and {FILE} could be any older copy")]
    NoAnchor,
}

impl From<Loss> for StoreError {
    fn from(loss: Loss) -> Self {
        Self::Lost(loss)
    }
}

impl From<rusqlite::Error> for StoreError {
    /// Our statements are fixed. So whatever is no fault of the machine is one of the file.
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(
                ErrorCode::SystemIoFailure
                | ErrorCode::DiskFull
                | ErrorCode::CannotOpen
                | ErrorCode::PermissionDenied
                | ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::OutOfMemory
                | ErrorCode::TooBig,
            ) => Self::Sqlite(error),
            _ => Loss::Damaged.into(),
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Lost(_) => Code::StateUnavailable.because(
                "the daemon has lost some of its records; the operator can run `enigmagent vault recover`",
            ),
            StoreError::KeysLost(until) => Code::StateUnavailable.because(format!(
                "the daemon has lost its idempotency keys, and cannot tell if this call was sent \
                 before; it takes new keys from {until:.0}, or once the operator runs `enigmagent \
                 vault recover --forget-keys`"
            )),
            error => {
                if !matches!(error, StoreError::Unwritten) {
                    tracing::error!("{error}");
                }
                Code::StateUnavailable.because("the daemon cannot keep its records; tell the operator")
            }
        }
    }
}
