//! Sharing the processors among agents.
//!
//! One thread, the event loop, runs the light steps of every call, so a small call is never handed
//! between threads. Before a heavy step, a call awaits [`offload`], and then runs on a worker
//! thread up to its next wait. Each agent has a lane to the workers, so it queues behind its own
//! calls and not another's.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::model::{ChildId, Id};
use crate::sys;

/// The lane for the operator's requests, and for work that is no one agent's.
pub const OPERATORS_LANE: ChildId = Id([0; 12]);
/// Receiving, copying or hashing is about so many times quicker than reading JSON.
pub const COPYING_SPEED: usize = 4;
/// Costs are in bytes of JSON to read. A step of up to this much never queues.
const FREE: usize = 4 << 10;
/// A step of up to this much is not worth a hand-off.
const LIGHT: usize = 16 << 10;
/// If all of an agent's open calls would cost this much, a heavier step goes to a worker.
const HEAVY_ROUND: usize = 256 << 10;
/// If they would cost this much, a light step waits until the agent has room in a round, which is
/// the time between two looks for I/O.
const ROUND: usize = 64 << 10;
/// An agent with more open calls waits like that to begin another.
const CROWD: usize = 64;
/// After this long on a worker, a call pauses at its next step. A busy stream is then still checked
/// for a lock, a revocation or a taint.
const SLICE: Duration = Duration::from_millis(20);

pub struct Scheduler {
    /// By the id of an agent's own token.
    lanes: Mutex<foldhash::HashMap<ChildId, Arc<Lane>>>,
    /// One for each processor, besides each lane's own. With more, the event loop would get too
    /// small a share of the processors when many agents are busy.
    workers: Arc<Semaphore>,
    workers_per_lane: usize,
    /// A step of up to this much stays on the event loop.
    light: usize,
}

/// Each of the agent's open calls holds it.
struct Lane {
    workers: Arc<Semaphore>,
    /// The one among them that no other agent can take.
    reserved: Arc<Semaphore>,
    round: Semaphore,
}

/// Where the future that this thread is polling runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Unscheduled,
    EventLoop {
        open_calls: usize,
        light: usize,
    },
    /// It has asked to wait for room in a round.
    Pausing {
        cost: usize,
    },
    /// It has asked for a worker.
    Leaving,
    Worker {
        since: Instant,
    },
}

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place::Unscheduled) };
}

/// Comes before a step that costs about as much as reading `cost` bytes of JSON. A heavy one runs on
/// a worker, up to the next wait. A lighter one may have to let other agents go first.
pub fn offload(cost: usize) -> impl Future<Output = ()> {
    let mut has_paused = false;
    poll_fn(move |context| {
        let next = match PLACE.get() {
            place @ Place::Worker { since } if !has_paused && since.elapsed() > SLICE => {
                has_paused = true;
                place
            }
            Place::Unscheduled | Place::Worker { .. } => return Poll::Ready(()),
            _ if is_free(cost) => return Poll::Ready(()),
            Place::EventLoop { open_calls, light } => match cost.saturating_mul(open_calls) {
                all if all > HEAVY_ROUND && cost > light => Place::Leaving,
                all if all > ROUND && open_calls > 1 && !has_paused => {
                    has_paused = true;
                    Place::Pausing { cost }
                }
                _ => return Poll::Ready(()),
            },
            asked @ (Place::Pausing { .. } | Place::Leaving) => asked,
        };
        PLACE.set(next);
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Whether [`offload`] never queues for this.
pub fn is_free(cost: usize) -> bool {
    cost <= FREE
}

pub fn is_on_worker() -> bool {
    matches!(PLACE.get(), Place::Worker { .. })
}

impl Default for Scheduler {
    fn default() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        // On one processor a worker gets nothing done sooner, so only a step that would hold up
        // other agents is worth a hand-off.
        let light = if processors == 1 { HEAVY_ROUND } else { LIGHT };
        // With one more, no processor is idle while a worker is handed its next step.
        Self { light, ..Self::new(processors + 1) }
    }
}

impl Scheduler {
    fn new(workers_per_lane: usize) -> Self {
        let workers = Semaphore::new(workers_per_lane - 1).into();
        Self { lanes: Mutex::default(), workers, workers_per_lane, light: LIGHT }
    }

    /// Runs `call` in an agent's lane. Nothing of it is polled while it queues for a worker, so
    /// `before_queueing` must finish whatever others are waiting for it to do.
    pub async fn run<F>(
        &self,
        agent: ChildId,
        mut call: Pin<Box<F>>,
        before_queueing: impl Fn(),
    ) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let lane = self.lane(agent);
        let open_calls = || Arc::strong_count(&lane) - 1;
        if open_calls() > CROWD {
            Box::pin(lane.wait_for_room(FREE)).await;
        }
        loop {
            let on_loop = poll_fn(|context| {
                let place = Place::EventLoop { open_calls: open_calls(), light: self.light };
                match poll_at(place, call.as_mut(), context) {
                    (Poll::Ready(output), _) => Poll::Ready(Ok(output)),
                    (Poll::Pending, now) if now == place => Poll::Pending,
                    (Poll::Pending, asked) => Poll::Ready(Err((asked, context.waker().clone()))),
                }
            });
            match on_loop.await {
                Ok(output) => return output,
                Err((Place::Pausing { cost }, _)) => Box::pin(lane.wait_for_room(cost)).await,
                Err((_, waker)) => {
                    before_queueing();
                    call = match Box::pin(self.on_worker(&lane, call, waker)).await {
                        Ok(output) => return output,
                        Err(call) => call,
                    };
                }
            }
        }
    }

    /// Forgets the lanes that are empty.
    pub fn tend(&self) {
        self.lanes.lock().retain(|_, lane| Arc::strong_count(lane) > 1);
    }

    fn lane(&self, agent: ChildId) -> Arc<Lane> {
        let new = || {
            let workers = Semaphore::new(self.workers_per_lane).into();
            Arc::new(Lane {
                workers,
                reserved: Semaphore::new(1).into(),
                round: Semaphore::new(ROUND),
            })
        };
        self.lanes.lock().entry(agent).or_insert_with(new).clone()
    }

    /// Polls `call` once, and gives it back if it has not ended. The worker's stack is wiped first.
    async fn on_worker<F>(
        &self,
        lane: &Lane,
        mut call: Pin<Box<F>>,
        waker: Waker,
    ) -> Result<F::Output, Pin<Box<F>>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        // What a worker makes, the event loop must then write.
        lane.wait_for_room(ROUND).await;
        let own = lane.workers.clone().acquire_owned().await;
        let worker = tokio::select! {
            biased;
            reserved = lane.reserved.clone().acquire_owned() => reserved,
            shared = self.workers.clone().acquire_owned() => shared,
        };
        let polling = sys::spawn_deeply_wiped(move || {
            let _permits = (own, worker);
            let place = Place::Worker { since: Instant::now() };
            match poll_at(place, call.as_mut(), &mut Context::from_waker(&waker)).0 {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(call),
            }
        });
        polling.await.expect("a call panicked on a worker")
    }
}

