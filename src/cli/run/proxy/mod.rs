//! The port that `run` serves: an HTTPS proxy, and a way to the daemon for clients that speak only TCP.
//!
//! It decides nothing. It ends the client's TLS, tells the daemon which origin the connection is
//! for, and then copies bytes. So it looks up no name, and connects to nothing but the daemon.

mod authority;
mod connect;
mod http2;
mod relay;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use authority::Authority;

use crate::cli::link::Link;
use crate::listen::ConfineRequest;
use relay::{PATIENCE, Relay};

/// On each listener. Further ones wait their turn.
const MOST_CONNECTIONS: usize = 2048;
/// The first byte of a TLS connection. No HTTP method begins with it.
const TLS_HANDSHAKE: u8 = 0x16;

type Stream = BufReader<TcpStream>;

pub struct Proxy {
    pub child: Link,
    pub port: u16,
    pub authority: Authority,
}

impl Proxy {
    /// With an `address`, the listener stands in for the service that is there outside the sandbox.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, address: Option<String>) {
        let answer = |(stream, _): (TcpStream, _)| {
            let (proxy, address) = (self.clone(), address.clone());
            async move {
                stream.set_nodelay(true)?;
                let stream = BufReader::with_capacity(relay::BUFFER, stream);
                match address {
                    Some(address) => proxy.tunnel(stream, &address).await,
                    None => proxy.answer(stream).await,
                }
            }
        };
        serve_each(|| listener.accept(), answer).await
    }

    /// For the socket that stands in for the daemon's in the sandbox.
    pub async fn serve_socket(self: Arc<Self>, listener: UnixListener) {
        let carry = |(stream, _)| Relay::new(&self.child, &ConfineRequest::default()).carry(stream);
        serve_each(|| listener.accept(), carry).await
    }

    /// Any request but a `CONNECT` goes to the daemon as it is, with a whole URL or without.
    async fn answer(&self, mut stream: Stream) -> anyhow::Result<()> {
        if !timeout(PATIENCE, stream.fill_buf()).await??.starts_with(b"CON") {
            return self.carry_direct(stream).await;
        }
        match timeout(PATIENCE, connect::accept(&mut stream, &self.child.token)).await?? {
            Some(own) if own == format!("127.0.0.1:{}", self.port) => {
                self.carry_direct(stream).await
            }
            Some(address) => self.tunnel(stream, &address).await,
            None => Ok(()),
        }
    }

    async fn carry_direct(&self, stream: Stream) -> anyhow::Result<()> {
        let terms = ConfineRequest { port: Some(self.port), ..ConfineRequest::default() };
        Relay::new(&self.child, &terms).carry(stream).await
    }

    /// Even a host that the daemon will refuse gets its handshake. The client then shows the reason,
    /// and the log has the method and the path.
    async fn tunnel(&self, mut stream: Stream, address: &str) -> anyhow::Result<()> {
        let to = |scheme| ConfineRequest {
            origin: Some(format!("{scheme}://{address}")),
            ..ConfineRequest::default()
        };
        // A client may open a connection long before it has a request for it.
        if stream.fill_buf().await?.first() != Some(&TLS_HANDSHAKE) {
            return Relay::new(&self.child, &to("http")).carry(stream).await;
        }
        let stream = timeout(PATIENCE, self.authority.acceptor(address)?.accept(stream)).await??;
        let session = stream.get_ref().1;
        let server_name = session.server_name().map(str::to_owned);
        let relay = Relay::new(&self.child, &ConfineRequest { server_name, ..to("https") });
        match session.alpn_protocol() {
            Some(b"h2") => http2::serve(stream, relay).await,
            _ => relay.carry(stream).await,
        }
    }
}

async fn serve_each<T, A, S>(accept: impl Fn() -> A, serve: impl Fn(T) -> S)
where
    A: Future<Output = io::Result<T>>,
    S: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        match accept().await {
            Ok(accepted) => drop(tokio::spawn(serve(accepted).map(|_| drop(place)))),
            // We lack descriptors, or the client has left already.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
