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

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::model::ChildId;
use crate::sys;

/// A step that costs no more than reading this many bytes of JSON is not worth a hand-off.
const LIGHT: usize = 16 << 10;
/// So much may all the calls of one agent cost the event loop in one round.
const ROUND: usize = 256 << 10;
/// An agent with more open calls begins only [`STARTS_PER_ROUND`] between two looks for I/O.
const CROWD: usize = 64;
const STARTS_PER_ROUND: usize = 16;
/// So many agents can each have every processor, and the kernel then shares those among them.
const FULL_LANES: usize = 4;

pub struct Scheduler {
    /// By the id of an agent's own token.
    lanes: Mutex<foldhash::HashMap<ChildId, Arc<Lane>>>,
    workers: Arc<Semaphore>,
    processors: usize,
}

/// Each of the agent's open calls holds it.
struct Lane {
    workers: Arc<Semaphore>,
    starts: Semaphore,
}

/// Where the future that this thread is polling runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Unscheduled,
    EventLoop {
        open_calls: usize,
    },
    /// It has asked for a worker.
    Leaving,
    Worker,
}

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place::Unscheduled) };
}

/// Moves to a worker until the next wait, if what follows is heavy. `cost` is in bytes of JSON.
pub fn offload(cost: usize) -> impl Future<Output = ()> {
    poll_fn(move |context| {
        let must_leave = !is_light(cost)
            && match PLACE.get() {
                Place::EventLoop { open_calls } => cost.saturating_mul(open_calls) > ROUND,
                Place::Leaving => true,
                Place::Unscheduled | Place::Worker => false,
            };
        if !must_leave {
            return Poll::Ready(());
        }
        PLACE.set(Place::Leaving);
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Whether [`offload`] never waits for this.
pub fn is_light(cost: usize) -> bool {
    cost <= LIGHT
}

pub fn is_on_worker() -> bool {
    PLACE.get() == Place::Worker
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new(std::thread::available_parallelism().map_or(1, usize::from))
    }
}

impl Scheduler {
    fn new(processors: usize) -> Self {
        let workers = Semaphore::new(FULL_LANES * processors).into();
        Self { lanes: Mutex::default(), workers, processors }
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
            let _start = lane.starts.acquire().await;
            tokio::task::yield_now().await;
        }
        loop {
            let on_loop = poll_fn(|context| {
                let place = Place::EventLoop { open_calls: open_calls() };
                match poll_at(place, call.as_mut(), context) {
                    (Poll::Ready(output), _) => Poll::Ready(Ok(output)),
                    (Poll::Pending, Place::Leaving) => Poll::Ready(Err(context.waker().clone())),
                    (Poll::Pending, _) => Poll::Pending,
                }
            });
            let waker = match on_loop.await {
                Ok(output) => return output,
                Err(waker) => waker,
            };
            before_queueing();
            call = match Box::pin(self.on_worker(&lane, call, waker)).await {
                Ok(output) => return output,
                Err(call) => call,
            };
        }
    }

    /// Forgets the lanes that are empty.
    pub fn tend(&self) {
        self.lanes.lock().retain(|_, lane| Arc::strong_count(lane) > 1);
    }

    fn lane(&self, agent: ChildId) -> Arc<Lane> {
        let new = || {
            let workers = Semaphore::new(self.processors).into();
            Arc::new(Lane { workers, starts: Semaphore::new(STARTS_PER_ROUND) })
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
        let own = lane.workers.clone().acquire_owned().await;
        let shared = self.workers.clone().acquire_owned().await;
        let polling = sys::spawn_deeply_wiped(move || {
            let _permits = (own, shared);
            match poll_at(Place::Worker, call.as_mut(), &mut Context::from_waker(&waker)).0 {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(call),
            }
        });
        polling.await.expect("a call panicked on a worker")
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
    use crate::model::Id;

    #[tokio::test]
    async fn only_a_heavy_step_leaves_the_event_loop_and_only_until_its_next_wait() {
        let call = Box::pin(async {
            offload(LIGHT).await;
            let light = is_on_worker();
            offload(ROUND + 1).await;
            let heavy = is_on_worker();
            tokio::task::yield_now().await;
            [light, heavy, is_on_worker()]
        });
        assert_eq!(Scheduler::new(1).run(Id([1; 12]), call, || ()).await, [false, true, false]);
    }

    #[tokio::test]
    async fn an_agent_whose_workers_are_stuck_holds_up_only_itself() {
        let (scheduler, begun) = (Scheduler::new(2), Arc::new(AtomicUsize::new(0)));
        let (releases, stuck): (Vec<_>, Vec<_>) = (0..100)
            .map(|_| {
                let ((release, released), begun) = (mpsc::channel::<()>(), begun.clone());
                let call = Box::pin(async move {
                    offload(usize::MAX).await;
                    begun.fetch_add(1, Ordering::SeqCst);
                    let _ = released.recv();
                });
                (release, scheduler.run(Id([1; 12]), call, || ()))
            })
            .unzip();
        let other = async {
            scheduler.run(Id([2; 12]), Box::pin(offload(usize::MAX)), || ()).await;
            let at_once = begun.load(Ordering::SeqCst);
            drop(releases);
            at_once
        };
        assert!(tokio::join!(join_all(stuck), other).1 <= 2);
        assert_eq!(begun.load(Ordering::SeqCst), 100);
    }
}
