//! Agents and APIs that would use up the daemon: each gets a refusal, and the others are served.

use std::io::{self, BufRead, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};

use crate::connections::held_api;
use crate::support::{
    Api, Arriving, Daemon, Door, Home, McpServer, PING, SERVICE, Setup, assert_has, eventually,
    pin, read_reply, respond,
};

/// One agent may have 4 MiB.
const LITTLE_MEMORY: &str =
    "[listen]\nmax_request = '16KiB'\nmax_checked_body = 1\nmax_buffered = '8MiB'\n";
const JSON: &str = "Content-Type: application/json\r\n";

const FETCH: &str = r#"
[operations.fetch]
service = "api"
request = "GET /{what}"
params.what = { type = "string" }
returns = "body"
"#;

/// Any other path than `/ping` gets `large`.
fn with_little_memory(
    large: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) -> (Setup, String) {
    let api = Api::new(move |request, out| match &*request.target {
        "/ping" => respond(out, 200, JSON, json!("x".repeat(100_000)).to_string()),
        _ => large(out),
    });
    let setup = Setup::with_manifest(api, &format!("{LITTLE_MEMORY}{SERVICE}{FETCH}"));
    let other = setup.home.token("agent add other --allow *");
    (setup, other)
}

fn begin(daemon: &Daemon, message: &str) -> UnixStream {
    let mut stream = daemon.connect();
    stream.write_all(message.as_bytes()).unwrap();
    stream
}

fn fetch(token: &str) -> String {
    Daemon::message("POST", "/operations/fetch", token, r#"{"what":"large"}"#)
}

/// The other two wait for the rest of their answers.
fn assert_one_of_three_is_refused(daemon: &Daemon, message: &str) {
    let (replies, first) = mpsc::channel();
    for _ in 0..3 {
        let (mut stream, replies) = (io::BufReader::new(begin(daemon, message)), replies.clone());
        thread::spawn(move || {
            if stream.fill_buf().is_ok_and(|start| !start.is_empty()) {
                let _ = replies.send(read_reply(stream));
            }
        });
    }
    let reply = first.recv().unwrap();
    assert_eq!(reply.json["error"], "broker_busy", "{}", reply.text);
}

#[test]
fn a_remote_servers_list_and_events_count_against_their_agents_memory() {
    let tool = json!({ "name": "search" });
    let operation = format!(
        "[operations.search]\nservice = 'api'\ntool = 'search'\neffect = 'read'\npinned = '{}'",
        pin(&tool)
    );
    for (method, label) in [("tools/list", "application/json"), ("tools/call", "text/event-stream")]
    {
        let server = McpServer::new(std::slice::from_ref(&tool), false);
        server.on(method, move |_, out| {
            write!(out, "HTTP/1.1 200 OK\r\nContent-Type: {label}\r\n\r\ndata: ")?;
            out.write_all(&[b'x'; 400_000])
        });
        let setup = Setup::with_manifest(
            server.start(None),
            &format!("{LITTLE_MEMORY}{SERVICE}{operation}"),
        );
        let message = Daemon::message("POST", "/operations/search", &setup.token, "");
        assert_one_of_three_is_refused(&setup.daemon, &message);
    }
}

#[test]
fn answers_that_are_still_arriving_count_against_their_agents_memory() {
    let (setup, other) = with_little_memory(|out| {
        out.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n")?;
        out.write_all(&[b'x'; 400_000])
    });
    assert_one_of_three_is_refused(&setup.daemon, &fetch(&setup.token));
    setup.daemon.call(&other, "fetch", r#"{"what":"ping"}"#).assert_ok();
}

#[test]
fn answers_that_nobody_reads_count_against_their_agents_memory_through_each_door() {
    let (setup, other) = with_little_memory(|out| respond(out, 200, "", "x".repeat(900_000)));
    let tool = json!({ "name": "fetch", "arguments": { "what": "large" } });
    let tool = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool });
    let with =
        |message: String, header: &str| message.replacen("\r\n", &format!("\r\n{header}"), 1);
    let accept = format!("{JSON}Accept: application/json, text/event-stream\r\n");
    for message in [
        fetch(&setup.token),
        with(fetch(&setup.token), "Idempotency-Key: same\r\n"),
        with(Daemon::message("POST", "/mcp", &setup.token, &tool.to_string()), &accept),
    ] {
        let mut unread = Vec::new();
        let refusal = loop {
            assert!(unread.len() < 6, "none was refused of {message}");
            let mut reply = Arriving::on(begin(&setup.daemon, &message));
            let start = reply.stream.fill_buf().unwrap();
            if !start.ends_with(b"xxx") {
                break reply.whole().text;
            }
            unread.push(reply);
        };
        assert_has(&refusal, "broker_busy");
        setup.daemon.call(&other, "fetch", r#"{"what":"ping"}"#).assert_ok();
        assert!(unread.pop().unwrap().whole().text.len() > 900_000);
        drop(unread);
        eventually("the memory is back", || setup.daemon.send(&fetch(&setup.token)).status == 200);
    }
}

#[test]
fn a_compression_bomb_is_refused_at_the_limit_and_never_unpacked() {
    let mut member = GzEncoder::new(Vec::new(), Compression::default());
    member.write_all(&vec![0; 1 << 20]).unwrap();
    let member = member.finish().unwrap();
    // It has no end.
    let (setup, other) = with_little_memory(move |out| {
        out.write_all(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n")?;
        loop {
            out.write_all(&member)?;
        }
    });
    setup.daemon.send(&fetch(&setup.token)).failed(502, "operation_response_too_large");
    setup.daemon.call(&other, "fetch", r#"{"what":"ping"}"#).assert_ok();
}

#[test]
fn websocket_messages_count_against_their_agents_memory() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let service = SERVICE.replace("URL", &format!("http://{}", listener.local_addr().unwrap()));
    let operation = "[operations.talk]\nservice = 'api'\nrequest = 'GET /talk'\npassthrough = true\nwebsocket = true";
    let (home, token) = Home::ready(&format!("{LITTLE_MEMORY}{service}{operation}"));
    let daemon = home.serve();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut socket = tungstenite::accept(stream.unwrap()).unwrap();
            thread::spawn(move || {
                while socket.read().is_ok() && socket.send(vec![0; 400_000].into()).is_ok() {}
            });
        }
    });
    let open = |_| {
        let mut request = "ws://localhost/proxy/api/talk".into_client_request().unwrap();
        request.headers_mut().insert("x-api-key", token.parse().unwrap());
        tungstenite::client(request, daemon.connect()).unwrap().0
    };
    let mut sockets = [0, 1, 2].map(open);
    let mut works = |number: usize| {
        sockets[number].send("more".into()).is_ok() && sockets[number].read().is_ok()
    };
    // Only the longest message of each counts.
    assert_eq!([0, 0, 0, 0, 1, 2, 0].map(&mut works), [true, true, true, true, true, false, true]);
    eventually("the end is recorded", || !home.records("outcome").is_empty());
    assert_eq!(home.records("outcome")[0]["error"], "broker_busy");
}

