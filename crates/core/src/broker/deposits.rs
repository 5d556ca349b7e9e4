//! Values on their way from an agent or an API into the vault, which has one writer.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::recorder::Recorder;
use crate::custody::Deposit;
use crate::identity::Caller;
use crate::manifest::Manifest;
use crate::model::{AgentName, Code, Refusal, RequestContext, SecretName};

#[derive(Default)]
pub struct Deposits {
    /// A queue for each agent that has any. They take turns.
    waiting: Mutex<VecDeque<VecDeque<Delivery>>>,
    pub(super) bell: Arc<Notify>,
}

/// Secrets for the vault's writer to store, all or none.
pub struct Delivery {
    pub deposits: Vec<Deposit>,
    pub agent: AgentName,
    pub context: RequestContext,
    pub done: oneshot::Sender<Result<Vec<Deposited>, Refusal>>,
}

/// All that an agent learns of a secret that it has stored.
#[derive(serde::Serialize)]
pub struct Deposited {
    pub name: SecretName,
    pub scope: &'static str,
    pub expires: Option<Timestamp>,
}

impl Deposits {
    /// Returns when the vault's writer has something to do.
    pub async fn ring(&self) {
        self.bell.notified().await;
    }

    /// One at a time, so that the operator's commands get their turn too.
    pub fn take_next(&self) -> Option<Delivery> {
        let mut waiting = self.waiting.lock();
        let mut own = waiting.pop_front()?;
        let next = own.pop_front();
        waiting.extend(Some(own).filter(|rest| !rest.is_empty()));
        if !waiting.is_empty() {
            self.bell.notify_one();
        }
        next
    }

    /// For the body of `POST /secrets`.
    pub(super) async fn accept(
        &self,
        caller: &Caller<'_>,
        body: &[u8],
        manifest: &Manifest,
        recorder: &Recorder,
    ) -> Result<Deposited, Refusal> {
        let deposit = Deposit::offered(caller, body)?;
        if manifest.is_captured(&deposit.name) {
            return Err(Code::OperationNotAllowed
                .because("this name is kept for a secret that an operation captures"));
        }
        recorder.allow_action(caller)?;
        self.store(vec![deposit], caller).await?.pop().ok_or_else(unstored)
    }

    /// Returns once the vault has the secrets. `lock` waits for this, and stores them meanwhile.
    pub(super) async fn store(
        &self,
        deposits: Vec<Deposit>,
        caller: &Caller<'_>,
    ) -> Result<Vec<Deposited>, Refusal> {
        if deposits.is_empty() {
            return Ok(Vec::new());
        }
        let ((done, stored), agent) = (oneshot::channel(), caller.agent().name.clone());
        self.enqueue(Delivery { deposits, agent, context: *caller.context(), done });
        stored.await.map_err(|_| unstored())?
    }

    fn enqueue(&self, delivery: Delivery) {
        let mut waiting = self.waiting.lock();
        match waiting.iter_mut().find(|queue| queue[0].agent == delivery.agent) {
            Some(own) => own.push_back(delivery),
            None => waiting.push_back([delivery].into()),
        }
        self.bell.notify_one();
    }
}

pub fn unstored() -> Refusal {
    Code::VaultUnavailable.because("the secret could not be stored; the daemon's log has the cause")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_take_turns() {
        let all = Deposits::default();
        for agent in ["a", "a", "a", "b"].map(|name| name.parse().unwrap()) {
            let (context, done) = (RequestContext::local(), oneshot::channel().0);
            all.enqueue(Delivery { deposits: Vec::new(), agent, context, done });
        }
        let order = std::iter::from_fn(|| all.take_next()).map(|next| next.agent.to_string());
        assert_eq!(order.collect::<String>(), "abaa");
    }
}
