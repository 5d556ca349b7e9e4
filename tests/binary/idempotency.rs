//! `Idempotency-Key`.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;

use crate::support::{Api, Daemon, PING, Reply, Setup, assert_has, eventually, respond};

const PAY: &str = r#"
[operations.pay]
service = "api"
request = "POST /pay"
params.to = { type = "object" }
params.mood = { enum = ["fine", "slow", "silent", "rude"], default = "fine" }
returns = "body"
"#;

fn setup() -> Setup {
    let count = AtomicUsize::new(0);
    let api = Api::new(move |request, out| {
        match request.json()["mood"].as_str().unwrap() {
            "slow" => std::thread::sleep(Duration::from_millis(300)),
            "silent" => return Ok(()),
            "rude" => return Err(std::io::ErrorKind::ConnectionAborted.into()),
            _ => {}
        }
        respond(out, 201, "", json!({ "receipt": count.fetch_add(1, SeqCst) }).to_string())
    });
    Setup::new(api, &format!("{PING}{PAY}"))
}

fn send(setup: &Setup, token: &str, key: &str, operation: &str, arguments: &str) -> Reply {
    let header = format!("Idempotency-Key: {key}\r\n");
    setup.daemon.request_with(
        "POST",
        &format!("/operations/{operation}"),
        token,
        &header,
        arguments,
    )
}

#[test]
fn a_retry_gets_the_first_result_through_any_door_and_across_a_restart() {
    let mut setup = setup();
    let first = send(&setup, &setup.token, "k", "pay", r#"{"to":{"a":1,"b":2}}"#);
    assert_eq!(
        (first.data(), first.header("idempotent-replayed")),
        (&json!({ "receipt": 0 }), None)
    );
    setup.daemon.kill();
    assert!(!setup.home.stored_state().contains("receipt"));
    setup.daemon = setup.home.serve();

    let again = send(&setup, &setup.token, "k", "pay", r#"{ "mood":"fine", "to":{"b":2,"a":1} }"#);
    assert_eq!((&again.text, again.header("idempotent-replayed")), (&first.text, Some("true")));
    let tool = json!({ "name": "pay", "arguments": { "to": { "a": 1, "b": 2 } }, "_meta": { "enigmagent/idempotency-key": "k" } });
    assert_eq!(
        setup.daemon.mcp(&setup.token, "tools/call", tool)["result"]["structuredContent"],
        first.json
    );
    let command = r#"call pay to={"a":1,"b":2} --idempotency-key k"#;
    assert_eq!(setup.home.run_with(command, "ENIGMAGENT_API_TOKEN", &setup.token).ok(), first.text);
    assert_eq!(setup.api.received().len(), 1);
    assert_eq!(setup.home.records("replay")[0]["first"].as_str(), first.header("x-request-id"));
}

#[test]
fn a_key_belongs_to_one_agent_operation_and_set_of_arguments() {
    let setup = setup();
    send(&setup, &setup.token, "k", "pay", r#"{"to":{}}"#).assert_ok();
    send(&setup, &setup.token, "k", "pay", r#"{"to":{"x":1}}"#)
        .refused(409, "idempotency_conflict");
    send(&setup, &setup.token, "k", "write", "").refused(409, "idempotency_conflict");
    let other = setup.home.token("agent add other --allow pay");
    assert_eq!(send(&setup, &other, "k", "pay", r#"{"to":{}}"#).data()["receipt"], 1);
    setup.home.run("agent grant other --remove pay").ok();
    send(&setup, &other, "k", "pay", r#"{"to":{}}"#).refused(403, "operation_not_allowed");
    for key in ["", "é", &"k".repeat(256), "a\r\nIdempotency-Key: b"] {
        send(&setup, &setup.token, key, "pay", r#"{"to":{}}"#).refused(400, "invalid_arguments");
    }
}

#[test]
fn calls_that_race_with_one_key_send_once() {
    let setup = setup();
    let call = || {
        send(&setup, &setup.token, "k", "pay", r#"{"to":{},"mood":"slow"}"#).data()["receipt"] == 0
    };
    std::thread::scope(|scope| {
        assert!([(); 20].map(|()| scope.spawn(call)).into_iter().all(|racer| racer.join().unwrap()))
    });
    assert_eq!(setup.api.received().len(), 1);
}

#[test]
fn a_write_that_may_have_arrived_is_never_repeated_and_one_that_was_not_sent_is() {
    let mut setup = setup();
    for _ in 0..2 {
        send(&setup, &setup.token, "cut", "pay", r#"{"to":{},"mood":"rude"}"#)
            .failed(502, "operation_failed");
    }
    let (silent, mut stream) = (r#"{"to":{},"mood":"silent"}"#, setup.daemon.connect());
    let message = Daemon::message("POST", "/operations/pay", &setup.token, silent);
    stream
        .write_all(message.replacen("\r\n", "\r\nIdempotency-Key: crash\r\n", 1).as_bytes())
        .unwrap();
    eventually("the API has it", || setup.api.received().len() == 2);
    setup.daemon.kill();
    setup.daemon = setup.home.serve();
    assert_has(
        send(&setup, &setup.token, "crash", "pay", silent).failed(502, "operation_failed"),
        "interrupted",
    );
    assert_eq!(setup.api.received().len(), 2);

    setup.home.run("secret rename KEY AWAY").ok();
    send(&setup, &setup.token, "later", "pay", r#"{"to":{}}"#).refused(503, "secret_unavailable");
    setup.home.run("secret rename AWAY KEY").ok();
    send(&setup, &setup.token, "later", "pay", r#"{"to":{}}"#).assert_ok();
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_room_for_the_key_the_call_is_not_made() {
    let setup = setup();
    setup.daemon.limit_file_size(Some(setup.home.path("state.db-wal").metadata().unwrap().len()));
    send(&setup, &setup.token, "k", "pay", r#"{"to":{}}"#).refused(503, "state_unavailable");
    setup.daemon.limit_file_size(None);
    assert_eq!(send(&setup, &setup.token, "k", "pay", r#"{"to":{}}"#).data()["receipt"], 0);
}
