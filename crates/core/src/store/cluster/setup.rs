//! Making a cluster's tables, replacing them after a loss, and removing them. Each is one
//! transaction, and blocks.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::head::{self, Head};
use super::index::{self, Changes, Entry, INVITATION, Index, Stored};
use super::postgres::{self, Connection, Session};
use super::{Address, Cluster};
use crate::store::row::{Kind, NONCE, Row, Write};
use crate::store::{ClusterError, Loss};
use crate::sys::{self, Dir, FileError};

type Result<T> = std::result::Result<T, ClusterError>;

const BYTES_AT_ONCE: usize = 8 << 20;

/// The one row that is not sealed: what a new host opens with the passphrase.
pub fn invitation_row(invitation: &impl Serialize) -> Write {
    let text = serde_json::to_vec(invitation).expect("an invitation is plain data");
    let body = [&sys::random::<NONCE>()[..], &text].concat();
    Write { kind: Kind::Invitation, id: Vec::new(), row: Some(Row::new(i64::MAX, body)) }
}

/// Nothing in it is authenticated yet.
pub fn invitation<T: DeserializeOwned>(address: &Address) -> Result<T> {
    postgres::run(async {
        let connection = Connection::open(address).await?;
        let Some((_, None)) = connection.head().await? else { return Err(ClusterError::Absent) };
        let body = connection.row(INVITATION, 0).await?.and_then(|(_, body)| body);
        let invitation = body.and_then(|body| serde_json::from_slice(body.get(NONCE..)?).ok());
        invitation.ok_or(ClusterError::Lost(Loss::ClusterDamaged))
    })
}

impl Cluster {
    /// Makes a cluster of these rows, which nobody can join until a member has connected. `vault`
    /// names its founder, who may replace what an earlier attempt has left.
    pub fn create(&self, vault: &[u8], rows: Vec<Write>) -> Result<()> {
        postgres::run(async {
            let connection = Connection::open(&self.address).await?;
            connection.lock().await?;
            if connection.head().await?.is_some_and(|(_, it)| it.as_deref() != Some(vault)) {
                return Err(ClusterError::Exists);
            }
            check_clocks(self.clock.now().as_microsecond(), connection.time().await?)?;
            self.fill(connection, 0, Some(vault), rows).await
        })
    }

    /// Begins a new epoch with only these rows, which every host then accepts. `rows` is given the
    /// vault's row, if that is still there.
    pub fn replace(&self, rows: impl FnOnce(Option<Write>) -> Vec<Write>) -> Result<()> {
        postgres::run(async {
            let connection = Connection::open(&self.address).await?;
            connection.lock().await?;
            self.clock.set_database_time(connection.time().await?);
            let (mut epoch, mut vault) = (self.index.lock().head.epoch, None);
            if let Some((seal, _)) = connection.head().await? {
                let head = Head::open(&seal, &self.sealer);
                let name = index::name(&self.sealer, Kind::Vault, &[]);
                let row = connection.row(name, BYTES_AT_ONCE).await?;
                let found = index::open(Vec::from_iter(row), &self.sealer).unwrap_or_default();
                vault = found
                    .get(&(Kind::Vault, Vec::new()))
                    .map(|it| index::write(Kind::Vault, &[], it.as_ref()));
                if head.is_none() && vault.is_none() {
                    return Err(ClusterError::Exists);
                }
                epoch = epoch.max(head.map_or(0, |head| head.epoch));
            }
            self.fill(connection, epoch + 1, None, rows(vault)).await
        })
    }

    /// Fails if the times in the rows would mean something else to this host alone.
    pub fn check_own_clock(&self) -> Result<()> {
        check_clocks(self.clock.now().as_microsecond(), Timestamp::now().as_microsecond())
    }

    /// For its last host, before that leaves. A member that connects undoes it.
    pub fn close_to_new_hosts(&self, vault: &[u8]) -> Result<()> {
        postgres::run(async {
            Connection::open(&self.address).await?.set_pending(Some(vault)).await
        })
    }

    /// Comes after that.
    pub fn remove_tables(&self) -> Result<()> {
        postgres::run(async {
            let connection = Connection::open(&self.address).await?;
            connection.lock().await?;
            if let Some((_, Some(_))) = connection.head().await? {
                connection.drop_tables().await?;
            }
            connection.commit().await
        })
    }

    /// Removes what this host has noted of the cluster, once it has left.
    pub fn remove_notes(&self) -> std::result::Result<(), FileError> {
        Dir::open(&self.folder)?.remove_present(&[head::FILE, crate::clock::CLUSTER_FILE])
    }

    async fn fill(
        &self,
        connection: Connection,
        epoch: u64,
        pending: Option<&[u8]>,
        rows: Vec<Write>,
    ) -> Result<()> {
        connection.drop_tables().await?;
        connection.migrate().await?;
        connection.set_pending(pending).await?;
        let changes: Changes =
            rows.iter().map(|it| ((it.kind, it.id.clone()), Entry::of(it))).collect();
        let digest = Index::new(Head::default()).digest_after(&changes, &self.sealer);
        let head = Head { epoch, ..Head::default() }.next(self.host, digest);
        let (session, seal) = (Session::prepare(connection).await?, head.seal(&self.sealer));
        let mut size = 0;
        let fits = |_: &Write, next: &Write| {
            size = (size + next.size()).min(BYTES_AT_ONCE) % BYTES_AT_ONCE;
            size > 0
        };
        for some in rows.chunk_by(fits) {
            let stored = Vec::from_iter(some.iter().map(|write| Stored::of(write, &self.sealer)));
            session.write(&stored, (head.generation, &seal), false).await?;
        }
        session.connection.commit().await
    }
}

/// In microseconds.
fn check_clocks(one: i64, other: i64) -> Result<()> {
    (one.abs_diff(other) <= 300_000_000).then_some(()).ok_or(ClusterError::Clocks)
}