#[test]
fn json_of_any_depth_from_an_agent_or_an_api_ends_no_daemon() {
    let deep =
        |open: &str, close: &str| format!("{}1{}", open.repeat(20_000), close.repeat(20_000));
    let (lists, objects) = (deep("[", "]"), deep(r#"{"a":"#, "}"));
    let answer = format!(r#"[{{"a":{objects}}},{lists}]"#);
    let api = Api::new(move |_, out| respond(out, 200, JSON, &answer));
    let operation = |name, rest| {
        format!(
            "[operations.{name}]\nservice = 'api'\nrequest = 'POST /{name}'\n\
             params.a = {{ type = ['array', 'object'], optional = true }}\n{rest}\n"
        )
    };
    let operations = operation(
        "whole",
        "effect = 'read'\nreturns = 'body'\nuntrusted = true\nredact = ['email']",
    ) + &operation("picked", "effect = 'read'\nreturns = ['a.a']")
        + &operation("relayed", "passthrough = true\nrefuse = ['email']");
    let setup = Setup::new(api, &operations);
    let (daemon, token) = (&setup.daemon, &setup.token);
    let mcp = |arguments: &str| {
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"whole","arguments":{arguments}}}}}"#
        );
        let headers = format!("\r\n{JSON}Accept: application/json, text/event-stream\r\n");
        let message = Daemon::message("POST", "/mcp", token, &body).replacen("\r\n", &headers, 1);
        Arriving::on(begin(daemon, &message)).whole()
    };
    for value in [&lists, &objects] {
        let arguments = format!(r#"{{"a":{value}}}"#);
        assert_has(setup.call("whole", &arguments).refused(400, "invalid_arguments"), "64 levels");
        let envelope = format!(r#"{{"operation":"whole","params":{arguments}}}"#);
        daemon.request("POST", "/execute", token, &envelope).refused(400, "invalid_arguments");
        let relayed = daemon.proxy(token, "POST /api/relayed", JSON, &arguments).whole();
        relayed.refused(400, "invalid_arguments");
        assert!((400..500).contains(&mcp(&arguments).status));
        for route in ["/secrets", "/tokens"] {
            assert!((400..500).contains(&daemon.request("POST", route, token, &arguments).status));
        }
    }
    assert!(setup.api.received().is_empty());

    setup.call("picked", "").failed(502, "operation_failed");
    let whole =
        Arriving::on(begin(daemon, &Daemon::message("POST", "/operations/whole", token, "")));
    assert!(whole.whole().text.contains(&lists) && mcp("{}").text.contains(&lists));
}

#[test]
fn two_agents_that_wait_for_a_dead_api_leave_room_for_a_third() {
    let (api, hold) = held_api();
    let setup = Setup::with_manifest(api, &format!("[listen]\nmax_calls = 16\n{SERVICE}{PING}"));
    let [second, third] =
        ["second", "third"].map(|name| setup.home.token(&format!("agent add {name} --allow *")));
    let (_held, mut waiting) = (hold.write(), Vec::new());
    for (token, places) in [(&setup.token, 8), (&second, 6)] {
        let message = Daemon::message("POST", "/operations/write", token, "");
        waiting.extend((0..places).map(|_| begin(&setup.daemon, &message)));
        eventually("they are in flight", || setup.api.received().len() == waiting.len());
        setup.daemon.send(&message).refused(503, "broker_busy");
    }
    assert_eq!(Door::Socket.call(&setup, &third, "ping", json!({}))["ok"], true);
}

#[test]
fn a_refusal_that_comes_before_the_body_says_that_the_connection_ends() {
    let setup = Setup::new(Api::ok(), PING);
    for (path, token) in [("/operations/ping", "wrong"), ("/operations/other", &setup.token)] {
        let message = Daemon::message("POST", path, token, "{}");
        let early = setup.daemon.send(message.strip_suffix("{}").unwrap());
        assert_eq!(early.header("connection"), Some("close"));
    }
    let late = setup.call("ping", r#"{"a":1}"#);
    assert_eq!((late.status, late.header("connection")), (400, None));
}
