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
    #[error("the state is from a newer version of enigmagent; upgrade this one")]
    Newer,
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("another host changed the same record at the same moment; try again")]
    Conflict,
    #[error(
        "state_lost: {0}, so taints, suspensions, spending, approvals and idempotency keys may be \
         lost; put the right files back, or run `enigmagent vault recover`"
    )]
    Lost(Loss),
    #[error("idempotency keys were lost, so an unknown one is refused until {0}")]
    KeysLost(Timestamp),
}

/// Why a host cannot work with its cluster now. It keeps trying.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClusterError {
    #[error("the cluster's database cannot be used: {0}")]
    Away(String),
    #[error("this host has not confirmed within a second that it has the cluster's newest vault")]
    Unconfirmed,
    #[error("the cluster's database is from a newer version of enigmagent; upgrade this host")]
    Newer,
    #[error(
        "state_lost: {0}, so revocations, taints, spending, approvals and idempotency keys may be \
         lost; bring the right database back, or run `enigmagent vault recover`"
    )]
    Lost(Loss),
    #[error("another host has recovered the cluster's state, which this one has yet to read again")]
    Replaced,
    #[error(
        "this host's clock and the database's differ by over five minutes, which would shift every \
         expiry and budget, so nothing was changed; set them right"
    )]
    Clocks,
    #[error("this database holds no cluster; `enigmagent cluster create` makes one")]
    Absent,
    #[error(
        "this database holds a cluster already, and nothing was changed; join it, use another \
         database, or remove it with `DROP SCHEMA enigmagent CASCADE`"
    )]
    Exists,
}

/// Why the state is not known to be the one that was last written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, thiserror::Error)]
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
    #[error("the cluster's tables are missing from its database")]
    ClusterMissing,
    #[error("a row in the cluster's database was changed or removed, or it holds another cluster")]
    ClusterDamaged,
    #[error(
        "the cluster's database lacks commits that this host has seen, as after a failover or a restore"
    )]
    ClusterOlder,
}

impl StoreError {
    pub fn loss(&self) -> Option<Loss> {
        match self {
            Self::Lost(loss) | Self::Cluster(ClusterError::Lost(loss)) => Some(*loss),
            _ => None,
        }
    }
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
            StoreError::Lost(_) | StoreError::Cluster(ClusterError::Lost(_)) => Code::StateUnavailable.because(
                "the daemon has lost some of its records; the operator can run `enigmagent vault recover`",
            ),
            StoreError::KeysLost(until) => Code::StateUnavailable.because(format!(
                "the daemon has lost its idempotency keys, and cannot tell if this call was sent \
                 before; it takes new keys from {until:.0}, or once the operator runs `enigmagent \
                 vault recover --forget-keys`"
            )),
            // The daemon's log has the cause, once.
            StoreError::Cluster(_) => Refusal {
                retry_after: Some(1),
                ..Code::StateUnavailable.because(
                    "the daemon cannot use the records that it shares with other hosts; try again, or tell the operator",
                )
            },
            StoreError::Conflict => Code::BrokerBusy.because(error.to_string()),
            error => {
                if !matches!(error, StoreError::Unwritten) {
                    tracing::error!("{error}");
                }
                Code::StateUnavailable.because("the daemon cannot keep its records; tell the operator")
            }
        }
    }
}
