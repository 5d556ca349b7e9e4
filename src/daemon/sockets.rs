//! The daemon's listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;

use super::StartError;
use crate::listen::Listener;
use crate::manifest::Listen;
use crate::sys::{self, Layout, SocketFile};

pub struct Sockets {
    agent: UnixListener,
    admin: UnixListener,
    tcp: Option<TcpListener>,
    agent_file: SocketFile,
    admin_file: SocketFile,
}

/// The sockets, in the runtime's hands.
pub struct Listening {
    pub agents: Vec<Listener>,
    pub admin: Listener,
    pub agent_file: SocketFile,
    pub admin_file: SocketFile,
}

impl Sockets {
    pub fn bind(layout: &Layout, listen: &Listen) -> Result<Self, StartError> {
        let bind_tcp =
            |address| sys::bind_tcp(address).map_err(|cause| StartError::Tcp(address, cause));
        let tcp = listen.tcp.map(bind_tcp).transpose()?;
        let (admin, admin_file) = sys::bind_unix(&layout.admin_socket(), 0o600, None)?;
        let (agent, agent_file) =
            sys::bind_unix(&layout.agent_socket(), listen.socket_mode, listen.socket_group)?;
        Ok(Self { agent, admin, tcp, agent_file, admin_file })
    }

    pub fn tcp_address(&self) -> Option<SocketAddr> {
        self.tcp.as_ref()?.local_addr().ok()
    }

    pub fn register(self, listen: &Listen) -> io::Result<Listening> {
        let unix = |listener: UnixListener| {
            listener.set_nonblocking(true)?;
            listener.try_into().map(Listener::Unix)
        };
        let mut agents = vec![unix(self.agent)?];
        if let Some(tcp) = self.tcp {
            tcp.set_nonblocking(true)?;
            agents.push(Listener::Tcp(tcp.try_into()?, listen.tls.clone().map(|tls| tls.0.into())));
        }
        Ok(Listening {
            agents,
            admin: unix(self.admin)?,
            agent_file: self.agent_file,
            admin_file: self.admin_file,
        })
    }
}
