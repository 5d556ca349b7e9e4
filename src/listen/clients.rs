//! The open connections: how long each may keep us waiting, and which to drop when there are too many.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::confinement::{Confinement, Tunnel};
use crate::manifest::Listen;
use crate::model::Peer;

/// When the daemon stops, a client that was just active gets this long to send a request that may
/// be on its way already, and then this long to finish sending it or reading its answer.
const LAST_CALL: Duration = Duration::from_millis(250);
const LAST_WAIT: Duration = Duration::from_secs(5);

pub struct Clients {
    capacity: usize,
    /// A client is not pushed out until it has kept us waiting this long. The next waits instead.
    grace: Duration,
    /// By order of arrival.
    open: Mutex<BTreeMap<u64, Arc<Client>>>,
    left: Notify,
    is_closing: AtomicBool,
}

pub struct Client {
    pub peer: Peer,
    /// The address that a TCP client connected to.
    local: Option<IpAddr>,
    confinement: Mutex<Option<Confinement>>,
    tunnel: OnceLock<Tunnel>,
    /// Where its bytes go once its answer has switched protocols.
    far_end: Mutex<Option<DuplexStream>>,
    /// The current request has a body that has not been read to its end.
    has_unread: AtomicBool,
    status: Mutex<Status>,
    summons: Notify,
}

#[derive(Clone, Copy)]
struct Status {
    /// Since when we have been waiting for the client.
    since: Instant,
    /// It has shown a good token. Until then, its requests earn it no more time.
    is_known: bool,
    /// How many of its requests are waiting for us, and how many of those end if it hangs up.
    served: usize,
    watched: usize,
    /// It has been told to go.
    dismissal: Option<Dismissal>,
}

/// A client's place among the [`Clients`], given up on drop.
pub struct ConnectionSlot {
    pub client: Arc<Client>,
    number: u64,
    clients: Arc<Clients>,
    first_request: Duration,
    idle: Duration,
}

/// While this lives, the connection is neither timed out nor evicted.
pub struct Serving {
    client: Arc<Client>,
    is_watched: bool,
}

/// Why a connection must end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dismissal {
    /// It timed out, or its place is needed.
    Now,
    /// The daemon is stopping.
    AfterThisRequest,
}

