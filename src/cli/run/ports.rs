//! Where the program finds the proxy and the daemon.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use tokio::runtime::Handle;

use super::lease::Lease;
use super::proxy::{Authority, Proxy};
use super::sandbox::{Listeners, SOCKET, Sandbox};
use crate::manifest::{Endpoint, Sdk};

pub struct Ports {
    pub proxy: Arc<Proxy>,
    pub socket: PathBuf,
}

impl Ports {
    pub fn open(
        lease: &Lease,
        authority: Authority,
        services: &[Sdk],
        sandbox: Option<&Sandbox>,
        runtime: &Handle,
    ) -> anyhow::Result<Self> {
        let (local, any_port) = (on_loopback(services), SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let (listeners, socket) = match sandbox {
            None => (vec![TcpListener::bind(any_port).context("cannot listen on loopback")?], None),
            Some(sandbox) => {
                // Nothing else listens in there, so any port is free that no service has.
                let ports = std::iter::repeat_with(|| fastrand::u16(20_000..30_000));
                let own = ports
                    .map(|port| SocketAddr::new(any_port.ip(), port))
                    .find(|it| !local.contains_key(it));
                let Listeners { tcp, unix } = sandbox
                    .listen(&Vec::from_iter(own.into_iter().chain(local.keys().copied())))?;
                (tcp, Some(unix))
            }
        };
        let port = listeners[0].local_addr()?.port();
        let proxy = Arc::new(Proxy { child: lease.child.clone(), port, authority });
        let _inside = runtime.enter();
        for (number, listener) in listeners.into_iter().enumerate() {
            listener.set_nonblocking(true)?;
            let service = local.get(&listener.local_addr()?).filter(|_| number > 0).cloned();
            runtime.spawn(proxy.clone().serve(listener.try_into()?, service));
        }
        let Some(socket) = socket else { return Ok(Self { proxy, socket: lease.socket.clone() }) };
        socket.set_nonblocking(true)?;
        runtime.spawn(proxy.clone().serve_socket(socket.try_into()?));
        Ok(Self { proxy, socket: SOCKET.into() })
    }
}

/// The services on this machine, each with its host and port. Many clients use no proxy for those,
/// so in the sandbox we listen in their place.
fn on_loopback(services: &[Sdk]) -> BTreeMap<SocketAddr, String> {
    let place = |service: &Sdk| {
        let (Endpoint { host, port, .. }, _) = Endpoint::parse(&service.origin).ok()?;
        let named = host.is_localhost().then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
        let address = host.address().filter(IpAddr::is_loopback).or(named)?;
        Some((SocketAddr::new(address, port), format!("{}:{port}", host.in_url())))
    };
    services.iter().filter_map(place).collect()
}
