//! Connections to APIs over HTTP/2.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use bytes::Bytes;
use h2::Reason;
use http::{Request, Response};
use tokio::sync::Barrier;

use crate::support::{Daemon, Home, KEY, Pki, SERVICE, eventually};

const OPERATIONS: &str = r#"
ca_file = "ca.pem"
[operations.write]
service = "api"
request = "POST /{how}"
params.how = { type = "string" }
returns = "body"
"#;

const CROWD: usize = 150;

#[derive(Default)]
struct Seen {
    connections: AtomicUsize,
    requests: AtomicUsize,
}

struct Setup {
    daemon: Daemon,
    _home: Home,
    token: String,
    seen: Arc<Seen>,
}

impl Setup {
    /// The request's path says how the API treats it.
    fn new() -> Self {
        let pki = Pki::for_names(&["127.0.0.1"]);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let (seen, acceptor) =
            (Arc::<Seen>::default(), tokio_rustls::TlsAcceptor::from(pki.server("h2")));
        let counts = seen.clone();
        let serve = async move {
            listener.set_nonblocking(true).unwrap();
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let crowd = Arc::new(Barrier::new(CROWD));
            while let Ok((stream, _)) = listener.accept().await {
                counts.connections.fetch_add(1, SeqCst);
                tokio::spawn(converse(
                    acceptor.accept(stream).await.unwrap(),
                    counts.clone(),
                    crowd.clone(),
                ));
            }
        };
        thread::spawn(|| enigmagent::daemon::runtime().unwrap().block_on(serve));
        let (home, token) = Home::ready(&(SERVICE.replace("URL", &url) + OPERATIONS));
        home.write("ca.pem", &pki.ca);
        Self { daemon: home.serve(), _home: home, token, seen }
    }

    fn call(&self, how: &str) -> crate::support::Reply {
        self.daemon.call(&self.token, "write", &format!(r#"{{"how":"{how}"}}"#))
    }

    fn counts(&self) -> (usize, usize) {
        (self.seen.connections.load(SeqCst), self.seen.requests.load(SeqCst))
    }
}

async fn converse(
    stream: tokio_rustls::server::TlsStream<tokio::net::TcpStream>,
    seen: Arc<Seen>,
    crowd: Arc<Barrier>,
) {
    let mut connection =
        h2::server::Builder::new().max_concurrent_streams(100).handshake(stream).await.unwrap();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        let number = seen.requests.fetch_add(1, SeqCst);
        match request.uri().path() {
            "/refuse-first" if number == 0 => respond.send_reset(Reason::REFUSED_STREAM),
            "/reset" => respond.send_reset(Reason::INTERNAL_ERROR),
            "/die" => connection.abrupt_shutdown(Reason::NO_ERROR),
            path => {
                if path == "/last" {
                    connection.graceful_shutdown();
                }
                tokio::spawn(answer(request, respond, crowd.clone()));
            }
        }
    }
}

async fn answer(
    request: Request<h2::RecvStream>,
    mut respond: h2::server::SendResponse<Bytes>,
    crowd: Arc<Barrier>,
) {
    if request.uri().path() == "/crowd" {
        crowd.wait().await;
    }
    let echo = Bytes::copy_from_slice(request.headers()["authorization"].as_bytes());
    let is_cut = request.uri().path() == "/cut";
    let mut body = respond.send_response(Response::new(()), false).unwrap();
    body.send_data(echo, !is_cut).unwrap();
    if is_cut {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        body.send_reset(Reason::NO_ERROR);
    }
}

#[test]
fn concurrent_calls_share_one_connection() {
    let setup = Setup::new();
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                assert_eq!(*setup.call("echo").data(), format!("Bearer {}", "*".repeat(KEY.len())))
            });
        }
    });
    assert_eq!(setup.counts(), (1, 20));
}

#[test]
fn more_calls_than_one_connection_carries_do_not_queue() {
    let setup = Setup::new();
    thread::scope(|scope| {
        for _ in 0..CROWD {
            scope.spawn(|| setup.call("crowd").assert_ok());
        }
    });
    assert_eq!(setup.counts(), (2, CROWD));
}

#[test]
fn a_write_that_the_api_declined_unprocessed_is_sent_again() {
    let setup = Setup::new();
    setup.call("refuse-first").assert_ok();
    setup.call("last").assert_ok();
    setup.call("echo").assert_ok();
    eventually("four requests are counted", || setup.counts().1 == 4);
}

#[test]
fn a_write_that_the_api_may_have_processed_is_not_sent_again() {
    let setup = Setup::new();
    for (how, requests) in [("reset", 2), ("die", 4), ("cut", 6)] {
        setup.call("echo").assert_ok();
        setup.call(how).failed(502, "operation_failed");
        assert_eq!(setup.counts().1, requests, "{how}");
    }
}
