//! Opening a connection. A name is resolved once, and only the vetted addresses are dialled.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{future, io, vec};

use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower_service::Service as _;

use super::connection::Connection;
use super::http1::Exclusive;
use super::http2::Shared;
use super::{Handshake, lookup, tls};
use crate::manifest::{Endpoint, Proxy, Service};
use crate::model::{Blocked, Code, Refusal, printable};
use crate::sys::Joined;

/// For TCP. Name lookup, a tunnel and TLS together get as long again.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Dialer {
    service: Arc<Service>,
    tls: Option<TlsConnector>,
    proxy_authorization: Option<HeaderValue>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Versions {
    Any,
    Http1,
}

type Cause = Box<dyn Error + Send + Sync>;

/// The text of each kind is for the agent. Its cause goes to the daemon's log only.
#[derive(Debug, thiserror::Error)]
enum DialError {
    #[error("the API's address is one that the operator has not allowed")]
    Blocked(#[from] Blocked),
    #[error("the API's host name could not be resolved")]
    Resolve(#[source] io::Error),
    #[error("no connection to the API could be made")]
    Connect(#[source] Cause),
    #[error("the company proxy gave no connection to the API")]
    Proxy(#[source] Cause),
    #[error("the API's certificate was not accepted")]
    Certificate(#[source] io::Error),
    #[error("the TLS handshake with the API failed")]
    Handshake(#[source] Cause),
}

impl DialError {
    fn with_causes(&self) -> String {
        let causes = std::iter::successors(Some(self as &dyn Error), |error| (*error).source());
        printable(&Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    }
}

impl Dialer {
    pub fn new(
        service: Arc<Service>,
        proxy_authorization: Option<HeaderValue>,
        identity: Option<&tls::Identity>,
    ) -> Self {
        let tls = service.endpoint.tls.then(|| tls::client_config(&service.roots, identity).into());
        Self { service, tls, proxy_authorization }
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.service.endpoint
    }

    pub(super) async fn dial(&self, versions: Versions) -> Result<Connection, Refusal> {
        let connected = tokio::time::timeout(2 * CONNECT_TIMEOUT, self.connect(versions)).await;
        connected.unwrap_or_else(|late| Err(DialError::Connect(late.into()))).map_err(|error| {
            tracing::warn!("service {}: {}", printable(&self.service.name), error.with_causes());
            let code = match error {
                DialError::Blocked(_) => Code::DestinationNotAllowed,
                _ => Code::OperationFailed,
            };
            let why = format!("{error}, and nothing was sent; the daemon's log has the cause");
            Refusal {
                bad_certificate: matches!(error, DialError::Certificate(_)),
                ..code.because(why)
            }
        })
    }

    /// Shakes hands, and sends nothing. `None` for plain HTTP. The error is for the operator.
    pub async fn inspect(&self) -> Result<Option<Handshake>, String> {
        let Some(tls) = &self.tls else { return Ok(None) };
        let secured = async { self.secure(tls, self.reach().await?, Versions::Any).await };
        let secured = tokio::time::timeout(2 * CONNECT_TIMEOUT, secured).await;
        match secured.unwrap_or_else(|late| Err(DialError::Connect(late.into()))) {
            Ok(stream) => Ok(Some(Handshake::of(stream.get_ref().1))),
            Err(error) => Err(error.with_causes()),
        }
    }

    async fn connect(&self, versions: Versions) -> Result<Connection, DialError> {
        let stream = self.reach().await?;
        let to = self.endpoint();
        let exclusive = match &self.tls {
            None => Exclusive::new(stream, to).await,
            Some(tls) => match self.secure(tls, stream, versions).await? {
                stream if stream.get_ref().1.alpn_protocol() == Some(b"h2") => {
                    let shared = Shared::new(stream, to).await;
                    let shared = shared.map_err(|error| DialError::Connect(error.into()))?;
                    return Ok(Connection::Shared(shared.into()));
                }
                stream => Exclusive::new(stream, to).await,
            },
        };
        exclusive.map(Connection::Exclusive).map_err(|error| DialError::Connect(error.into()))
    }

    async fn reach(&self) -> Result<Joined<TcpStream>, DialError> {
        match &self.service.proxy {
            Some(proxy) => self.tunnel(proxy).await.map(Joined),
            None => self.direct().await.map(Joined),
        }
    }

    async fn secure(
        &self,
        tls: &TlsConnector,
        stream: Joined<TcpStream>,
        versions: Versions,
    ) -> Result<TlsStream<Joined<TcpStream>>, DialError> {
        let name = ServerName::try_from(self.endpoint().host.as_str().to_owned())
            .map_err(|error| DialError::Handshake(error.into()))?;
        let offered =
            if versions == Versions::Any { &["h2", "http/1.1"][..] } else { &["http/1.1"] };
        let tls = tls.with_alpn(offered.iter().map(|name| name.as_bytes().to_vec()).collect());
        tls.connect(name, stream).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => DialError::Certificate(error),
                _ => DialError::Handshake(error.into()),
            }
        })
    }

    async fn vetted_addresses(&self) -> Result<Vec<SocketAddr>, DialError> {
        let Endpoint { host, port, .. } = self.endpoint();
        let found = lookup::addresses_of(host).await.map_err(DialError::Resolve)?;
        let vetted = self.service.reach.vet(found)?;
        Ok(vetted.into_iter().map(|address| SocketAddr::new(address, *port)).collect())
    }

    async fn direct(&self) -> Result<TcpStream, DialError> {
        // The connector races IPv6 against IPv4. It is given a stand-in name, because with an
        // address in the URL it would skip its resolver, which is where our list comes in.
        let vetted = Vetted(self.vetted_addresses().await?);
        let connecting = tuned(HttpConnector::new_with_resolver(vetted))
            .call(uri(format_args!("vetted.invalid:{}", self.endpoint().port)));
        Ok(connecting.await.map_err(|error| DialError::Connect(error.into()))?.into_inner())
    }

    async fn tunnel(&self, proxy: &Proxy) -> Result<TcpStream, DialError> {
        let Endpoint { host, port, .. } = self.endpoint();
        let targets = if proxy.resolves && host.address().is_none() {
            vec![uri(format_args!("{host}:{port}"))]
        } else {
            self.vetted_addresses().await?.into_iter().map(uri).collect()
        };
        let found = lookup::addresses_of(&proxy.endpoint.host).await;
        let found = found.map_err(|error| DialError::Proxy(error.into()))?.into_iter();
        let fixed = Vetted(found.map(|at| SocketAddr::new(at, proxy.endpoint.port)).collect());
        let connector = tuned(HttpConnector::new_with_resolver(fixed));
        let mut tunnel = Tunnel::new(uri(&proxy.endpoint.authority), connector);
        if let Some(authorization) = &self.proxy_authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        let mut last: Cause = "there is no address to ask for".into();
        for target in targets {
            match tunnel.call(target).await {
                Ok(stream) => return Ok(stream.into_inner()),
                Err(error) => last = error.into(),
            }
        }
        Err(DialError::Proxy(last))
    }
}

fn uri(authority: impl std::fmt::Display) -> Uri {
    format!("http://{authority}").parse().expect("a host and port make a URL")
}

fn tuned<R>(mut connector: HttpConnector<R>) -> HttpConnector<R> {
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(Duration::from_secs(30)));
    connector
}

/// A resolver whose answer is fixed.
#[derive(Clone)]
struct Vetted(Vec<SocketAddr>);

impl tower_service::Service<Name> for Vetted {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = future::Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        future::ready(Ok(self.0.clone().into_iter()))
    }
}
