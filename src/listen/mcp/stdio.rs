//! MCP on standard input and output.

use std::io;
use std::sync::Arc;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::sync::watch;

use super::Backend;
use super::server::Server;

/// Serves until the client closes our input. Each of `changes` is announced to it.
pub async fn serve_stdio(
    backend: Arc<impl Backend>,
    changes: watch::Receiver<()>,
) -> io::Result<()> {
    let server = Server { backend, changes: Some(changes) };
    match server.serve(rmcp::transport::stdio()).await {
        Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        // The library's error quotes the message.
        Err(_) => Err(io::Error::other("the client did not begin as MCP asks")),
    }
}
