//! A write to the store that several calls may have to wait for.

use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, TryFutureExt};

use crate::model::Refusal;
use crate::store::{Durability, Store, Write};

#[derive(Clone, Default)]
pub struct Saved(Option<Shared<BoxFuture<'static, Result<(), Refusal>>>>);

impl Saved {
    pub fn of(store: &Store, writes: Vec<Write>, durability: Durability) -> Self {
        Self(Some(store.commit(writes, durability).err_into().boxed().shared()))
    }

    pub fn has_failed(&self) -> bool {
        self.0.clone().is_some_and(|write| matches!(write.now_or_never(), Some(Err(_))))
    }

    /// Whether the store may lack it.
    pub fn is_outstanding(&self) -> bool {
        self.0.clone().is_some_and(|write| !matches!(write.now_or_never(), Some(Ok(()))))
    }

    pub async fn wait(self) -> Result<(), Refusal> {
        let Some(write) = self.0 else { return Ok(()) };
        write.await
    }
}