impl Lane {
    async fn wait_for_room(&self, cost: usize) {
        let _room = self.round.acquire_many(cost.min(ROUND) as u32).await;
        // This returns after the runtime's next look for I/O.
        tokio::task::yield_now().await;
    }
}

/// Also returns where the future is afterwards.
fn poll_at<F: Future>(
    place: Place,
    future: Pin<&mut F>,
    context: &mut Context,
) -> (Poll<F::Output>, Place) {
    struct Restore(Place);

    impl Drop for Restore {
        fn drop(&mut self) {
            PLACE.set(self.0);
        }
    }

    let _outer = Restore(PLACE.replace(place));
    (future.poll(context), PLACE.get())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::mpsc;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn only_a_heavy_step_leaves_the_event_loop_and_only_until_its_next_wait() {
        let call = Box::pin(async {
            offload(LIGHT).await;
            let light = is_on_worker();
            offload(HEAVY_ROUND + 1).await;
            let heavy = is_on_worker();
            tokio::task::yield_now().await;
            [light, heavy, is_on_worker()]
        });
        assert_eq!(Scheduler::new(1).run(Id([1; 12]), call, || ()).await, [false, true, false]);
    }

    #[tokio::test]
    async fn a_call_that_never_waits_still_leaves_its_worker() {
        let call = Box::pin(async {
            offload(usize::MAX).await;
            let began = Instant::now();
            while is_on_worker() && began.elapsed() < Duration::from_secs(30) {
                offload(0).await;
            }
            is_on_worker()
        });
        assert!(!Scheduler::new(1).run(Id([1; 12]), call, || ()).await);
    }

    #[tokio::test]
    async fn agents_whose_workers_are_stuck_hold_up_only_themselves() {
        const AGENTS: usize = 8;
        let (scheduler, begun) = (Scheduler::new(2), Arc::new(AtomicUsize::new(0)));
        let (releases, stuck): (Vec<_>, Vec<_>) = (0..100)
            .map(|number| {
                let ((release, released), begun) = (mpsc::channel::<()>(), begun.clone());
                let call = Box::pin(async move {
                    offload(usize::MAX).await;
                    begun.fetch_add(1, Ordering::SeqCst);
                    let _ = released.recv();
                });
                (release, scheduler.run(Id([(number % AGENTS) as u8; 12]), call, || ()))
            })
            .unzip();
        let other = async {
            while begun.load(Ordering::SeqCst) < AGENTS + 1 {
                tokio::task::yield_now().await;
            }
            scheduler.run(Id([99; 12]), Box::pin(offload(usize::MAX)), || ()).await;
            let at_once = begun.load(Ordering::SeqCst);
            drop(releases);
            at_once
        };
        assert_eq!(tokio::join!(join_all(stuck), other).1, AGENTS + 1);
        assert_eq!(begun.load(Ordering::SeqCst), 100);
    }
}
