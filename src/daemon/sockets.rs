//! The daemon's listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;

use super::StartError;
use crate::listen::Listener;
use crate::manifest::Listen;
use crate::sys::supervisor::Inherited;
use crate::sys::{self, Layout, SocketFile};

pub struct Sockets {
    agents: Vec<UnixListener>,
    admin: UnixListener,
    tcp: Option<TcpListener>,
    agent_file: Option<SocketFile>,
    admin_file: SocketFile,
}

/// The sockets, in the runtime's hands.
pub struct Listening {
    pub agents: Vec<Listener>,
    pub admin: Listener,
    /// `None` if the supervisor owns the socket, which then outlives us.
    pub agent_file: Option<SocketFile>,
    pub admin_file: SocketFile,
}

impl Sockets {
    /// Takes the supervisor's sockets, and makes the rest.
    pub fn bind(layout: &Layout, listen: &Listen) -> Result<Self, StartError> {
        let Inherited { unix: mut agents, tcp: inherited } = Inherited::take()?;
        // Only the manifest says where to listen: it is what insists on TLS off loopback.
        let (mut wanted, others): (Vec<_>, Vec<_>) =
            inherited.into_iter().partition(|listener| listener.local_addr().ok() == listen.tcp);
        for address in others.iter().filter_map(|listener| listener.local_addr().ok()) {
            tracing::warn!(
                "the socket unit has {address} and the manifest does not, so it is not served; see `enigmagent check`"
            );
        }
        let bind_tcp =
            |address| sys::bind_tcp(address).map_err(|cause| StartError::Tcp(address, cause));
        let tcp = listen
            .tcp
            .map(|address| wanted.pop().map_or_else(|| bind_tcp(address), Ok))
            .transpose()?;

        let (admin, admin_file) = sys::bind_unix(&layout.admin_socket(), 0o600, None)?;
        let mut agent_file = None;
        if agents.is_empty() {
            let (agent, file) =
                sys::bind_unix(&layout.agent_socket(), listen.socket_mode, listen.socket_group)?;
            (agents, agent_file) = (vec![agent], Some(file));
        }
        Ok(Self { agents, admin, tcp, agent_file, admin_file })
    }

    pub fn tcp_address(&self) -> Option<SocketAddr> {
        self.tcp.as_ref()?.local_addr().ok()
    }

    pub fn register(self) -> io::Result<Listening> {
        let agents = self
            .agents
            .into_iter()
            .map(Listener::unix)
            .chain(self.tcp.map(Listener::tcp))
            .collect::<Result<_, _>>()?;
        Ok(Listening {
            agents,
            admin: Listener::unix(self.admin)?,
            agent_file: self.agent_file,
            admin_file: self.admin_file,
        })
    }
}
