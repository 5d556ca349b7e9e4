//! Connections to APIs over HTTP/1.1: reuse, retries, certificates, addresses and proxies.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::{Api, Home, KEY, PING, Pki, SERVICE, Setup, assert_has, respond};

fn hang_up() -> io::Result<()> {
    Err(io::ErrorKind::Other.into())
}

fn tls_api(pki: &Pki) -> Api {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    Api::on(listener, Some(pki.server("http/1.1")), Arc::new(|_, out| respond(out, 200, "", "{}")))
}

fn manifest(url: &str, more: &str) -> String {
    format!("{}{more}\n{PING}", SERVICE.replace("URL", url))
}

#[test]
fn calls_share_one_connection() {
    let setup = Setup::new(Api::ok(), &format!("{PING}returns = 'body'"));
    for operation in ["ping", "write", "ping", "write", "ping"] {
        setup.call(operation, "").assert_ok();
    }
    assert!(setup.api.received().iter().all(|request| request.connection == 0));
}

#[test]
fn a_read_on_a_stale_connection_is_retried_and_a_write_is_never_sent_twice() {
    let api = Api::new(
        |request, out| if request.number == 0 { respond(out, 200, "", "") } else { hang_up() },
    );
    let setup = Setup::new(api, PING);
    setup.call("ping", "").assert_ok();
    setup.call("ping", "").assert_ok();
    assert_eq!(setup.api.received().len(), 3);

    setup.call("write", "").failed(502, "operation_failed");
    assert_eq!(setup.api.received().iter().filter(|request| request.method == "POST").count(), 1);
}

#[test]
fn a_connection_that_the_api_closed_while_idle_costs_a_write_nothing() {
    let setup = Setup::new(Api::new(|_, out| respond(out, 200, "", "").and(hang_up())), PING);
    for _ in 0..3 {
        setup.call("write", "").assert_ok();
        thread::sleep(Duration::from_millis(600));
    }
    assert_eq!(setup.api.received().len(), 3);
}

#[test]
fn a_failure_shows_no_url_even_when_the_key_is_in_it() {
    let api = Api::new(|request, out| match &*request.method {
        "GET" => write!(out, "{} is not HTTP\r\n\r\n", request.target),
        _ => hang_up(),
    });
    let setup = Setup::with_manifest(api, &manifest("URL/bot{{KEY}}", ""));
    for operation in ["ping", "write"] {
        let reply = setup.call(operation, "");
        reply.failed(502, "operation_failed");
        let everything =
            reply.text + &setup.daemon.log() + &setup.home.run("audit tail --json").ok();
        assert!(!everything.contains("/bot") && !everything.contains("sk-test"), "{everything}");
    }
    assert_eq!(setup.api.received().len(), 2);
}

#[test]
fn an_api_that_is_down_is_reported_as_not_sent() {
    // A port that is bound and not listening refuses connections, and no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (home, token) =
        Home::ready(&manifest(&format!("http://{}", socket.local_addr().unwrap()), ""));
    let daemon = home.serve();
    assert_has(
        daemon.call(&token, "write", "").refused(502, "operation_failed"),
        "nothing was sent",
    );
    assert_has(&daemon.log(), "Connection refused");
}

#[test]
fn a_slow_api_times_out() {
    let api = Api::new(|request, out| {
        if request.method == "POST" {
            out.write_all(b"HTTP/1.1 201 X\r\nContent-Length: 2\r\n\r\n{")?;
        }
        Ok(())
    });
    let setup = Setup::new(api, &format!("timeout = '2s'\n{PING}returns = 'body'"));
    assert_has(setup.call("ping", "").failed(504, "operation_timeout"), "2s");
    let half_answered = setup.call("write", "");
    half_answered.failed(504, "operation_timeout");
    assert_eq!(half_answered.json["status"], 201);
}

