//! A loopback port in front of the daemon's socket, since SDKs and git speak only TCP.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use crate::cli::client::Request;
use crate::cli::link::Link;

const BUFFER: usize = 64 << 10;

pub async fn serve(listener: TcpListener, child: Link) {
    let child = Arc::new(child);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                tokio::spawn(carry(stream, child.clone()));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// The same for the socket in the sandbox.
pub async fn serve_socket(listener: UnixListener, child: Link) {
    let child = Arc::new(child);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(carry(stream, child.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Anyone on this machine can reach the port, and to the daemon they would be our user. So each
/// connection is first confined to the child's token.
async fn carry(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    child: Arc<Link>,
) -> anyhow::Result<()> {
    let confine = Request::new(Method::POST, "/confine", &child.token, Vec::new())?;
    let (answer, mut socket) = child.connect_patiently().await?.exchange_and_keep(confine).await?;
    if !answer.status.is_success() {
        return refuse(stream, answer).await;
    }
    tokio::io::copy_bidirectional_with_sizes(&mut stream, &mut socket, BUFFER, BUFFER).await?;
    Ok(())
}

/// Gives the daemon's refusal of the token as the answer to whatever is asked.
async fn refuse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: crate::cli::client::Response,
) -> anyhow::Result<()> {
    let service = hyper::service::service_fn(|_| {
        let response = http::Response::builder()
            .status(answer.status)
            .header("content-type", "application/json");
        std::future::ready(response.body(http_body_util::Full::new(answer.body.clone())))
    });
    let io = hyper_util::rt::TokioIo::new(stream);
    Ok(hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(io, service)
        .await?)
}
