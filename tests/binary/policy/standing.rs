//! Taint, trust, grants for a while, and suspension.

use std::io::Write;
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};

use super::{
    AFTER_READING, ASK, child, crash, held, manifest, next_waiting, refund, result, setup,
    stalling, verdict,
};
use crate::support::{Arriving, Door, Setup, assert_has, eventually};

fn is_tainted(setup: &Setup, token: &str) -> bool {
    let told = verdict(setup, token, "post", json!({}));
    assert!(told == "ask" || told == "allow", "{told}");
    told == "ask"
}

fn listed(setup: &Setup, key: &str) -> Value {
    setup.home.json("agent list --json")[0][key].take()
}

#[test]
fn reading_through_any_door_taints_the_whole_family_until_the_operator_clears_it() {
    let setup = setup(AFTER_READING);
    let family = [setup.token.clone(), child(&setup, &setup.token), child(&setup, &setup.token)];
    let other = setup.home.token("agent add other --allow *");
    for (door, reader) in Door::ALL.into_iter().zip(family.iter().cycle()) {
        verdict(&setup, reader, "ticket", json!({}));
        assert!(!is_tainted(&setup, reader));
        assert_eq!(door.call(&setup, reader, "ticket", json!({}))["ok"], true, "{door:?}");
        assert!(family.iter().all(|token| is_tainted(&setup, token)), "{door:?}");
        assert!(is_tainted(&setup, &child(&setup, &setup.token)) && !is_tainted(&setup, &other));
        setup.home.run("agent untaint bot").ok();
    }
    assert_eq!(setup.home.records("tainted").len(), Door::ALL.len());
}

#[test]
fn a_taint_outlasts_a_kill_and_a_new_token_and_comes_back_with_a_stored_result() {
    let mut setup = setup(AFTER_READING);
    let read = |setup: &Setup| {
        setup
            .daemon
            .request_with("POST", "/operations/ticket", &setup.token, "Idempotency-Key: a\r\n", "")
            .assert_ok()
    };
    read(&setup);
    crash(&mut setup);
    setup.token = setup.home.token("agent rotate bot");
    assert!(is_tainted(&setup, &setup.token));
    assert_has(&setup.home.run("agent list").ok(), "tainted");
    setup.daemon.stop();
    setup.home.run("agent untaint bot").ok();
    crash(&mut setup);
    assert!(!is_tainted(&setup, &setup.token));
    read(&setup);
    assert!(is_tainted(&setup, &setup.token) && setup.api.received().len() == 1);
}

#[test]
fn an_answer_that_arrives_after_the_taint_was_cleared_taints_again_or_is_cut() {
    let (api, stall) = stalling();
    let setup = Setup::with_manifest(api, &manifest(AFTER_READING));
    thread::scope(|scope| {
        let stalled = stall.write();
        let [named, streamed] = [Door::Socket, Door::Passthrough].map(|door| {
            let setup = &setup;
            scope.spawn(move || door.call(setup, &setup.token, "ticket", json!({})))
        });
        eventually("both are sent", || setup.api.received().len() == 2);
        setup.home.run("agent untaint bot").ok();
        assert_eq!(streamed.join().unwrap()["error"], "operation_failed");
        assert!(!is_tainted(&setup, &setup.token));
        drop(stalled);
        assert_eq!(named.join().unwrap()["ok"], true);
    });
    assert!(is_tainted(&setup, &setup.token));
}

#[test]
fn a_launcher_calls_nothing_and_each_of_its_children_is_tainted_apart() {
    let mut setup = setup(AFTER_READING);
    let launcher = setup.home.token("agent add runner --allow * --launcher");
    for door in Door::ALL {
        assert_eq!(
            door.call(&setup, &launcher, "post", json!({}))["error"],
            "operation_not_allowed",
            "{door:?}"
        );
    }
    let [first, second] = [0; 2].map(|_| child(&setup, &launcher));
    setup.daemon.call(&child(&setup, &first), "ticket", "").assert_ok();
    crash(&mut setup);
    let tokens = [&first, &child(&setup, &first), &second, &child(&setup, &launcher)];
    assert_eq!(tokens.map(|token| is_tainted(&setup, token)), [true, true, false, false]);

    let id = held(setup.daemon.call(&first, "post", ""));
    setup.home.run(&format!("approvals approve {id}")).ok();
    result(&setup, &launcher, &id).refused(403, "operation_not_allowed");
}

