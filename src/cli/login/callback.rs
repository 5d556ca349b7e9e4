//! The port on loopback to which a browser brings the authorization code (RFC 8252).

use std::convert::Infallible;
use std::net::Ipv4Addr;

use anyhow::{Context as _, anyhow};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::model::printable;

pub struct Callback {
    listener: TcpListener,
    pub uri: String,
    /// Any program on this machine can reach the port, and any web page. Only the link has this.
    pub state: String,
}

type Brought = anyhow::Result<String>;

impl Callback {
    pub async fn listen(port: u16, is_by_name: bool) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        let host = if is_by_name { "localhost" } else { "127.0.0.1" };
        let uri = format!("http://{host}:{}/callback", listener.local_addr()?.port());
        Ok(Self { listener, uri, state: const_hex::encode(crate::sys::random::<16>()) })
    }

    /// Browsers open spare connections and leave them silent, so each is served by itself.
    pub async fn code(&self) -> Brought {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    visits.spawn(serve(accepted?.0, self.state.clone()));
                }
                Some(ended) = visits.join_next() => if let Ok(Some(brought)) = ended {
                    return brought;
                },
            }
        }
    }
}

async fn serve(stream: TcpStream, state: String) -> Option<Brought> {
    let outcome = Mutex::new(None);
    let service = service_fn(|request| {
        let brought = read(request.uri(), &state);
        let (status, text) = match &brought {
            Some(_) => (StatusCode::OK, "You can close this page. The terminal has the result.\n"),
            None => (StatusCode::NOT_FOUND, "This is not the login that enigmagent waits for.\n"),
        };
        *outcome.lock() = brought;
        let page = Response::builder().status(status).header(CACHE_CONTROL, "no-store");
        let page = page.header(CONTENT_TYPE, "text/plain").body(Full::new(Bytes::from(text)));
        std::future::ready(Ok::<_, Infallible>(page.expect("the parts are fixed")))
    });
    let mut server = http1::Builder::new();
    let serving = server.keep_alive(false).timer(TokioTimer::new());
    let _ = serving.serve_connection(TokioIo::new(stream), service).await;
    outcome.into_inner()
}

/// `None` unless it is the answer to our link.
fn read(uri: &Uri, state: &str) -> Option<Brought> {
    let value = |name: &str| {
        let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    bool::from(value("state")?.as_bytes().ct_eq(state.as_bytes())).then(|| {
        value("code").ok_or_else(|| {
            let why: String = value("error").unwrap_or_default().chars().take(64).collect();
            anyhow!("the login was not approved ({}), and nothing was stored", printable(&why))
        })
    })
}
