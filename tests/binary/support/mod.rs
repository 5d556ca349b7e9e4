//! A throwaway installation, a scripted API, and a client that hides nothing.

mod api;
mod client;
mod doors;
mod home;
mod mcp_server;
mod pki;
mod postgres;
mod program;
mod socket;
mod stream;

use std::io::Write;
use std::time::{Duration, Instant};

pub use api::{Api, Received, read_head, respond};
pub use client::{Reply, read_reply};
pub use doors::{Bridge, Door};
pub use home::{Daemon, Home, PASSPHRASE};
pub use mcp_server::{McpServer, event, pin};
pub use pki::Pki;
pub use program::{Program, exchange};
pub use socket::SocketApi;
pub use stream::Arriving;

/// It has characters that each encoding treats differently.
pub const KEY: &str = "sk-test/9fK2+Qx7~mZ_4vLp?0aB>>=";

/// For a test that this machine cannot run. It says so past the harness's capture, and fails in CI.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    let name = std::thread::current().name().map(String::from).unwrap_or_default();
    std::io::stderr().write_all(format!("SKIPPED {name}: {why}\n").as_bytes()).unwrap();
}

/// An unlocked daemon, one service `api` whose header has the secret `KEY`, and an agent that may
/// call everything.
pub struct Setup {
    pub daemon: Daemon,
    pub home: Home,
    pub api: Api,
    pub token: String,
}

impl Setup {
    /// `rest` continues the service's table, and then has the operations.
    pub fn new(api: Api, rest: &str) -> Self {
        Self::with_manifest(api, &format!("{SERVICE}{rest}"))
    }

    /// In the manifest, `URL` stands for the API's address.
    pub fn with_manifest(api: Api, manifest: &str) -> Self {
        let (home, token) = Home::ready(&manifest.replace("URL", &api.url()));
        Self { daemon: home.serve(), home, api, token }
    }

    /// `rest` is as for [`Self::new`].
    pub fn reload(&self, rest: &str) {
        self.home.manifest(format!("{SERVICE}{rest}").replace("URL", &self.api.url()));
        self.home.run("reload").ok();
    }

    /// A passthrough request to the service `api`, such as `GET /file`.
    pub fn proxy(&self, request: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        self.daemon.proxy(&self.token, &request.replacen(' ', " /api", 1), headers, body).whole()
    }

    pub fn call(&self, operation: &str, arguments: &str) -> Reply {
        self.daemon.call(&self.token, operation, arguments)
    }
}

pub const SERVICE: &str = r#"
[services.api]
url = "URL"
allow_networks = ["127.0.0.1/32"]
headers = { Authorization = "Bearer {{KEY}}" }
"#;

/// For a test that writes after an untrusted read, and is about something else.
pub const NO_TAINT_RULE: &str = "\n[taint]\nverdict = 'allow'\n";

/// The simplest read and write.
pub const PING: &str = r#"
[operations.ping]
service = "api"
request = "GET /ping"

[operations.write]
service = "api"
request = "POST /write"
"#;

/// An operation of the service `api`. `rest` continues its table.
pub fn operation(name: &str, request: &str, rest: &str) -> String {
    format!("[operations.{name}]\nservice = 'api'\nrequest = '{request}'\n{rest}\n")
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })
}