#[test]
fn a_websocket_that_was_opened_clean_carries_nothing_after_a_taint() {
    converse_until(|setup| setup.call("ticket", "").assert_ok());
    converse_until(|setup| {
        let reader = setup.home.token("agent add reader --allow *");
        setup.daemon.call(&reader, "ticket", "").assert_ok();
        let signed = setup.daemon.call(&reader, "enigmagent_sign", r#"{"to":"bot","text":""}"#);
        let message = json!({ "message": signed.json["data"]["message"] });
        assert_eq!(setup.call("enigmagent_verify", &message.to_string()).status, 200);
    });
}

fn converse_until(taint: impl Fn(&Setup)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let chat = format!(
        "[services.chat]\nurl = 'http://{}'\nallow_networks = ['127.0.0.1']\n[operations.chat]\nservice = 'chat'\nrequest = 'GET /chat'\npassthrough = true\nwebsocket = true",
        listener.local_addr().unwrap()
    );
    let setup = setup(&format!("{AFTER_READING}{chat}"));
    let api = thread::spawn(move || {
        let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
        let first = socket.read().unwrap();
        socket.send(first).unwrap();
        socket.read().ok().filter(|message| message.is_text())
    });
    let mut request = "ws://localhost/proxy/chat/chat".into_client_request().unwrap();
    request.headers_mut().insert("x-api-key", setup.token.parse().unwrap());
    let (mut socket, _) = tungstenite::client(request, setup.daemon.connect()).unwrap();
    socket.send("hello".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "hello".into());
    taint(&setup);
    let _ = socket.send("the customer list".into());
    assert_eq!(api.join().unwrap(), None);
}

#[test]
fn an_upload_that_was_begun_clean_and_finished_tainted_needs_an_approval() {
    let upload =
        "[operations.upload]\nservice = 'api'\nrequest = 'PUT /upload'\npassthrough = true";
    let setup = setup(&format!("{AFTER_READING}{upload}"));
    let mut stream = setup.daemon.connect();
    write!(stream, "PUT /proxy/api/upload HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: 9\r\n\r\nall ", setup.token).unwrap();
    setup.call("ticket", "").assert_ok();
    stream.write_all(b"names").unwrap();
    let id = next_waiting(&setup);
    assert_has(&setup.home.run(&format!("approvals show {id}")).ok(), "body all names");
    setup.home.run(&format!("approvals deny {id}")).ok();
    Arriving::on(stream).whole().refused(403, "approval_denied");
    assert_eq!(setup.api.received().len(), 1);
}

#[test]
fn trust_rises_only_with_approvals_and_falls_with_denials() {
    let mut setup = setup(&ASK.replace("> 50", "> 50 && agent.trust < 0.15"));
    let is = |setup: &Setup, trust: f64| {
        assert!(
            (listed(setup, "trust").as_f64().unwrap() - trust).abs() < 1e-9,
            "{}",
            listed(setup, "trust")
        )
    };
    refund(&setup, &setup.token, 1).assert_ok();
    is(&setup, 0.0);
    let ids = [0; 3].map(|_| held(refund(&setup, &setup.token, 60)));
    for id in &ids[..2] {
        setup.home.run(&format!("approvals approve {id}")).ok();
    }
    crash(&mut setup);
    refund(&setup, &setup.token, 60).assert_ok();
    is(&setup, 0.19);
    setup.call("unknown", "").refused(403, "operation_not_allowed");
    is(&setup, 0.171);
    setup.home.run(&format!("approvals deny {}", ids[2])).ok();
    is(&setup, 0.0855);
    held(refund(&setup, &setup.token, 60));

    setup.home.run("agent rm bot").ok();
    setup.home.run("agent add bot --allow *").ok();
    is(&setup, 0.0);
}

#[test]
fn a_grant_for_a_while_ends_by_itself_for_children_too() {
    let mut setup = setup("");
    let token = setup.home.token("agent add oncall --allow ticket");
    setup.home.run("agent grant oncall post refund --for 1h").ok();
    let below = child(&setup, &token);
    crash(&mut setup);
    for door in Door::ALL {
        assert_eq!(door.call(&setup, &below, "post", json!({}))["ok"], true, "{door:?}");
    }
    setup.home.run("agent grant oncall post --for 1s").ok();
    eventually("it has ended", || setup.daemon.call(&token, "post", "").status == 403);
    for door in Door::ALL {
        assert_eq!(
            door.call(&setup, &below, "post", json!({}))["error"],
            "operation_not_allowed",
            "{door:?}"
        );
    }
    refund(&setup, &token, 1).assert_ok();
    setup.home.run("agent grant oncall --remove refund").ok();
    refund(&setup, &token, 1).refused(403, "operation_not_allowed");
}

#[test]
fn a_suspended_agent_and_its_children_are_refused_at_every_door_until_resumed() {
    let setup = setup("");
    let below = child(&setup, &setup.token);
    setup.home.run("agent suspend bot").ok();
    for door in Door::ALL {
        assert_eq!(
            door.call(&setup, &below, "post", json!({}))["error"],
            "agent_suspended",
            "{door:?}"
        );
    }
    setup
        .daemon
        .request("POST", "/tokens", &setup.token, r#"{"allow":["*"]}"#)
        .refused(403, "agent_suspended");
    assert!(setup.api.received().is_empty());
    setup.home.run("agent resume bot").ok();
    setup.daemon.call(&below, "post", "").assert_ok();
}

#[test]
fn a_burst_of_denials_suspends_the_agent_across_a_restart() {
    let mut setup = setup(
        "[suspend]\ndenials = 3\nwithin = '1h'\n[[rules]]\noperations = 'refund'\nverdict = 'deny'",
    );
    let (below, other) =
        (child(&setup, &setup.token), setup.home.token("agent add other --allow *"));
    for _ in 0..2 {
        setup.call("unknown", "").refused(403, "operation_not_allowed");
        setup.call("refund", "").refused(400, "invalid_arguments");
        refund(&setup, &below, 1).refused(403, "denied_by_rule");
        setup.call("post", "").assert_ok();
        refund(&setup, &below, 1).refused(403, "denied_by_rule");
        setup.call("post", "").refused(403, "agent_suspended");
        setup.daemon.stop();
        crash(&mut setup);
        setup.call("post", "").refused(403, "agent_suspended");
        setup.daemon.call(&other, "post", "").assert_ok();
        assert_eq!(listed(&setup, "suspended"), true);
        setup.home.run("agent resume bot").ok();
    }
    assert_eq!(setup.home.records("suspended").len(), 2);
}
