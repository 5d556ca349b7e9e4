//! The connections to one service, and the rule for trying a request again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use http::Response;

use parking_lot::Mutex;

use super::connection::Connection;
use super::dial::Versions;
use super::http1::Exclusive;
use super::http2::{STREAMS_PER_CONNECTION, Shared};
use super::link::SendError;
use super::{Dialer, Download, Outgoing, Progress};
use crate::model::{Code, Refusal};

const MOST_IDLE: usize = 256;
const MOST_ATTEMPTS: usize = 4;
/// One stalled handshake must not hold up the calls behind it.
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(1);

const UNANSWERED: &str = "the connection to the API ended before it answered";

/// Services do not share connections: each has its own roots, networks and proxy.
pub struct Pool {
    dialer: Dialer,
    idle: Mutex<Vec<Exclusive>>,
    shared: Mutex<Vec<Arc<Shared>>>,
    /// Calls take turns to dial while one connection might serve them all.
    turn: tokio::sync::Mutex<()>,
    is_http1: AtomicBool,
}

/// The use of a connection for one call. Dropping an HTTP/1.1 lease closes the connection.
pub struct Lease {
    connection: Connection,
    pool: Arc<Pool>,
    is_reused: bool,
}

impl Lease {
    /// Lets other calls use the connection. The response's body must have been read.
    pub fn release(self) {
        if let Connection::Exclusive(connection) = self.connection {
            self.pool.put_back(connection);
        }
    }
}

impl Pool {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self {
            is_http1: AtomicBool::new(!dialer.endpoint().tls),
            dialer,
            idle: Mutex::default(),
            shared: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// Sends a request and waits for the head of its response.
    ///
    /// A request is tried again if it certainly was not acted on, or if it only reads and a
    /// reused connection turned out to be dead. So a write is never sent twice.
    pub async fn send(
        self: &Arc<Self>,
        request: impl Fn() -> Result<Outgoing, Refusal>,
        progress: &mut Progress,
    ) -> Result<(Response<Download>, Lease), Refusal> {
        let mut may_reuse = true;
        for _ in 0..MOST_ATTEMPTS {
            let outgoing = request()?;
            let only_reads = outgoing.method.is_safe();
            let mut lease = match may_reuse.then(|| self.reuse()).flatten() {
                Some(lease) => lease,
                // Boxed, so that every call's future need not have room for a TLS handshake.
                None => Box::pin(self.open(may_reuse)).await?,
            };
            let sent_before = std::mem::replace(&mut progress.sent, true);
            match lease.connection.send(outgoing).await {
                Ok(response) => return Ok((response, lease)),
                Err(SendError::Unsent) => progress.sent = sent_before,
                Err(SendError::Broken { .. }) if only_reads && lease.is_reused => may_reuse = false,
                Err(SendError::Broken { is_garbled: true }) => {
                    return Err(Code::OperationFailed.because("the API's answer is not valid HTTP"));
                }
                Err(SendError::Broken { .. }) => break,
            }
        }
        Err(Code::OperationFailed.because(if progress.sent {
            UNANSWERED
        } else {
            "the API turned the request away unprocessed; try again shortly"
        }))
    }

    /// Sends a request to switch protocols, which takes an HTTP/1.1 connection of its own.
    pub async fn send_upgrade(
        self: &Arc<Self>,
        outgoing: Outgoing,
        progress: &mut Progress,
    ) -> Result<(Response<Download>, Lease), Refusal> {
        let mut connection = self.dialer.dial(Versions::Http1).await?;
        progress.sent = true;
        let response = connection.send(outgoing).await;
        let response = response.map_err(|_| Code::OperationFailed.because(UNANSWERED))?;
        Ok((response, Lease { connection, pool: self.clone(), is_reused: false }))
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Closes the connections that have been idle for too long.
    pub fn sweep(&self) {
        let now = SystemTime::now();
        self.idle.lock().retain(|connection| connection.is_alive(now));
        self.shared.lock().retain(|connection| connection.is_alive(now));
    }

    fn put_back(&self, mut connection: Exclusive) {
        connection.last_used = SystemTime::now();
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE {
            idle.push(connection);
        }
    }

    fn reuse(self: &Arc<Self>) -> Option<Lease> {
        let now = SystemTime::now();
        let exclusive = || {
            let mut idle = self.idle.lock();
            let newest = idle.iter().rposition(|found| found.is_ready() && found.is_alive(now))?;
            Some(Connection::Exclusive(idle.remove(newest)))
        };
        let shared = || {
            let shared = self.shared.lock();
            let has_room =
                |found: &&Arc<Shared>| Arc::strong_count(found) <= STREAMS_PER_CONNECTION;
            let found = shared.iter().filter(has_room).find(|found| found.is_alive(now))?;
            *found.last_used.lock() = now;
            Some(Connection::Shared(found.clone()))
        };
        Some(Lease {
            connection: exclusive().or_else(shared)?,
            pool: self.clone(),
            is_reused: true,
        })
    }

    async fn open(self: &Arc<Self>, may_reuse: bool) -> Result<Lease, Refusal> {
        let turn = tokio::time::timeout(LONGEST_WAIT_FOR_A_TURN, self.turn.lock()).await;
        if let Some(lease) = may_reuse.then(|| self.reuse()).flatten() {
            return Ok(lease);
        }
        let _turn = (!self.is_http1.load(Ordering::Relaxed)).then_some(turn);
        self.sweep();
        let connection = self.dialer.dial(Versions::Any).await?;
        self.is_http1.store(matches!(connection, Connection::Exclusive(_)), Ordering::Relaxed);
        if let Connection::Shared(shared) = &connection {
            self.shared.lock().push(shared.clone());
        }
        Ok(Lease { connection, pool: self.clone(), is_reused: false })
    }
}
