//! Accepting connections and speaking HTTP/1.1 on them, for any door.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::Request;
use hyper::body::{Body, Incoming};
use hyper::header::{HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, copy, split};
use tokio::net::{TcpListener, UnixListener};
use tokio_rustls::TlsAcceptor;

use super::Clients;
use super::clients::{Client, ConnectionSlot, Dismissal};
use super::hangup::Watched;
use super::http::{Answer, close_after};
use crate::manifest::Manifest;
use crate::model::{Peer, RequestContext};
use crate::sys::Joined;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub trait Door: Send + Sync + 'static {
    /// The manifest in force.
    fn manifest(&self) -> Arc<Manifest>;

    /// Whether `tls` under `[listen]` is for this door's port.
    fn has_tls(&self) -> bool {
        true
    }

    fn answer(
        &self,
        request: Request<Incoming>,
        context: RequestContext,
        client: &Arc<Client>,
    ) -> impl Future<Output = Answer> + Send;
}

pub enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Listener {
    pub fn unix(listener: std::os::unix::net::UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        listener.try_into().map(Self::Unix)
    }

    pub fn tcp(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        listener.try_into().map(Self::Tcp)
    }
}

/// Serves until it is dropped. Connections that are open then live on: see [`Clients::drain`].
pub async fn serve(
    listener: &Listener,
    door: &Arc<impl Door>,
    clients: &Arc<Clients>,
) -> Infallible {
    loop {
        let Err(error) = accept(listener, door.clone(), clients).await else { continue };
        if matches!(
            error.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS)
        ) {
            clients.evict_one();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tracing::debug!("a connection was lost as it was accepted: {error}");
    }
}

async fn accept(
    listener: &Listener,
    door: Arc<impl Door>,
    clients: &Arc<Clients>,
) -> io::Result<()> {
    match listener {
        Listener::Unix(listener) => {
            let (stream, _) = listener.accept().await?;
            let process = stream.peer_cred()?;
            let slot = clients
                .admit(
                    Peer::Socket { uid: process.uid(), pid: process.pid() },
                    None,
                    &door.manifest().listen,
                )
                .await;
            tokio::spawn(converse(stream, door, slot));
        }
        Listener::Tcp(listener) => {
            let (stream, address) = listener.accept().await?;
            stream.set_nodelay(true)?;
            let local = stream.local_addr()?.ip().to_canonical();
            let manifest = door.manifest();
            let slot = clients.admit(Peer::Tcp { address }, Some(local), &manifest.listen).await;
            let Some(tls) = manifest.listen.tls.as_ref().filter(|_| door.has_tls()) else {
                tokio::spawn(converse(stream, door, slot));
                return Ok(());
            };
            let handshake = TlsAcceptor::from(tls.0.clone()).accept(stream);
            tokio::spawn(async move {
                let secured = tokio::select! {
                    stream = handshake => stream.ok(),
                    _ = slot.dismissal() => None,
                };
                if let Some(stream) = secured {
                    converse(stream, door, slot).await;
                }
            });
        }
    }
    Ok(())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    door: Arc<impl Door>,
    slot: ConnectionSlot,
) {
    let (door, slot, client) = (&*door, &slot, &slot.client);
    let was_refused = &AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| async move {
        client.set_unread(!request.body().is_end_stream());
        let context = RequestContext::new(client.peer);
        let mut answer = door.answer(request, context, client).await;
        let id = || HeaderValue::from_str(context.id.as_str()).expect("an id is ASCII");
        answer.headers_mut().entry(REQUEST_ID).or_insert_with(id);
        // Hyper closes the connection if the rest of the body has not arrived, and does not say so.
        // The client would lose its next request.
        let is_cut_short = client.has_unread() && !answer.status().is_success();
        if (slot.is_closing() || is_cut_short) && !answer.status().is_informational() {
            answer = close_after(answer);
        }
        was_refused.store(!answer.status().is_success(), Ordering::Relaxed);
        Ok::<_, Infallible>(answer)
    });
    // With `half_close`, a call runs to its end and gets its outcome recorded even if the agent
    // hangs up.
    let mut connection = http1::Builder::new()
        .half_close(true)
        .header_read_timeout(None)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(Watched::new(Joined(stream), client)), service);
    // In a set, the wait is polled only when it has news, and not at every step of every call.
    let mut dismissals = FuturesUnordered::new();
    loop {
        dismissals.push(slot.dismissal());
        let dismissal = tokio::select! {
            biased;
            _ = &mut connection => break,
            Some(dismissal) = dismissals.next() => dismissal,
        };
        match dismissal {
            Dismissal::Now => return,
            Dismissal::AfterThisRequest => Pin::new(&mut connection).graceful_shutdown(),
        }
    }
    drop(dismissals);
    let (stream, unread) = {
        let parts = connection.into_parts();
        (parts.io.into_inner(), parts.read_buf)
    };
    if let Some(far_end) = client.take_far_end() {
        Box::pin(tunnel(stream, &unread, far_end, slot)).await;
    } else if was_refused.load(Ordering::Relaxed) && !slot.is_closing() {
        linger(stream, slot).await;
    }
}

/// Carries a connection that has switched protocols. `unread` came after its request.
async fn tunnel(
    stream: impl AsyncRead + AsyncWrite,
    unread: &[u8],
    far_end: DuplexStream,
    slot: &ConnectionSlot,
) {
    let ((from_client, mut to_client), (mut from_far, mut to_far)) =
        (split(stream), split(far_end));
    // What is on its way to the client must arrive even when nothing more can go the other way.
    let inward = async {
        let _ = copy(&mut unread.chain(from_client), &mut to_far).await;
        let _ = to_far.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        () = inward => {}
        _ = async { copy(&mut from_far, &mut to_client).await.and(to_client.shutdown().await) } => {}
        () = async { while slot.dismissal().await != Dismissal::Now {} } => {}
    }
}

/// A refusal can come before the request's body has been read. Closing on unread bytes would
/// reset the connection, and the client would see that and not the refusal.
async fn linger(mut stream: impl AsyncRead + Unpin, slot: &ConnectionSlot) {
    let mut sink = tokio::io::sink();
    tokio::select! {
        _ = tokio::time::timeout(Duration::from_secs(2), copy(&mut stream, &mut sink)) => {}
        _ = slot.dismissal() => {}
    }
}
