//! A child token that lasts as long as this process, and the port that it works on.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::relay;
use super::sandbox::{Listeners, SOCKET, Sandbox};
use crate::cli::client::Request;
use crate::cli::input::Hidden;
use crate::cli::link::Link;
use crate::cli::output::say;
use crate::daemon;
use crate::manifest::Sdk;
use crate::model::ChildId;

/// To drop it revokes the token. If we are killed, the daemon sees the tether break and does that.
pub struct Lease {
    pub token: Hidden,
    pub socket: PathBuf,
    pub port: u16,
    pub services: Vec<Sdk>,
    parent: Link,
    id: ChildId,
}

impl Lease {
    pub fn take(
        agent: &Link,
        allow: &[String],
        ttl: Option<Duration>,
        sandbox: Option<&Sandbox>,
    ) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Delegated {
            token: Hidden,
            id: ChildId,
        }
        #[derive(Deserialize)]
        struct Listing {
            services: Vec<Sdk>,
        }

        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let (listener, inside) = match sandbox.map(|it| it.listen(&[any_port])).transpose()? {
            Some(Listeners { mut tcp, unix }) => (tcp.remove(0), Some(unix)),
            None => (TcpListener::bind(any_port).context("cannot listen on loopback")?, None),
        };
        let socket = std::path::absolute(agent.connect()?.1)?;
        let parent = Link::pinned(&socket, agent.token.clone());
        let ttl =
            ttl.map_or(u32::MAX, |ttl| u32::try_from(ttl.as_secs().max(1)).unwrap_or(u32::MAX));
        let wanted = json!({ "allow": allow, "ttl": ttl, "tethered": true }).to_string();
        let Delegated { token, id } =
            parent.request(Method::POST, "/tokens", wanted.into_bytes())?.parse()?;
        let child = Link::pinned(&socket, token.clone());
        let mut lease = Self {
            token,
            socket: if inside.is_some() { SOCKET.into() } else { socket },
            port: listener.local_addr()?.port(),
            services: Vec::new(),
            parent,
            id,
        };
        lease.services =
            child.request(Method::GET, "/proxy", Vec::new())?.parse::<Listing>()?.services;

        let (runtime, parent) = (daemon::runtime()?, lease.parent.clone());
        let tether = runtime.block_on(attach(&parent, id))?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        if let Some(inside) = inside {
            inside.set_nonblocking(true)?;
            let inside = runtime.block_on(async { tokio::net::UnixListener::from_std(inside) })?;
            runtime.spawn(relay::serve_socket(inside, child.clone()));
        }
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::join!(hold(tether, parent, id), relay::serve(listener, child))
            })
        });
        Ok(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.parent.request(Method::DELETE, &format!("/tokens/{}", self.id), Vec::new());
    }
}

type Tether = http::Response<hyper::body::Incoming>;

async fn attach(parent: &Link, id: ChildId) -> anyhow::Result<Tether> {
    let request =
        Request::new(Method::GET, &format!("/tokens/{id}/tether"), &parent.token, Vec::new())?;
    parent.connect()?.0.begin(request).await
}

/// The daemon lets go when it stops, and gives us some seconds to come back once it has started.
async fn hold(first: Tether, parent: Link, id: ChildId) {
    let mut tether = Some(first);
    loop {
        if let Some(response) = tether {
            if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND) {
                return say!("enigmagent: this program's token has expired or been revoked");
            }
            let _ = http_body_util::BodyExt::collect(response.into_body()).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        tether = attach(&parent, id).await.ok();
    }
}
