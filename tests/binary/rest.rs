//! The routes, and who may use them.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::support::{Api, Daemon, Home, PING, Pki, Reply, SERVICE, Setup, assert_has, read_reply};

const NOTE: &str = r#"
[operations.note]
service = "api"
description = "Leave a note"
request = "POST /notes"
headers = { X-Custom = "{{KEY}}" }
params.text = { type = "string", maxLength = 9, description = "What to say" }
params.level = { type = "integer", default = 1 }
params.tree = { optional = true }
"#;

const ROUTES: [(&str, &str); 8] = [
    ("POST", "/operations/ping"),
    ("GET", "/describe/ping"),
    ("GET", "/operations"),
    ("POST", "/execute"),
    ("GET", "/status"),
    ("GET", "/list"),
    ("POST", "/resolve"),
    ("GET", "/anything"),
];

fn exchange(mut stream: impl std::io::Read + Write, message: &str) -> Reply {
    stream.write_all(message.as_bytes()).unwrap();
    read_reply(stream)
}

#[test]
fn every_route_of_both_sockets_needs_a_good_token() {
    let setup = Setup::new(Api::ok(), PING);
    let token = &setup.token;
    let admin = |message: &str| {
        exchange(UnixStream::connect(setup.home.path("admin.sock")).unwrap(), message)
    };
    for (method, path) in ROUTES.into_iter().chain([("POST", "/command")]) {
        for header in [
            String::new(),
            "Authorization: Bearer \r\n".into(),
            format!("Authorization: Bearer {}\r\n", &token[..token.len() - 1]),
            format!("Authorization: Bearer {token}0\r\n"),
            format!("Authorization: Basic {token}\r\n"),
            format!("Authorization: Bearer {token}\r\nAuthorization: Bearer other\r\n"),
        ] {
            let message = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n");
            let reply = setup.daemon.send(&message);
            reply.refused(401, "unauthorized");
            assert_eq!(reply.header("www-authenticate"), Some("Bearer"));
            admin(&message).refused(401, "unauthorized");
        }
        admin(&Daemon::message(method, path, token, "")).refused(401, "unauthorized");
    }
    assert!(setup.api.received().is_empty());
    setup
        .daemon
        .send(&format!("POST /operations/ping HTTP/1.1\r\nauthorization: bearer  {token}\r\n\r\n"))
        .assert_ok();
}

#[test]
fn an_operation_is_called_only_with_post() {
    let setup = Setup::new(Api::ok(), PING);
    for (method, name) in [("GET", "ping"), ("PUT", "ping"), ("GET", "unknown")] {
        let reply = setup.daemon.request(method, &format!("/operations/{name}"), &setup.token, "");
        reply.refused(405, "method_not_allowed");
        assert_eq!(reply.header("allow"), Some("POST"));
    }
    assert!(setup.api.received().is_empty());
}

