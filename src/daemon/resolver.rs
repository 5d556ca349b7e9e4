//! The listeners for raw resolution, which exist only if the manifest turns it on.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use super::StartError;
use crate::listen::Listener;
use crate::manifest::Resolve;
use crate::sys::{self, Layout, SocketFile};

pub struct ResolverSockets {
    unix: UnixListener,
    tcp: Option<TcpListener>,
    file: SocketFile,
}

impl ResolverSockets {
    pub fn bind(layout: &Layout, resolve: &Resolve) -> Result<Self, StartError> {
        let tcp = resolve
            .tcp
            .map(|address| sys::bind_tcp(address).map_err(|cause| StartError::Tcp(address, cause)))
            .transpose()?;
        let path = layout.run.join("resolve.sock");
        let (unix, file) = sys::bind_unix(&path, resolve.socket_mode, resolve.socket_group)?;
        let port = tcp
            .as_ref()
            .and_then(|tcp| tcp.local_addr().ok())
            .map(|address| format!(" and http://{address}"));
        tracing::warn!("raw resolution is on, at {}{}", path.display(), port.unwrap_or_default());
        Ok(Self { unix, tcp, file })
    }

    pub fn register(self) -> io::Result<(Vec<Listener>, SocketFile)> {
        let listeners = [Listener::unix(self.unix)].into_iter().chain(self.tcp.map(Listener::tcp));
        Ok((listeners.collect::<Result<_, _>>()?, self.file))
    }
}
