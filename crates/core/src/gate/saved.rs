//! A write to the store that several calls may have to wait for.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::model::Refusal;
use crate::store::{Durability, Store, StoreError, Write};

#[derive(Clone, Default)]
pub struct Saved(Option<Shared<BoxFuture<'static, bool>>>);

impl Saved {
    pub fn of(store: &Store, writes: Vec<Write>, durability: Durability) -> Self {
        Self(Some(store.commit(writes, durability).map(|result| result.is_ok()).boxed().shared()))
    }

    pub fn has_failed(&self) -> bool {
        self.0.clone().is_some_and(|write| write.now_or_never() == Some(false))
    }

    pub async fn wait(self) -> Result<(), Refusal> {
        let Some(write) = self.0 else { return Ok(()) };
        write.await.then_some(()).ok_or_else(|| StoreError::Unwritten.into())
    }
}
