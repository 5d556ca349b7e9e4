//! What the daemon does besides answering. Each of these runs until it is dropped.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::Signal;

use super::mirror::Mirror;
use crate::audit::Log;
use crate::broker::Broker;
use crate::operator::Operator;
use crate::sys::{spawn_wiped, supervisor};

/// Once a second: closes idle connections, flushes the audit log to disk, applies retention,
/// wipes expired secrets, and gives free memory back, which the allocator does only when asked.
pub async fn tend(
    broker: Arc<Broker>,
    audit: Arc<Log>,
    operator: Arc<Mutex<Operator>>,
    mirror: Arc<Mirror>,
) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        broker.tend(false);
        mimalloc::collect(false);
        let (broker, audit, operator) = (broker.clone(), audit.clone(), operator.clone());
        let prunable = mirror.no_longer_needed();
        let work = spawn_wiped(move || {
            broker.free_retired();
            mimalloc::collect(broker.in_flight() == 0);
            // Whoever has the operator may be waiting for calls to end, and the log must not.
            let expired = operator.try_lock().map_or(Ok(()), |mut operator| operator.tend());
            audit.sync().and_then(|()| audit.prune(prunable)).map_err(Into::into).and(expired)
        });
        let Some(result) = work.await else { continue };
        if let (Err(error), false) = (&result, was_failing) {
            tracing::error!("{error}");
        }
        was_failing = result.is_err();
    }
}

pub async fn store(broker: Arc<Broker>, operator: Arc<Mutex<Operator>>) {
    loop {
        broker.deposits().ring().await;
        let operator = operator.clone();
        spawn_wiped(move || operator.lock().receive()).await;
    }
}

pub async fn send_notices(broker: Arc<Broker>) {
    broker.send_notices().await;
}

pub async fn follow_cluster(broker: Arc<Broker>) {
    broker.follow_cluster().await;
}

/// This runs on the event loop, so it stops if that thread is stuck.
pub async fn feed_watchdog() {
    while let Some(interval) = supervisor::watchdog_interval() {
        supervisor::report_alive();
        tokio::time::sleep(interval).await;
    }
}

pub async fn reload_on(mut signal: Signal, operator: Arc<Mutex<Operator>>) {
    while signal.recv().await.is_some() {
        let operator = operator.clone();
        spawn_wiped(move || drop(operator.lock().reload(None))).await;
    }
}