impl Clients {
    pub fn new(capacity: usize, grace: Duration) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            grace,
            open: Mutex::default(),
            left: Notify::new(),
            is_closing: AtomicBool::new(false),
        })
    }

    /// Finds a place for a new connection, at the cost of a waiting one if need be.
    pub(super) async fn admit(
        self: &Arc<Self>,
        peer: Peer,
        local: Option<IpAddr>,
        limits: &Listen,
    ) -> ConnectionSlot {
        while self.open.lock().len() >= self.capacity {
            self.evict_one();
            let _ = tokio::time::timeout(Duration::from_millis(50), self.left.notified()).await;
        }
        let status = Status {
            since: Instant::now(),
            is_known: false,
            served: 0,
            watched: 0,
            dismissal: None,
        };
        let client = Arc::new(Client {
            peer,
            local,
            confinement: Mutex::default(),
            tunnel: OnceLock::new(),
            far_end: Mutex::default(),
            has_unread: AtomicBool::new(false),
            status: status.into(),
            summons: Notify::new(),
        });
        let mut open = self.open.lock();
        let number = open.last_key_value().map_or(0, |(last, _)| last + 1);
        open.insert(number, client.clone());
        ConnectionSlot {
            client,
            number,
            clients: self.clone(),
            first_request: limits.client_timeout,
            idle: limits.idle_timeout,
        }
    }

    /// Drops the client that has kept us waiting longest. When many have shown no token, it is
    /// one of those, so a flood pushes out only itself.
    pub(super) fn evict_one(&self) {
        let open = self.open.lock();
        let waiting = || {
            let all = open.values().map(|client| (client, *client.status.lock()));
            all.filter(|(_, status)| {
                status.served == 0
                    && status.dismissal != Some(Dismissal::Now)
                    && (self.grace.is_zero() || status.since.elapsed() >= self.grace)
            })
        };
        let mut strangers = waiting().filter(|(_, status)| !status.is_known);
        let oldest_stranger = strangers.next().filter(|_| strangers.nth(open.len() / 4).is_some());
        let victim = oldest_stranger.or_else(|| waiting().min_by_key(|(_, status)| status.since));
        if let Some((client, _)) = victim {
            client.dismiss(Dismissal::Now);
        }
    }

    /// Lets every request that has begun finish, and returns when all connections have closed.
    pub async fn drain(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        let began = Instant::now();
        while !self.open.lock().is_empty() {
            for client in self.open.lock().values() {
                let Status { since, served, .. } = *client.status.lock();
                if served == 0 && since.max(began).elapsed() > LAST_WAIT {
                    client.dismiss(Dismissal::Now);
                } else if since.elapsed() > LAST_CALL {
                    client.dismiss(Dismissal::AfterThisRequest);
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Ends every connection, calls in flight included.
    pub async fn abandon(&self) {
        self.open.lock().values().for_each(|client| {
            client.status.lock().served = 0;
            client.dismiss(Dismissal::Now);
        });
        self.drain().await;
    }
}

impl Client {
    fn dismiss(&self, how: Dismissal) {
        let mut status = self.status.lock();
        if status
            .dismissal
            .is_none_or(|earlier| earlier == Dismissal::AfterThisRequest && how == Dismissal::Now)
        {
            status.dismissal = Some(how);
            self.summons.notify_one();
        }
    }

    /// Notes that a request had a good token.
    pub fn welcome(&self) {
        let mut status = self.status.lock();
        (status.is_known, status.since) = (true, Instant::now());
    }

    /// The request runs to its end even if the client hangs up.
    pub fn serve(self: &Arc<Self>) -> Serving {
        self.status.lock().served += 1;
        Serving { client: self.clone(), is_watched: false }
    }

    /// If the client hangs up, the connection ends, and its answer is dropped.
    pub fn serve_until_hangup(self: &Arc<Self>) -> Serving {
        let mut serving = self.serve();
        self.status.lock().watched += 1;
        serving.is_watched = true;
        serving
    }

    pub(super) fn set_unread(&self, has_unread: bool) {
        self.has_unread.store(has_unread, Ordering::Relaxed);
    }

    pub(super) fn has_unread(&self) -> bool {
        self.has_unread.load(Ordering::Relaxed)
    }

    pub fn is_watched(&self) -> bool {
        self.status.lock().watched > 0
    }

    /// For a relay that joins a loopback port to the socket. A relay inside another's sandbox
    /// confines the connection again, which only a token within the first confinement can ask for.
    pub fn confine(&self, confinement: Confinement, tunnel: Option<Tunnel>) {
        *self.confinement.lock() = Some(confinement);
        // Whoever is at the relay's port has yet to show a token.
        self.status.lock().is_known = tunnel.is_some();
        let _ = tunnel.map(|tunnel| self.tunnel.set(tunnel));
    }

    pub fn confinement(&self) -> Option<Confinement> {
        *self.confinement.lock()
    }

    pub fn tunnel(&self) -> Option<&Tunnel> {
        self.tunnel.get()
    }

    /// `None` if no web page could be at the other end.
    pub fn local(&self) -> Option<IpAddr> {
        self.local.or(self.confinement().map(|_| Ipv4Addr::LOCALHOST.into()))
    }

    pub fn switch_to(&self, far_end: DuplexStream) {
        *self.far_end.lock() = Some(far_end);
    }

    pub(super) fn take_far_end(&self) -> Option<DuplexStream> {
        self.far_end.lock().take()
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let mut status = self.client.status.lock();
        status.served = status.served.saturating_sub(1);
        status.watched -= usize::from(self.is_watched);
        status.since = Instant::now();
    }
}

impl ConnectionSlot {
    pub(super) fn is_closing(&self) -> bool {
        self.clients.is_closing.load(Ordering::Relaxed)
    }

    /// One timer serves all of a connection's requests: it is set again only when it fires.
    pub(super) async fn dismissal(&self) -> Dismissal {
        let Self { first_request, idle, .. } = *self;
        loop {
            let status = *self.client.status.lock();
            let patience = if status.is_known { idle } else { first_request };
            let now = Instant::now();
            let deadline = if status.served > 0 { now } else { status.since } + patience;
            if deadline <= now {
                return Dismissal::Now;
            }
            // A client that becomes known may then have the earlier deadline.
            let check = deadline.min(now + idle);
            if tokio::time::timeout_at(check, self.client.summons.notified()).await.is_ok() {
                let status = *self.client.status.lock();
                let is_free_to_go = status.dismissal == Some(Dismissal::Now) && status.served == 0;
                return if is_free_to_go { Dismissal::Now } else { Dismissal::AfterThisRequest };
            }
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.clients.open.lock().remove(&self.number);
        self.clients.left.notify_one();
    }
}
