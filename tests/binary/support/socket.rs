//! An API that takes WebSockets, and a client for them.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::Daemon;

/// It answers each message with `ok`.
pub struct SocketApi {
    pub url: String,
    received: Arc<Mutex<Vec<Message>>>,
}

impl SocketApi {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            received: Arc::default(),
        };
        let received = api.received.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (mut socket, received) =
                    (tungstenite::accept(stream).unwrap(), received.clone());
                std::thread::spawn(move || {
                    while let Ok(message) = socket.read() {
                        received.lock().push(message);
                        let _ = socket.send("ok".into());
                    }
                });
            }
        });
        api
    }

    pub fn received(&self) -> Vec<Message> {
        self.received.lock().clone()
    }
}

pub struct Socket(WebSocket<UnixStream>);

impl Daemon {
    /// `path` is what follows `/proxy/api`. `None` if the handshake is refused.
    pub fn socket(&self, token: &str, path: &str) -> Option<Socket> {
        let mut request = format!("ws://localhost/proxy/api{path}").into_client_request().unwrap();
        request.headers_mut().insert("x-api-key", token.parse().unwrap());
        tungstenite::client(request, self.connect()).ok().map(|(socket, _)| Socket(socket))
    }
}

impl Socket {
    /// Whether the API answered it.
    pub fn carries(&mut self, message: impl Into<Message>) -> bool {
        self.0.send(message.into()).is_ok()
            && self.0.read().is_ok_and(|answer| answer == "ok".into())
    }
}
