//! What a store needs of the place where its rows are: one SQLite file, or PostgreSQL.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::StoreError;
use super::row::{Kind, Row, Version, Write};

pub type Pending<T> = BoxFuture<'static, Result<T, StoreError>>;
pub type Visitor<'a> = &'a mut dyn FnMut(Write) -> Result<(), StoreError>;
pub type Follower = Arc<dyn Fn(&Write) -> Result<(), StoreError> + Send + Sync>;

/// What a write must survive before it counts as done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The end of this process, however it comes. It is flushed within about a second.
    Crash,
    /// A loss of power too, at the price of a flush.
    PowerLoss,
}

/// Times are Unix seconds. A row that has expired at `after` is not seen.
pub trait Engine: Send + Sync {
    /// Whether calls may go by what is in memory. It costs no I/O.
    fn check(&self) -> Result<(), StoreError>;

    /// A row has failed to open.
    fn note_damage(&self, error: StoreError) -> StoreError;

    /// In the order of their ids, and with only one in memory at a time. This blocks.
    fn for_each(self: Arc<Self>, kind: Kind, after: i64, visit: Visitor) -> Result<(), StoreError>;

    /// Shows `follower` each row of the kinds that are kept in memory, and from then on what other
    /// hosts change. This blocks.
    fn follow(self: Arc<Self>, after: i64, follower: Follower) -> Result<(), StoreError>;

    /// It reflects every write that was asked for before.
    fn row(self: Arc<Self>, kind: Kind, id: Vec<u8>, after: i64) -> Pending<Option<Row>>;

    fn size(self: Arc<Self>, kind: Kind, prefix: Vec<u8>) -> Pending<usize>;

    /// Makes all of the changes or none, and none if another host has changed one of `expected`.
    /// They take their place in line now, whether or not this is awaited.
    fn commit(
        self: Arc<Self>,
        expected: Vec<Version>,
        writes: Vec<Write>,
        durability: Durability,
    ) -> Pending<()>;

    /// Returns once they are made. This blocks.
    fn commit_now(
        self: Arc<Self>,
        writes: &[Write],
        durability: Durability,
    ) -> Result<(), StoreError>;

    /// Removes rows that had expired at `earliest`, and notes on the disk how far the rows have got.
    /// `audit` is the audit log's latest record. This blocks.
    fn maintain(self: Arc<Self>, earliest: i64, audit: u64) -> Result<(), StoreError>;

    /// Whatever is asked afterwards fails. This blocks.
    fn close(self: Arc<Self>, audit: u64) -> Result<(), StoreError>;
}