#[test]
fn a_private_address_is_not_dialled_unless_it_is_allowed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let (home, token) = Home::ready("");
    for url in ["https://127.0.0.1", "https://localhost", "http://localhost"] {
        home.manifest(
            manifest(&format!("{url}:{port}"), "").replace("127.0.0.1/32", "127.0.0.2/32"),
        );
        home.run("check").fails("would be refused");
        home.serve().call(&token, "ping", "").refused(502, "destination_not_allowed");
    }
    assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn an_api_is_reached_over_ipv6() {
    let Ok(listener) = TcpListener::bind("[::1]:0") else {
        return crate::support::skip("this machine has no IPv6 loopback");
    };
    let api = Api::on(listener, None, Arc::new(|_, out| respond(out, 200, "", "")));
    let setup = Setup::with_manifest(api, &manifest("URL", "").replace("127.0.0.1/32", "::1/128"));
    setup.call("ping", "").assert_ok();
    assert_eq!(setup.api.last().header("host"), Some(&*setup.api.address.to_string()));
}

#[test]
fn a_certificate_must_be_trusted_and_for_the_host() {
    let pki = Pki::for_names(&["localhost"]);
    let api = tls_api(&pki);
    let by_name = api.url().replace("127.0.0.1", "localhost");
    let (home, token) = Home::ready("");
    home.write("ca.pem", &pki.ca);
    for refused in [manifest(&by_name, ""), manifest(&api.url(), "ca_file = 'ca.pem'")] {
        home.manifest(refused);
        assert_has(
            home.serve().call(&token, "ping", "").refused(502, "operation_failed"),
            "certificate",
        );
    }
    assert!(api.received().is_empty());

    home.manifest(manifest(&by_name, "ca_file = 'ca.pem'"));
    home.serve().call(&token, "ping", "").assert_ok();
}

/// A proxy that leads every tunnel to `api`. Returns its URL, and the requests that it has seen.
fn proxy(api: &Api) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, target) = (format!("http://{}", listener.local_addr().unwrap()), api.address);
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let log = seen.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            log.lock().push(head.collect::<Vec<_>>().join("\n"));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(target).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (url, seen)
}

#[test]
fn a_company_proxy_is_asked_for_the_vetted_address_or_by_opt_in_for_the_name() {
    let pki = Pki::for_names(&["localhost"]);
    let api = tls_api(&pki);
    let (url, seen) = proxy(&api);
    let (home, token) = Home::ready("");
    home.write("ca.pem", &pki.ca);
    home.pipe("secret set PROXY --domain 127.0.0.1", "open sesame").ok();
    let service = |more| {
        manifest(
            &api.url().replace("127.0.0.1", "localhost"),
            &format!("ca_file = 'ca.pem'\n{more}"),
        )
    };
    let login = "proxy_auth = { username = 'Aladdin', password = '{{PROXY}}' }";

    for (setting, host) in [(login, "127.0.0.1"), ("proxy_resolves = true", "localhost")] {
        home.manifest(format!("[egress]\nproxy = '{url}'\n{setting}\n{}", service("")));
        home.serve().call(&token, "ping", "").assert_ok();
        assert_has(seen.lock().last().unwrap(), &format!("CONNECT {host}:{} ", api.address.port()));
    }
    assert_has(&seen.lock()[0], "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
    assert!(!seen.lock().concat().contains(KEY));
    assert_eq!(api.last().header("proxy-authorization"), None);

    home.manifest(format!("[egress]\nproxy = '{url}'\n{}", service("proxy = false")));
    let variables = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"].map(|name| (name, &url));
    home.start(home.command("serve").envs(variables)).call(&token, "ping", "").assert_ok();
    assert_eq!(seen.lock().len(), 2);
}

#[test]
fn one_stalled_handshake_does_not_hold_up_the_next_call() {
    let (pki, listener) =
        (Pki::for_names(&["127.0.0.1"]), TcpListener::bind("127.0.0.1:0").unwrap());
    let (home, token) = Home::ready(&manifest(
        &format!("https://{}", listener.local_addr().unwrap()),
        "ca_file = 'ca.pem'\ntimeout = '10s'",
    ));
    home.write("ca.pem", &pki.ca);
    let daemon = home.serve();
    let mut first = daemon.connect();
    first
        .write_all(
            crate::support::Daemon::message("POST", "/operations/ping", &token, "").as_bytes(),
        )
        .unwrap();
    let _stalled = listener.accept().unwrap();
    let _api = Api::on(
        listener,
        Some(pki.server("http/1.1")),
        Arc::new(|_, out| respond(out, 200, "", "")),
    );
    daemon.call(&token, "ping", "").assert_ok();
}
