//! `Idempotency-Key`: a retry gets the first result, and the API gets one request.
//!
//! A key is stored as begun before its request leaves. If the daemon dies then, the key stays so,
//! and a retry is told that the request may have been sent.

use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::pipeline::{Admitted, Answered, Prepared};
use super::recorder::{Failure, Refused};
use crate::audit::Event;
use crate::custody::Filtered;
use crate::manifest::Operation;
use crate::model::{ApprovalId, Call, Code, Refusal, RunId};
use crate::schedule::offload;
use crate::store::{Durability, Kind, StoreError};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<F, R> {
    /// Stands for the operation and its arguments.
    #[serde(with = "const_hex::serde::no_prefix")]
    call: [u8; 16],
    /// The id of the request that was sent.
    first: String,
    stage: Stage<F, R>,
    /// In a cluster, the daemon that sent it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
}

type Earlier = Entry<Filtered, Refusal>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage<F, R> {
    Begun,
    Held(ApprovalId),
    Done(F),
    Failed(R),
}

impl<'a> Admitted<'a> {
    /// Performs the call, unless one with this key has been sent.
    pub async fn once(
        &'a self,
        key: &str,
        prepared: Prepared<'a>,
        request: Call<'_>,
    ) -> Result<Answered, Failure> {
        if !(1..=255).contains(&key.len()) || !key.bytes().all(|b| (b' '..=b'~').contains(&b)) {
            let why = "an idempotency key is 1 to 255 printable ASCII characters, given once";
            return Err(Code::InvalidArguments.because(why).into());
        }
        let (store, replays) = (&self.runtime().store, &self.runtime().replays);
        let (caller, operation) = (&self.caller, prepared.draft.operation());
        let id = [caller.agent().name.as_str(), key].map(|text| store.name(text.as_bytes()));
        let call = store.name_of_call(&operation.name, &prepared.draft.arguments());
        let keep = |expected, stage: Stage<&Filtered, &Refusal>| {
            let first = caller.context().id.as_str().to_owned();
            let entry = Entry { call, first, stage, run: store.run() };
            let row = store.put(Kind::Result, id.as_flattened(), store.now() + KEPT_FOR, &entry);
            replays.count(id[0], row.size());
            store.commit_in_turn(expected, vec![row])
        };

        let _turn = replays.turn(id, || self.broker.gate.let_wait(caller)).await?;
        loop {
            let unchanged = store.unchanged(Kind::Result, id.as_flattened());
            if let Some(earlier) = self.earlier_use(id.as_flattened(), operation).await? {
                return self.replay(earlier, call, operation).await;
            }
            replays.check_room(id[0], store).await?;
            match keep(unchanged, Stage::Begun).await {
                Err(StoreError::Conflict) => {}
                begun => break begun?,
            }
        }
        offload(self.state.cost_of_request(request.arguments.len())).await;
        let result = self.decide(prepared, request).await;
        // Should this fail, the key stays begun, which is safe.
        let _ = match &result {
            Ok(Answered::Held(pending)) => keep(Vec::new(), Stage::Held(pending.approval)).await,
            // Calls that were in flight together can have used up the room.
            Ok(_) if replays.check_room(id[0], store).await.is_err() => {
                keep(Vec::new(), Stage::Failed(&unkept())).await
            }
            Ok(Answered::Done(filtered)) => {
                offload(filtered.data().map_or(0, str::len)).await;
                keep(Vec::new(), Stage::Done(filtered)).await
            }
            Err(Failure::Recorded(Refused(refusal))) if refusal.sent => {
                keep(Vec::new(), Stage::Failed(refusal)).await
            }
            Err(_) => {
                let unused = store.delete(Kind::Result, id.as_flattened());
                store.commit(vec![unused], Durability::Crash).await
            }
        };
        result
    }

    /// It waits for a call that another host is making.
    async fn earlier_use(
        &self,
        id: &[u8],
        operation: &Operation,
    ) -> Result<Option<Earlier>, Refusal> {
        let (runtime, due, mut leave) = (self.runtime(), Instant::now() + operation.timeout, None);
        let is_running_elsewhere =
            |run| runtime.store.cluster().is_some_and(|it| run != it.run && it.is_running(run));
        loop {
            match runtime.store.get::<Earlier>(Kind::Result, id).await? {
                Some(Entry { stage: Stage::Begun, run: Some(run), .. })
                    if is_running_elsewhere(run) => {}
                // A held call that lapsed or was denied sent nothing, and so has not used up its key.
                Some(earlier @ Entry { stage: Stage::Held(id), .. }) => {
                    let ended = self.result_of(id).await?;
                    let is_unsent =
                        ended.is_some_and(|it| it.result.is_err_and(|refusal| !refusal.sent));
                    return Ok(Some(earlier).filter(|_| !is_unsent));
                }
                found => return Ok(found),
            }
            if Instant::now() > due {
                let why = "another host is still making the first call with this idempotency key; try again";
                return Err(Code::BrokerBusy.because(why));
            }
            leave = Some(leave.map_or_else(|| self.broker.gate.let_wait(&self.caller), Ok)?);
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    async fn replay(
        &self,
        earlier: Earlier,
        call: [u8; 16],
        operation: &Operation,
    ) -> Result<Answered, Failure> {
        if earlier.call != call {
            let why = "this idempotency key was used for another operation or other arguments";
            return Err(Code::IdempotencyConflict.because(why).into());
        }
        let (recorder, who, first) = (&self.broker.recorder, self.caller.who(), &earlier.first);
        recorder.record_query(
            &self.caller,
            &Event::Replay { who, operation: &operation.name, first },
        )?;
        let failed = |refusal| Err(Failure::Recorded(recorder.counted(refusal)));
        match earlier.stage {
            Stage::Begun => failed(interrupted()),
            Stage::Held(id) => self.look_up(id).await,
            Stage::Failed(refusal) => failed(refusal),
            Stage::Done(result) => {
                self.tracker().mark_again(operation, &result).await?;
                Ok(Answered::Done(result.replayed()))
            }
        }
    }
}

fn interrupted() -> Refusal {
    let why = "the first call with this idempotency key was interrupted and may have reached the \
               API, so it is not repeated; check, and use a new key to send it again";
    Refusal { sent: true, ..Code::OperationFailed.because(why) }
}

fn unkept() -> Refusal {
    let why =
        "the first call with this idempotency key was made, and there was no room for its result";
    Refusal { sent: true, ..Code::OperationFailed.because(why) }
}
