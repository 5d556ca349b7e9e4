//! What one agent does leaves the others as they were. How quickly is for `benches/run neighbours`.

use std::io::Write;
use std::net::TcpListener;
use std::sync::mpsc;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{
    Api, Daemon, Home, PING, SERVICE, Setup, assert_has, eventually, operation, read_reply, respond,
};

#[test]
fn a_change_of_the_vault_closes_only_the_connections_that_it_concerns() {
    let setup = Setup::new(Api::ok(), PING);
    let ci = setup.home.token("agent add ci --deposit CI_=example.com");
    let connection = || {
        setup.call("ping", "").assert_ok();
        setup.api.last().connection
    };
    let first = connection();
    let deposit = json!({ "name": "CI_KEY", "value": "a value that no service uses" });
    assert_eq!(setup.daemon.request("POST", "/secrets", &ci, &deposit.to_string()).status, 200);
    assert_eq!(connection(), first);

    setup.home.pipe("secret set KEY", "the successor of the service's key").ok();
    assert_ne!(connection(), first);
    assert_has(setup.api.last().header("authorization").unwrap(), "the successor");
}

#[test]
fn the_children_of_a_token_that_has_ended_leave_the_state() {
    let mut setup = Setup::new(Api::ok(), PING);
    for name in ["rotated", "removed", "kept"] {
        let token = setup.home.token(&format!("agent add {name} --allow ping"));
        let reply = setup.daemon.request("POST", "/tokens", &token, r#"{"allow":["ping"]}"#);
        assert_eq!(reply.status, 200);
    }
    setup.home.run("agent rotate rotated").ok();
    setup.home.run("agent rm removed").ok();
    setup.daemon.stop();
    let state = rusqlite::Connection::open(setup.home.path("state.db")).unwrap();
    let count = "SELECT count(*) FROM rows WHERE kind = 'child'";
    assert_eq!(state.query_row(count, [], |row| row.get(0)), Ok(1));
}

#[test]
fn a_daemon_that_waits_for_a_stream_to_end_goes_on_answering() {
    let (end, ended) = mpsc::channel::<()>();
    let ended = Mutex::new(ended);
    let api = Api::new(move |request, out| {
        if request.target != "/feed" {
            return respond(out, 200, "", "{}");
        }
        write!(out, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n")?;
        out.flush()?;
        let _ = ended.lock().recv();
        write!(out, "2\r\nb\n\r\n0\r\n\r\n")
    });
    let mut setup = Setup::new(api, &(operation("feed", "GET /feed", "passthrough = true") + PING));
    let stream = setup.daemon.proxy(&setup.token, "GET /api/feed", "", "");
    setup.daemon.signal(Signal::SIGTERM);
    eventually("it is stopping", || setup.daemon.log().contains("stopping once"));
    setup.call("ping", "").assert_ok();
    drop(end);
    assert_eq!(stream.whole().text, "a\nb\n");
    assert!(setup.daemon.wait().success());
}

#[test]
fn a_long_held_call_is_abridged_in_the_list_and_shown_and_sent_whole() {
    let post = operation("post", "POST /post", "params.text = { type = 'string' }");
    let rule = "[[rules]]\noperations = 'post'\nverdict = 'ask'\n";
    let mut setup = Setup::new(Api::ok(), &(post + rule));
    let arguments = json!({ "text": "x".repeat(500_000) + "the end" });
    let held = setup.call("post", &arguments.to_string());
    let id = held.json["approval"].as_str().unwrap();
    for _ in ["before a restart", "and after it"] {
        let list = setup.home.run("approvals list").ok();
        assert!(list.len() < 2000 && list.contains("too long for the list"), "{list}");
        assert_has(&setup.home.run(&format!("approvals show {id}")).ok(), "the end");
        assert_eq!(setup.home.json("approvals list --json")[0]["arguments"], arguments);
        setup.daemon.stop();
        setup.daemon = setup.home.serve();
    }
    setup.home.run(&format!("approvals approve {id}")).ok();
    assert_eq!(setup.api.last().json(), arguments);
}

#[test]
fn a_long_list_of_tools_is_the_same_from_a_worker() {
    let operations: String = (0..300).map(|n| operation(&format!("op{n}"), "GET /", "")).collect();
    let setup = Setup::new(Api::ok(), &operations);
    let headers =
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n";
    let list = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
    let reply = setup.daemon.request_with("POST", "/mcp", &setup.token, headers, list);
    assert_eq!(reply.json["result"]["tools"].as_array().map(Vec::len), Some(301), "{}", reply.text);
}

#[test]
fn retries_of_a_tool_call_that_race_get_one_approval() {
    let rule = "[[rules]]\noperations = 'ping'\nverdict = 'ask'\n";
    let setup = Setup::new(Api::ok(), &format!("{PING}\n{rule}"));
    let (path, header) = ("/operations/ping", "Enigmagent-Tool-Call: 1\r\n");
    let call = || setup.daemon.request_with("POST", path, &setup.token, header, "");
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| assert_eq!(call().status, 202));
        }
    });
    assert_eq!(setup.home.json("approvals list --json").as_array().map(Vec::len), Some(1));
}

#[test]
fn a_call_that_has_queued_is_refused_if_its_agent_was_suspended_meanwhile() {
    let api = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", api.local_addr().unwrap());
    let (home, token) = Home::ready(&(SERVICE.replace("URL", &url) + PING));
    let daemon = home.serve();
    let call = Daemon::message("POST", "/operations/write", &token, "");
    let call = call.replacen("\r\n", "\r\nIdempotency-Key: one\r\n", 1);
    let [mut first, mut second] = [daemon.connect(), daemon.connect()];
    first.write_all(call.as_bytes()).unwrap();
    // The first waits for a handshake that never comes, and the second for the first.
    let (handshake, _) = api.accept().unwrap();
    second.write_all(call.as_bytes()).unwrap();
    assert_eq!(daemon.request("GET", "/status", &token, "").status, 200);
    home.run("agent suspend bot").ok();
    drop((api, handshake));
    assert_has(read_reply(first).refused(502, "operation_failed"), "nothing was sent");
    read_reply(second).refused(403, "agent_suspended");
}
