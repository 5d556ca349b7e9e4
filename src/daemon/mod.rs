//! Wiring: the sockets, the operator, the broker, and an orderly end.

mod chores;
mod mirror;
mod resolver;
mod signals;
mod sockets;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join, join_all};
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use signals::Stop;

use crate::audit::Event;
use crate::broker::Broker;
use crate::gate::Gate;
use crate::listen::{self, Admin, Clients, Resolver, Rest};
use crate::manifest::Manifest;
use crate::operator::{Operator, OperatorError};
use crate::sys::{self, FileError, Key, Layout, Lock, supervisor};
use crate::tls;
use mirror::Mirror;
use resolver::ResolverSockets;
use sockets::{Listening, Sockets};

/// Descriptors kept back from agents' connections, for files, name lookups and the operator.
const SPARE_DESCRIPTORS: usize = 32;

/// A step of a call has as much on a worker as on the main thread.
const STACK: usize = 8 << 20;

/// A daemon that has its sockets and its vault, and has yet to answer.
pub struct Daemon {
    layout: Layout,
    sockets: Sockets,
    resolver: Option<ResolverSockets>,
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
    #[error("cannot listen on {0}: {1}; stop what is using it, or change `tcp` in the manifest")]
    Tcp(SocketAddr, io::Error),
    #[error(transparent)]
    System(#[from] io::Error),
}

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
        let resolver = manifest
            .resolve
            .as_ref()
            .map(|resolve| ResolverSockets::bind(layout, resolve))
            .transpose()?;
        let mut operator = Operator::new(layout, lock)?;
        let gate = Gate::new(most_connections);
        let room = gate.room_for_calls();
        if room < manifest.listen.max_calls {
            tracing::warn!("`ulimit -n` leaves room for only {room} calls in flight");
        }
        let broker = operator.serve(manifest, key, gate, sockets.tcp_address())?;
        Ok(Self { layout: layout.clone(), sockets, resolver, operator, broker, most_connections })
    }

    /// Gives up every file that is not needed from here on. It holds for this thread and for
    /// those that it starts, so this must come before any other has started.
    pub fn confine(&self) -> io::Result<()> {
        let layout = &self.layout;
        tls::platform_roots();
        let files = self.broker.manifest().files.clone();
        let targets: Vec<PathBuf> =
            files.iter().filter_map(|file| file.canonicalize().ok()).collect();
        let folders =
            files.iter().chain(&targets).filter_map(|file| file.parent().map(Path::to_owned));
        match sys::confine(folders.collect(), &[&layout.state, &layout.audit, &layout.run])? {
            true => tracing::info!("confined to its own folders by Landlock"),
            false => tracing::info!("not confined to its own folders: this kernel has no Landlock"),
        }
        Ok(())
    }

    pub fn tcp_address(&self) -> Option<SocketAddr> {
        self.sockets.tcp_address()
    }

    /// Serves until `stop` says so, and then until the calls in flight have ended, or until it
    /// says so again.
    pub async fn run(self, mut stop: impl AsyncFnMut(), reload: Option<Signal>) -> io::Result<()> {
        let Self { layout, sockets, resolver, operator, broker, most_connections } = self;
        let audit = operator.audit().clone();
        let operator = Arc::new(Mutex::new(operator));
        // Only now, so that the thread which this starts is confined too.
        let connecting = operator.clone();
        sys::spawn_wiped(move || connecting.lock().connect()).await;
        let (rest, admin) =
            (Rest::new(broker.clone()), Admin::new(broker.clone(), operator.clone()));
        let agents = Clients::new(most_connections, Duration::ZERO);
        // It has few places, and no agent can flood it, so many commands at once take turns.
        let operators = Clients::new(SPARE_DESCRIPTORS / 2, Duration::from_secs(5));

        let Listening { agents: doors, agent_file, admin: back_door, admin_file } =
            sockets.register()?;
        let (raw_doors, raw_file) = resolver.map(ResolverSockets::register).transpose()?.unzip();
        let (resolver, mirror) =
            (Resolver::new(broker.clone()), Mirror::new(layout, broker.clone()));
        let log_is_complete = CancellationToken::new();
        let mirroring = tokio::spawn(mirror.clone().run(log_is_complete.clone()));
        let mut chores = JoinSet::new();
        chores.spawn(chores::store(broker.clone(), operator.clone()));
        chores.spawn(chores::tend(broker.clone(), audit.clone(), operator.clone(), mirror));
        chores.spawn(chores::feed_watchdog());
        chores.spawn(chores::send_notices(broker.clone()));
        chores.spawn(chores::follow_cluster(broker.clone()));
        if let Some(signal) = reload {
            chores.spawn(chores::reload_on(signal, operator.clone()));
        }
        supervisor::report_ready();

        let serve_agents = async {
            let winding_up = async {
                stop().await;
                supervisor::report_stopping();
                broker.begin_to_stop();
                tracing::info!("stopping once {} calls in flight have ended", broker.in_flight());
                // With no supervisor to hold the sockets, every agent would be refused for as long
                // as one had a stream open.
                let streams =
                    OptionFuture::from(agent_file.as_ref().map(|_| broker.finish_streams()));
                tokio::select! {
                    _ = streams => false,
                    () = stop() => true,
                }
            };
            let is_urgent = tokio::select! {
                _ = join(
                    join_all(doors.iter().map(|listener| listen::serve(listener, &rest, &agents))),
                    join_all(raw_doors.iter().flatten().map(|listener| listen::serve(listener, &resolver, &agents))),
                ) => false,
                is_urgent = winding_up => is_urgent,
            };
            drop((doors, agent_file, raw_doors, raw_file));
            if is_urgent {
                return agents.abandon().await;
            }
            tokio::select! {
                () = async {
                    agents.drain().await;
                    broker.finish_handovers().await;
                    broker.finish_renewals().await;
                } => {}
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
        chores.shutdown().await;
        broker.tend(true);
        sys::spawn_wiped(move || operator.lock().close()).await;
        let stopped = audit.write(&Event::Stop).and_then(|()| audit.sync());
        log_is_complete.cancel();
        let _ = mirroring.await;
        stopped.map_err(io::Error::other)
    }
}

/// The runtime for the daemon and for the CLI's own requests.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    // A call takes several turns, and each look for I/O in between is a system call.
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .event_interval(127)
        .thread_stack_size(STACK)
        // A thread keeps the memory that it has used until it ends.
        .thread_keep_alive(Duration::from_secs(2))
        .build()
}
