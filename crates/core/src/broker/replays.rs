//! `Idempotency-Key`: a retry gets the first result, and the API gets one request.
//!
//! A key is stored as begun before its request leaves. If the daemon dies then, the key stays so,
//! and a retry is told that the request may have been sent.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use super::{Answered, Broker, Failure, Refused, Unlocked};
use crate::audit::Event;
use crate::custody::Filtered;
use crate::gate::QuotaPermit;
use crate::manifest::Manifest;
use crate::model::{ApprovalId, Call, Code, Refusal};
use crate::request::Draft;
use crate::store::{Durability, Kind, Store};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);
const MOST_BYTES: usize = 256 << 20;
const RECOUNT_AFTER: Duration = Duration::from_secs(60);

/// The agent's name and the key, each as the store names them.
type Id = [[u8; 16]; 2];

#[derive(Default)]
pub struct Replays {
    /// Calls with one key take turns.
    turns: Mutex<HashMap<Id, Weak<Turn<()>>>>,
    /// For each agent, the bytes that it has in the store, and when they were last counted.
    usage: Mutex<HashMap<[u8; 16], (usize, Instant)>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<F, R> {
    /// Stands for the operation and its arguments.
    #[serde(with = "const_hex::serde::no_prefix")]
    call: [u8; 16],
    /// The id of the request that was sent.
    first: String,
    stage: Stage<F, R>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage<F, R> {
    Begun,
    Held(ApprovalId),
    Done(F),
    Failed(R),
}

impl Broker {
    /// Performs the call, unless one with this key has been sent.
    pub(super) async fn once(
        &self,
        key: &str,
        draft: Box<Draft<'_>>,
        request: Call<'_>,
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Answered, Failure> {
        if !(1..=255).contains(&key.len()) || !key.bytes().all(|b| (b' '..=b'~').contains(&b)) {
            let why = "an idempotency key is 1 to 255 printable ASCII characters, given once";
            return Err(Code::InvalidArguments.because(why).into());
        }
        let (store, replays) = (&unlocked.runtime.store, &unlocked.runtime.replays);
        let (caller, operation) = (draft.caller(), draft.operation());
        let id = [caller.agent().name.as_str(), key].map(|text| store.name(text.as_bytes()));
        let mut call = json!([operation.name, draft.arguments()]);
        call.sort_all_objects();
        let call = store.name(call.to_string().as_bytes());

        let _turn = replays.turn(id, || self.gate.let_wait(caller)).await?;
        let earlier =
            store.get::<Entry<Filtered, Refusal>>(Kind::Result, id.as_flattened()).await?;
        // A held call that lapsed or was denied sent nothing, and so has not used up its key.
        let is_unused = match earlier {
            Some(Entry { stage: Stage::Held(id), .. })
                if unlocked.runtime.approvals.get(id).is_none() =>
            {
                let ending = self.ending(id, &unlocked.runtime).await?;
                ending.is_some_and(|ending| ending.result.is_err_and(|refusal| !refusal.sent))
            }
            _ => false,
        };
        if let Some(earlier) = earlier.filter(|_| !is_unused) {
            if earlier.call != call {
                let why = "this idempotency key was used for another operation or other arguments";
                return Err(Code::IdempotencyConflict.because(why).into());
            }
            let (who, first) = (caller.who(), &earlier.first);
            self.record_query(caller, &Event::Replay { who, operation: &operation.name, first })?;
            let failed = |refusal| Err(Failure::Recorded(self.counted(refusal)));
            return match earlier.stage {
                Stage::Begun => failed(interrupted()),
                Stage::Held(id) => self.look_up(caller, id, manifest, unlocked).await,
                Stage::Failed(refusal) => failed(refusal),
                Stage::Done(result) => {
                    self.taint_again(caller, operation, &result, &unlocked.runtime).await?;
                    Ok(Answered::Done(result.replayed()))
                }
            };
        }

        replays.check_room(id[0], store).await?;
        let keep = |stage: Stage<&Filtered, &Refusal>| {
            let entry = Entry { call, first: caller.context().id.as_str().to_owned(), stage };
            let row = store.put(Kind::Result, id.as_flattened(), store.now() + KEPT_FOR, &entry);
            replays.usage.lock().entry(id[0]).and_modify(|(bytes, _)| *bytes += row.size());
            store.commit(vec![row], Durability::PowerLoss)
        };
        keep(Stage::Begun).await?;
        let result = self.decide(draft, request, manifest, unlocked).await;
        // Should this fail, the key stays begun, which is safe.
        let _ = match &result {
            Ok(Answered::Held(pending)) => keep(Stage::Held(pending.approval)).await,
            // Calls that were in flight together can have used up the room.
            Ok(_) if replays.check_room(id[0], store).await.is_err() => {
                keep(Stage::Failed(&unkept())).await
            }
            Ok(Answered::Done(filtered)) => keep(Stage::Done(filtered)).await,
            Err(Failure::Recorded(Refused(refusal))) if refusal.sent => {
                keep(Stage::Failed(refusal)).await
            }
            Err(_) => {
                let unused = store.delete(Kind::Result, id.as_flattened());
                store.commit(vec![unused], Durability::Crash).await
            }
        };
        result
    }
}

impl Replays {
    async fn turn(
        &self,
        id: Id,
        leave_to_wait: impl FnOnce() -> Result<QuotaPermit, Refusal>,
    ) -> Result<OwnedMutexGuard<()>, Refusal> {
        let turn = {
            let mut turns = self.turns.lock();
            let turn = turns.get(&id).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(id, Arc::downgrade(&turn));
            turn
        };
        if let Ok(guard) = turn.clone().try_lock_owned() {
            return Ok(guard);
        }
        let _waiting = leave_to_wait()?;
        Ok(turn.lock_owned().await)
    }

    async fn check_room(&self, agent: [u8; 16], store: &Store) -> Result<(), Refusal> {
        let known = self.usage.lock().get(&agent).copied();
        let bytes = match known.filter(|(_, counted)| counted.elapsed() < RECOUNT_AFTER) {
            Some((bytes, _)) => bytes,
            None => {
                let bytes = store.size(Kind::Result, &agent).await?;
                self.usage.lock().insert(agent, (bytes, Instant::now()));
                bytes
            }
        };
        (bytes < MOST_BYTES).then_some(()).ok_or_else(|| {
            Code::LimitExceeded.because(
                "your idempotency keys hold 256 MiB of results, and each is kept for 24 hours; \
                 use them for writes only",
            )
        })
    }

    pub fn tend(&self) {
        self.turns.lock().retain(|_, turn| turn.strong_count() > 0);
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
