//! Telling the operator of each held call, by the operation in `notify`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Broker;
use super::recorder::Failure;
use crate::gate::{ApprovalRequest, Approvals, Held};

const NOTICES_PER_MINUTE: usize = 30;

/// The requests that the operator has yet to be told of.
#[derive(Default)]
pub(super) struct Notices {
    waiting: Mutex<VecDeque<Arc<Held>>>,
    bell: Notify,
}

impl Notices {
    /// Only calls that still wait stay in line, which bounds it.
    pub fn add(&self, held: Arc<Held>, approvals: &Approvals) {
        let mut waiting = self.waiting.lock();
        waiting.retain(|earlier| approvals.is_pending(earlier.request.id));
        waiting.push_back(held);
        self.bell.notify_one();
    }
}

impl Broker {
    /// It never returns.
    pub async fn send_notices(&self) {
        let mut sent = VecDeque::<Instant>::new();
        loop {
            let Some(held) = self.notices.waiting.lock().pop_front() else {
                self.notices.bell.notified().await;
                continue;
            };
            if sent.len() >= NOTICES_PER_MINUTE
                && let Some(oldest) = sent.pop_front()
            {
                tokio::time::sleep_until(oldest + Duration::from_secs(60)).await;
            }
            sent.push_back(Instant::now());
            let id = held.request.id;
            match self.notify(&held.request).await {
                Ok(true) => {}
                Ok(false) => tracing::warn!("the API turned down the notice of approval {id}"),
                Err(failure) => {
                    let why = &failure.refusal().message;
                    tracing::warn!("no notice of approval {id} was sent: {why}");
                }
            }
        }
    }

    async fn notify(&self, request: &ApprovalRequest) -> Result<bool, Failure> {
        let state = self.state.load_full();
        let Some(notice) = &state.manifest.policy.approvals.notify else { return Ok(true) };
        let values = [
            ("{id}", &*request.id.to_string()),
            ("{agent}", request.agent.as_str()),
            ("{operation}", request.operation.as_str()),
            ("{rule}", &request.rule),
        ];
        Ok(self.call_internally(&state, notice, &values).await?.ok())
    }
}
