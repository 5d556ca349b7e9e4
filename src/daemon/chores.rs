//! What the daemon does besides answering. Each of these runs until it is dropped.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use crate::audit::Log;
use crate::broker::Broker;
use crate::operator::Operator;
use crate::sys::supervisor;

/// Once a second: closes idle connections, flushes the audit log to disk and applies retention.
pub async fn tend(broker: Arc<Broker>, audit: Arc<Log>) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        broker.tend(false);
        let audit = audit.clone();
        let Ok(result) = spawn_blocking(move || audit.sync().and_then(|()| audit.prune())).await
        else {
            continue;
        };
        if let (Err(error), false) = (&result, was_failing) {
            tracing::error!("{error}");
        }
        was_failing = result.is_err();
    }
}

/// This runs on the thread that serves calls, so it stops if that thread is stuck.
pub async fn feed_watchdog() {
    while let Some(interval) = supervisor::watchdog_interval() {
        supervisor::report_alive();
        tokio::time::sleep(interval).await;
    }
}

pub async fn reload_on(mut signal: Signal, operator: Arc<Mutex<Operator>>) {
    while signal.recv().await.is_some() {
        let operator = operator.clone();
        let _ = spawn_blocking(move || drop(operator.lock().reload(None))).await;
    }
}