#[test]
fn operator_routes_and_raw_values_are_not_on_the_agents_socket() {
    let setup = Setup::new(Api::ok(), PING);
    for path in ["/command", "/lock", "/admin/secrets", "/"] {
        setup.daemon.request("POST", path, &setup.token, "{}").refused(404, "not_found");
    }
    setup
        .daemon
        .request("POST", "/resolve", &setup.token, r#"{"placeholder":"KEY"}"#)
        .refused(403, "raw_resolve_disabled");
}

#[test]
fn an_agent_sees_only_its_own_operations_and_their_secrets() {
    let setup = Setup::new(Api::ok(), &format!("{NOTE}{PING}headers = {{ X = '{{{{OTHER}}}}' }}"));
    setup.home.pipe("secret set OTHER --domain 127.0.0.1", "other").ok();
    let token = setup.home.token("agent add writer --allow no?e");
    let get = |path| setup.daemon.request("GET", path, &token, "");

    let properties = json!({
        "text": { "type": "string", "maxLength": 9, "description": "What to say" },
        "level": { "type": "integer", "default": 1 },
        "tree": {},
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["text"], "additionalProperties": false });
    let note = json!({ "name": "note", "description": "Leave a note", "effect": "write", "input_schema": schema });
    assert_eq!(get("/operations").json, json!({ "operations": [note] }));
    assert_eq!(get("/describe/note").json, note);
    assert_eq!(
        get("/list").json,
        json!({ "entries": [{ "name": "KEY", "domains": ["127.0.0.1", "::1", "localhost"] }] })
    );
    assert_eq!(
        get("/status").json,
        json!({ "status": "ok", "unlocked": true, "version": env!("CARGO_PKG_VERSION") })
    );

    let [ungranted, unknown] =
        ["ping", "nothing"].map(|name| setup.daemon.call(&token, name, "not even JSON"));
    ungranted.refused(403, "operation_not_allowed");
    assert_eq!(ungranted.text, unknown.text);
    get("/describe/ping").refused(403, "operation_not_allowed");
}

#[test]
fn execute_is_the_same_call_in_an_envelope() {
    let setup = Setup::new(Api::ok(), &format!("{NOTE}{PING}"));
    let execute = |body| setup.daemon.request("POST", "/execute", &setup.token, body);
    assert_eq!(
        execute(r#"{"operation":"ping"}"#).json,
        json!({ "operation": "ping", "status": 200, "ok": true })
    );
    execute(r#"{"operation":"note","params":{"text":"hi"}}"#).assert_ok();
    assert_eq!(setup.api.last().json(), json!({ "text": "hi", "level": 1 }));
    for wrong in [
        "{}",
        r#"["ping",null]"#,
        r#"{"operation":"ping","dry_run":true}"#,
        r#"{"operation":"note","params":7}"#,
    ] {
        execute(wrong).refused(400, "invalid_arguments");
    }
    execute("{").refused(400, "invalid_json");
    assert_eq!(setup.api.received().len(), 2);
}

#[test]
fn a_dry_run_decides_and_sends_nothing_even_when_it_is_misspelt() {
    let setup = Setup::new(Api::ok(), NOTE);
    let arguments = json!({ "text": "hi", "level": 1 });
    assert_eq!(
        setup.call("note?dry_run=true", r#"{"text":"hi"}"#).json,
        json!({ "operation": "note", "dry_run": true, "verdict": "allow", "arguments": arguments })
    );
    setup.call("note?dry_run=true", "").refused(400, "invalid_arguments");
    for query in ["dryrun=true", "dry_run=1", "dry_run", "dry_run=true&dry_run=false"] {
        setup.call(&format!("note?{query}"), r#"{"text":"hi"}"#).refused(400, "invalid_arguments");
    }
    assert!(setup.api.received().is_empty());
    assert_eq!(setup.home.records("dry_run").len(), 1);
}

#[test]
fn arguments_past_the_limits_are_refused() {
    let setup = Setup::new(Api::ok(), NOTE);
    let nested =
        |depth| format!(r#"{{"text":"","tree":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    setup.call("note", &nested(63)).assert_ok();
    for depth in [64, 100_000] {
        assert_has(
            setup.call("note", &nested(depth)).refused(400, "invalid_arguments"),
            "64 levels",
        );
    }

    let sized = |size: usize| format!(r#"{{"text":"","tree":"{}"}}"#, "a".repeat(size - 21));
    setup.call("note", &sized(1 << 20)).assert_ok();
    let over = sized((1 << 20) + 1);
    setup.call("note", &over).refused(413, "request_too_large");
    let head = format!(
        "POST /operations/note HTTP/1.1\r\nAuthorization: Bearer {}\r\nTransfer-Encoding: chunked",
        setup.token
    );
    setup
        .daemon
        .send(&format!("{head}\r\n\r\n{:x}\r\n{over}\r\n0\r\n\r\n", over.len()))
        .refused(413, "request_too_large");
}

#[test]
fn the_port_refuses_web_pages() {
    let listen = "[listen]\ntcp = '127.0.0.1:0'\nhosts = ['Broker.internal']";
    let setup = Setup::with_manifest(Api::ok(), &format!("{listen}{SERVICE}{PING}"));
    let call = |target: &str, headers: &str| {
        let message = format!(
            "POST {target}/operations/ping HTTP/1.1\r\n{headers}Authorization: Bearer {}\r\n\r\n",
            setup.token
        );
        exchange(TcpStream::connect(setup.daemon.tcp()).unwrap(), &message)
    };
    for host in
        ["localhost:3737", "LOCALHOST", "127.0.0.1:1", "[::1]:3737", "[::1]", "broker.internal:80"]
    {
        call("", &format!("Host: {host}\r\n")).assert_ok();
    }
    for headers in [
        "Host: evil.test\r\n",
        "Host: localhost.evil.test\r\n",
        "Host: 10.0.0.1\r\n",
        "",
        "Host: localhost\r\nHost: evil.test\r\n",
    ] {
        call("", headers).refused(403, "invalid_host");
    }
    call("http://evil.test", "Host: localhost\r\n").refused(403, "invalid_host");
    for origin in ["null", "http://localhost:3737"] {
        call("", &format!("Host: localhost\r\nOrigin: {origin}\r\n"))
            .refused(403, "browser_origin_not_allowed");
    }
}

#[test]
fn the_port_speaks_tls_and_needs_it_off_loopback() {
    let (pki, api) = (Pki::for_names(&["localhost"]), Api::ok());
    let (home, token) = Home::ready("[listen]\ntcp = '0.0.0.0:0'");
    home.run("check").fails("off loopback");
    home.run("serve").fails("off loopback");

    home.write("cert.pem", &pki.certificate);
    home.write("key.pem", &pki.key);
    let listen =
        "[listen]\ntcp = '127.0.0.1:0'\ntls = { cert_file = 'cert.pem', key_file = 'key.pem' }";
    home.manifest(format!("{listen}{}{PING}", SERVICE.replace("URL", &api.url())));
    let daemon = home.serve();
    let tls = rustls::ClientConnection::new(pki.client(), "localhost".try_into().unwrap()).unwrap();
    let stream = rustls::StreamOwned::new(tls, TcpStream::connect(daemon.tcp()).unwrap());
    exchange(stream, &Daemon::message("POST", "/operations/ping", &token, "")).assert_ok();
}
