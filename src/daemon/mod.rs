//! Wiring: the sockets, the operator, the broker, and an orderly end.
//!
//! One thread runs every call. That spares each call the hand-offs between threads, and lets the
//! records of concurrent calls share a write. Whatever blocks or takes long runs on another.

mod sockets;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::audit::{Event, Log};
use crate::broker::Broker;
use crate::gate::Gate;
use crate::listen::{self, Admin, Clients, Rest};
use crate::manifest::{Listen, Manifest};
use crate::operator::{Operator, OperatorError};
use crate::sys::{self, FileError, Key, Layout, Lock};
use sockets::{Listening, Sockets};

/// Descriptors kept back from agents' connections, for files, name lookups and the operator.
const SPARE_DESCRIPTORS: usize = 32;

/// A daemon that has its sockets and its vault, and has yet to answer.
pub struct Daemon {
    sockets: Sockets,
    operator: Operator,
    broker: Arc<Broker>,
    most_connections: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Operator(#[from] OperatorError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot listen on {0}: {1}; stop what is using it, or change `tcp` under [listen]")]
    Tcp(SocketAddr, io::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// The signals that ask the daemon to stop.
pub struct Stop([Signal; 2]);

impl Daemon {
    /// With no key, the daemon starts locked.
    pub fn start(
        layout: &Layout,
        lock: Lock,
        manifest: Manifest,
        key: Option<Key>,
    ) -> Result<Self, StartError> {
        // Each agent's connection can need one more, to an API.
        let descriptors = sys::process::raise_descriptor_limit()?;
        let most_connections = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(4, 16_384);
        let sockets = Sockets::bind(layout, &manifest.listen)?;
        let mut operator = Operator::new(layout, lock)?;
        // Some connections must stay free of calls, or nobody could be told that we are busy.
        let room = most_connections * 3 / 4;
        if room < manifest.listen.max_calls {
            tracing::warn!("`ulimit -n` leaves room for only {room} calls in flight");
        }
        let broker = operator.serve(manifest, key, Gate::new(room), sockets.tcp_address())?;
        operator.warn_of_unusable_secrets();
        Ok(Self { sockets, operator, broker, most_connections })
    }

    pub fn tcp_address(&self) -> Option<SocketAddr> {
        self.sockets.tcp_address()
    }

    /// Serves until `stop` says so, and then until the calls in flight have ended, or until it
    /// says so again.
    pub async fn run(self, mut stop: impl AsyncFnMut()) -> io::Result<()> {
        let Self { sockets, operator, broker, most_connections } = self;
        let audit = operator.audit().clone();
        let limits = broker.manifest().listen.clone();
        let operator = Arc::new(Mutex::new(operator));
        let (rest, admin) =
            (Rest::new(broker.clone()), Admin::new(broker.clone(), operator.clone()));
        let agents = Clients::new(most_connections, &limits);
        let operators = Clients::new(SPARE_DESCRIPTORS / 2, &Listen::default());

        let Listening { agents: doors, agent_file, admin: back_door, admin_file } =
            sockets.register(&limits)?;
        let chores = tokio::spawn(do_chores(broker.clone(), audit.clone()));
        let serve_agents = async {
            tokio::select! {
                _ = join_all(doors.iter().map(|listener| listen::serve(listener, &rest, &agents))) => {}
                () = stop() => {}
            }
            drop((doors, agent_file));
            tracing::info!("stopping once {} calls in flight have ended", broker.in_flight());
            tokio::select! {
                () = agents.drain() => {}
                () = stop() => agents.abandon().await,
            }
        };
        // The operator can still lock while the last calls finish.
        tokio::select! {
            () = serve_agents => {}
            _ = listen::serve(&back_door, &admin, &operators) => {}
        }
        drop((back_door, admin_file));
        operators.drain().await;
        chores.abort();
        broker.tend(true);
        audit.write(&Event::Stop).and_then(|()| audit.sync()).map_err(io::Error::other)
    }
}

async fn do_chores(broker: Arc<Broker>, audit: Arc<Log>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        broker.tend(false);
        let audit = audit.clone();
        let _ = tokio::task::spawn_blocking(move || audit.sync()).await;
    }
}

impl Stop {
    pub fn listen() -> io::Result<Self> {
        // With a handler, a limit on file size fails the write, and does not stop the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn wait(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// The runtime for the daemon and for the CLI's own requests.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()
}
