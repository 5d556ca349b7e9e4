//! Moving bodies to and from the database, apart from the rounds, so that no commit waits for one.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::Address;
use super::index::Name;
use super::postgres::Connection;
use crate::store::{ClusterError, LARGE_WRITE};

type Result<T> = std::result::Result<T, ClusterError>;

/// Any thread can use it.
#[derive(Clone)]
pub struct Bodies {
    small: Arc<Connection>,
    /// The rest go one at a time, over a connection that is made when it is first needed.
    large: Arc<Mutex<Option<Arc<Connection>>>>,
    address: Arc<Address>,
    runtime: Handle,
}

impl Bodies {
    pub async fn open(address: &Address) -> Result<Self> {
        let (small, address) = (Connection::open(address).await?.into(), address.clone().into());
        Ok(Self { small, large: Arc::default(), address, runtime: Handle::current() })
    }

    pub fn is_closed(&self) -> bool {
        self.small.is_closed()
    }

    pub async fn get(self, name: Name, size: usize) -> Result<Option<Bytes>> {
        let reading = self.runtime.clone().spawn(async move {
            if size <= LARGE_WRITE {
                // It may never answer again, and is then replaced.
                return self.small.row(name, size).await.inspect_err(|_| self.small.close());
            }
            self.in_turn(|connection| async move { connection.row(name, size).await }).await
        });
        Ok(reading.await.map_err(|_| closed())??.and_then(|(_, body)| body))
    }

    pub async fn put(self, name: Name, body: Bytes) -> Result<()> {
        let runtime = self.runtime.clone();
        let writing = self.in_turn(move |it| async move { it.put_body(name, &body).await });
        runtime.spawn(writing).await.map_err(|_| closed())?
    }

    pub fn forget_deleted(self, generation: i64) {
        let runtime = self.runtime.clone();
        let forgetting = self.in_turn(move |it| async move { it.forget_deleted(generation).await });
        runtime.spawn(
            forgetting
                .inspect_err(|error| tracing::warn!("deleted rows are kept for now: {error}")),
        );
    }

    /// Lends `work` the connection for large bodies, which is kept only if that succeeds.
    async fn in_turn<T, F: Future<Output = Result<T>>>(
        self,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T> {
        let mut slot = self.large.lock().await;
        let connection = match slot.take().filter(|it| !it.is_closed()) {
            Some(connection) => connection,
            None => Connection::open(&self.address).await?.into(),
        };
        work(connection.clone()).await.inspect(|_| *slot = Some(connection))
    }
}

fn closed() -> ClusterError {
    ClusterError::Away("the connection was closed".into())
}
