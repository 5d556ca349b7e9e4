//! What the broker does only in a cluster: it catches up before it turns a token away, and carries
//! out what was decided on other hosts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Broker;
use super::deciding::{ApprovalResult, begin, can_send, reason_to_lapse, refuse};
use super::state::{RuntimeState, State};
use crate::gate::{Handover, Held};
use crate::model::{ApprovalId, RequestContext};
use crate::schedule::OPERATORS_LANE;
use crate::store::{Cluster, StoreError};

/// After a failure to send an approved call, in which time another host may send it.
const RETRY_AFTER: Duration = Duration::from_secs(2);

impl Broker {
    /// What a door must wait for before it checks these tokens: a token may be new from another
    /// host, and this one may be late to confirm that none has been revoked.
    pub fn confirmation<T: IntoIterator<Item = Vec<u8>>>(
        &self,
        tokens: impl FnOnce() -> T,
        context: RequestContext,
    ) -> Option<BoxFuture<'static, ()>> {
        let state = self.state.load();
        let cluster = state.cluster()?;
        let is_good = |token: Vec<u8>| state.tokens.authenticate(&token, context).is_ok();
        if cluster.is_confirmed() && tokens().into_iter().all(is_good) {
            return None;
        }
        let cluster = cluster.clone();
        Some(Box::pin(async move { drop(cluster.confirm().await) }))
    }

    /// It never returns.
    pub async fn follow_cluster(self: &Arc<Self>) {
        loop {
            self.cluster_news.notified().await;
            // In a lane, since a request can be long to read.
            self.schedule(OPERATORS_LANE, Box::pin(self.clone().take_over_all())).await;
            self.decided.notify_waiters();
        }
    }

    /// Returns once the calls that were approved on other hosts have ended.
    pub async fn finish_handovers(&self) {
        self.handovers.close();
        self.handovers.wait().await;
    }

    async fn take_over_all(self: Arc<Self>) -> Option<()> {
        let state = self.state.load_full();
        let (cluster, runtime) = (state.cluster()?, &state.unlocked.as_ref()?.runtime);
        runtime.approvals.catch_up().await.ok().filter(|()| !self.stopping.is_cancelled())?;
        for (held, handover) in runtime.approvals.handed_over() {
            self.take_over(&held, handover, &state, (runtime, cluster));
        }
        Some(())
    }

    fn take_over(
        self: &Arc<Self>,
        held: &Held,
        handover: Handover,
        state: &State,
        (runtime, cluster): (&RuntimeState, &Arc<Cluster>),
    ) {
        let (id, approvals) = (held.request.id, &runtime.approvals);
        let claim =
            || approvals.claim_if(id, |now| now.is_some_and(|it| it.is_same_stage(&handover)));
        let unsent = approvals.unsent_for(id);
        match &handover {
            Handover::Sending(run) if *run == cluster.run && unsent.is_some() => {
                claim().into_iter().for_each(|it| it.replace_handover(Some(Handover::Approved)));
            }
            // Its result says that it was interrupted.
            Handover::Sending(run) if *run == cluster.run || !cluster.is_running(*run) => {
                drop(claim().map(|claim| claim.end(None::<&ApprovalResult>)));
            }
            // It has not left after all.
            Handover::Leaving(host) if *host == cluster.host => {
                claim().into_iter().for_each(|it| it.replace_handover(None));
            }
            Handover::Sending(_) | Handover::Leaving(_) => {}
            _ if let Some(refusal) = reason_to_lapse(held, state, runtime) => {
                claim().into_iter().for_each(|claim| self.lapse_claimed(claim, &refusal));
            }
            _ if !can_send(held, state, runtime) || unsent.is_some_and(|it| it < RETRY_AFTER) => {}
            Handover::Refused(refusal) => drop(claim().map(|claim| refuse(claim, refusal.clone()))),
            Handover::Approved => {
                let (broker, lane) = (self.clone(), held.asker.bearer().root_id());
                self.handovers.spawn(async move {
                    let sender = broker.clone();
                    broker
                        .schedule(lane, Box::pin(async move { sender.send_handed_over(id).await }))
                        .await
                });
            }
        }
    }

    /// Should it fail to begin, it is tried again.
    async fn send_handed_over(&self, id: ApprovalId) -> Option<()> {
        let state = self.state.load_full();
        let approvals = &state.unlocked.as_ref()?.runtime.approvals;
        let mut claim = approvals.claim_if(id, |now| matches!(now, Some(Handover::Approved)))?;
        let beginning = async {
            let approval = claim.approval().await?.ok_or(StoreError::Conflict)?;
            begin(&mut claim).await.map(|()| approval)
        };
        match beginning.await {
            Ok(approval) => drop(self.carry_out(claim, approval).await),
            Err(_) => claim.put_back_unsent(),
        }
        self.decided.notify_waiters();
        Some(())
    }
}
